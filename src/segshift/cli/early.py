"""Mistakes that can be told at once, before PyTorch takes its seconds to load."""

import sys
from collections.abc import Callable, Sequence

import typer

from segshift.core.errors import require_known

METHODS = (
    *("source-only", "mean-teacher", "ua-mt", "uacr", "cutmix", "cowmix", "dacs", "mic"),
    *("adaptsegnet", "advent", "mrnet", "r-mrnet", "cbst", "mrkld", "distill"),
)
MODELS = (
    *("small", "dinov2-small", "dinov2-base", "dinov2-large", "deeplabv2-vgg16"),
    *("deeplabv2-resnet101", "deeplabv2-resnet101s16", "deeplabv2-drn54", "deeplabv2-mobilenetv2"),
    *("deeplabv3plus-resnet101", "deeplabv3plus-drn54", "deeplabv3plus-mobilenetv2"),
    *("mrnet-resnet101", "dinov2"),
)
RULES = ("weighted", "mean", "certainty", "priority", "majority", "pixel-vote", "channel-wise")


def one_of(kind: str, names: Sequence[str]) -> Callable[[str], str]:
    def check(name: str) -> str:
        if "torch" not in sys.modules:  # with it, a script may have added names of its own
            require_known(kind, name, names)
        return name

    return check


def existing(context: typer.Context, given: str | list[str] | None) -> str | list[str] | None:
    if context.info_name == "check":  # which lists it among the other problems
        return given
    from segshift.api.arguments import as_paths
    from segshift.core.files import require_folder

    for folder in as_paths(given):
        require_folder(folder)
    return given
