"""From a template to one HTML file that needs nothing else."""

from pathlib import Path, PurePath
from typing import Any

import jinja2

from segshift.core.files import write_text
from segshift.core.progress import duration

REPORT_FILE = "report.html"
_MISSING = "–"


def write_page(folder: Path, template: str, **content: Any) -> Path:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("segshift.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = points, signed, percent, millions, milliseconds, duration, short_path
    environment.filters.update({function.__name__: function for function in filters})
    page = environment.get_template(template).render(name=folder.resolve().name, **content)
    # A file's name may hold bytes that are not text.
    write_text(folder / REPORT_FILE, page.encode(errors="backslashreplace").decode())
    return folder / REPORT_FILE


def points(score: float | None) -> str:
    return _MISSING if score is None else f"{score:.1f}"


def signed(gain: float | None) -> str:
    if gain is None:
        return _MISSING
    return f"{gain:+.1f}".replace("-", "−") if round(gain, 1) else "0.0"


def percent(share: float | None) -> str:
    if share is None:
        return _MISSING
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def millions(count: int) -> str:
    return f"{count / 1e6:,.1f} M" if count >= 100_000 else f"{count:,}"


def milliseconds(time: float | None) -> str:
    if time is None:
        return _MISSING
    return f"{time:.1f} ms" if time < 10 else f"{time:,.0f} ms"


def short_path(path: str) -> str:
    """Enough of a path to recognise it by."""
    parts = PurePath(path).parts
    return path if len(parts) <= 3 else str(PurePath("…", *parts[-2:]))
