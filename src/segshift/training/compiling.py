"""Compiling a method's forward and backward pass, and deciding whether that is worth it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from segshift.core.files import cache_folder
from segshift.training.step import Step

COMPILE_SECONDS = 140
"""What compiling is taken to cost, with a cold cache."""
_COMPILE_SAVING = 0.25
"""The share of a GPU's step that it is taken to save."""

_CACHE_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"
_MOST_VARIANTS = 256
"""Of one `forward`. Each stage can add one, and PyTorch would give up at eight."""


def repays(seconds_left: float) -> bool:
    """Whether a training with that long to go would end sooner if it were compiled first."""
    return _COMPILE_SAVING * seconds_left > COMPILE_SECONDS


@contextmanager
def compiling(step: Step) -> Iterator[None]:
    """The first step taken within this compiles `step`. An error leaves it uncompiled."""
    from torch._dynamo import config as tracing
    from torch._functorch import config as differentiation

    with (
        _kept_cache(),
        tracing.patch(recompile_limit=_MOST_VARIANTS),
        differentiation.patch(backward_pass_autocast="off"),  # as in the uncompiled step
    ):
        try:
            # With PyTorch's usual random kernels, a seed draws the same whether compiled or not.
            options: dict = {"fallback_random": True}
            step.forward = torch.compile(step.method, dynamic=False, options=options)
            yield
        except BaseException:
            step.forward = step.method
            raise


@contextmanager
def _kept_cache() -> Iterator[None]:
    """PyTorch's own is in the temporary folder, and only this variable moves it."""
    before = os.environ.get(_CACHE_VARIABLE)
    os.environ[_CACHE_VARIABLE] = str(cache_folder() / "compiled")
    try:
        yield
    finally:
        del os.environ[_CACHE_VARIABLE]
        if before is not None:
            os.environ[_CACHE_VARIABLE] = before
