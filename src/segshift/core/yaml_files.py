"""YAML 1.2 files, within limits, with errors that name the line."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events

from segshift.core.errors import InputError
from segshift.core.files import write_text
from segshift.core.limits import MAX_YAML_BYTES, MAX_YAML_DEPTH

_MAX_ALIASES = 16


def read_yaml(path: Path, *, as_text: bool = False) -> Any:
    """The file's content. With `as_text` every scalar stays the string that was typed."""
    try:
        if path.stat().st_size > MAX_YAML_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_YAML_BYTES // 1024} KiB for YAML.")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    return parse_yaml(content, str(path), as_text=as_text)


def parse_yaml(content: bytes | str, origin: str, *, as_text: bool = False) -> Any:
    kind = "base" if as_text else "safe"
    try:
        _require_modest(YAML(typ=kind, pure=True).parse(content), origin)
        return YAML(typ=kind, pure=True).load(content)
    except (YAMLError, ValueError, TypeError, AssertionError) as error:
        raise InputError(f"{origin} is not valid YAML: {_explain(error)}.") from error


def _require_modest(parsed: Any, origin: str) -> None:
    depth = aliases = 0
    for event in parsed:
        depth += isinstance(event, events.CollectionStartEvent)
        depth -= isinstance(event, events.CollectionEndEvent)
        aliases += isinstance(event, events.AliasEvent)
        if depth > MAX_YAML_DEPTH:
            raise InputError(f"{origin} is nested deeper than the limit of {MAX_YAML_DEPTH}.")
        if aliases > _MAX_ALIASES:
            raise InputError(f"{origin} has more than the limit of {_MAX_ALIASES} aliases.")


def _explain(error: Exception) -> str:
    problem, mark = getattr(error, "problem", None), getattr(error, "problem_mark", None)
    if problem and mark:
        return f"line {mark.line + 1}: {problem}"
    if reason := getattr(error, "reason", None):
        return f"{reason}; save it as UTF-8 text"
    return str(error)


def write_yaml(path: Path, content: Any) -> None:
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = None
    yaml.width = MAX_YAML_BYTES  # wrapping can split a key, which then does not read back
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    text = io.StringIO()
    yaml.dump(content, text)
    write_text(path, text.getvalue())
