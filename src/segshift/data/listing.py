"""Listing the picture files in a folder. Nothing here opens one."""

import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from segshift.core.errors import InputError
from segshift.data.findings import Findings

SUFFIXES = (
    ".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".ppm", ".pgm",
)  # fmt: skip
_CLUTTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def subfolder(root: Path, names: Iterable[str]) -> Path | None:
    """The first of `names` that `root` has, in any case."""
    present = {entry.name.lower(): Path(entry) for entry in _entries(root) if entry.is_dir()}
    return next((present[name] for name in names if name in present), None)


def list_pictures(
    folder: Path, findings: Findings, skipped_folders: Iterable[str] = ()
) -> dict[str, Path]:
    """Name (the relative path without its suffix) to path, sorted, at any depth."""
    found: dict[str, Path] = {}
    for path in _walk(folder, set(skipped_folders), ()):
        # macOS stores accents apart from their letters, and other systems do not.
        name = unicodedata.normalize("NFC", path.relative_to(folder).with_suffix("").as_posix())
        if found.setdefault(name, path) != path:
            findings.problem(path, f"{path} and {found[name]} have one name. Rename or remove one.")
    return dict(sorted(found.items()))


def _walk(folder: Path, skipped: set[str], above: tuple[Path, ...]) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # a link back up the tree
        return
    for entry in _entries(folder):
        if entry.is_dir():
            if entry.name.lower() not in skipped:
                yield from _walk(Path(entry), skipped, (*above, real))
        elif entry.name.lower().endswith(SUFFIXES) and (entry.is_file() or entry.is_symlink()):
            yield Path(entry)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            shown = [e for e in entries if not e.name.startswith(".") and e.name not in _CLUTTER]
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from error
    return sorted(shown, key=lambda entry: entry.name)
