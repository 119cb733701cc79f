"""Adapt a small segmentation model to a domain that has no labels.

>>> summary = segshift.adapt("day", "dusk", out="run", budget="10m")  # doctest: +SKIP
>>> labels = segshift.load("run").predict("street.jpg")  # doctest: +SKIP
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from segshift.api.checking import check as check
    from segshift.api.models import evaluate as evaluate
    from segshift.api.models import export as export
    from segshift.api.models import import_checkpoint as import_checkpoint
    from segshift.api.models import load as load
    from segshift.api.models import predict as predict
    from segshift.api.runs import adapt as adapt
    from segshift.api.runs import demo as demo
    from segshift.api.runs import distill as distill
    from segshift.api.runs import report as report
    from segshift.api.runs import sweep as sweep
    from segshift.api.runs import train as train
    from segshift.api.teachers import fuse as fuse
    from segshift.api.teachers import rank as rank
    from segshift.core.errors import InputError as InputError
    from segshift.core.errors import TrainingError as TrainingError

# Loaded on first use: PyTorch takes seconds to import, and `--help` and `check` do without it.
_HOMES = {
    "api.checking": ("check",),
    "api.models": ("evaluate", "export", "import_checkpoint", "load", "predict"),
    "api.runs": ("adapt", "demo", "distill", "report", "sweep", "train"),
    "api.teachers": ("fuse", "rank"),
    "core.errors": ("InputError", "TrainingError"),
}
__all__ = sorted(name for names in _HOMES.values() for name in names)


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"segshift.{home}"), name)
    raise AttributeError(f"module 'segshift' has no attribute '{name}'")
