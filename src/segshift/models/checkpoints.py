"""Reading other programs' weights files, without running any code in them."""

import argparse
import pickle
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from segshift.core.errors import InputError

State = dict[str, Tensor]

_WRAPPERS = ("state_dict", "model")
_NUMPY_SCALAR = np.float64().__reduce__()[0]
# What training scripts store beside their weights. All of it is plain data.
_HARMLESS: list[Any] = [
    argparse.Namespace,
    _NUMPY_SCALAR,
    (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"),  # its name before NumPy 2
    np.dtype,
    *(type(np.dtype(kind)) for kind in ("float32", "float64", "int32", "int64")),
]


def read_checkpoint(path: Path) -> Mapping[Any, Any]:
    """What a .safetensors file or one from torch.save holds."""
    if not path.is_file():
        raise InputError(f"There is no weights file at {path}.")
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(_HARMLESS), warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        # Not torch's message, whose advice is to let the file run its code.
        raise InputError(
            f"{path} is damaged, is not a weights file, or holds Python objects that would run "
            "code when loaded. Give a file that holds a network's state_dict()."
        ) from error
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(f"Cannot read {path} as weights ({error}). Get it again.") from error
    if not isinstance(content, Mapping):
        raise InputError(f"{path} has no named tensors. Give a network's state_dict().")
    return content


def named_tensors(content: Mapping[Any, Any]) -> State:
    """A checkpoint's weights, without the prefix that training on several GPUs adds."""
    inner = next((content[k] for k in _WRAPPERS if isinstance(content.get(k), Mapping)), content)
    return {
        str(name).removeprefix("module."): value
        for name, value in inner.items()
        if isinstance(value, Tensor) and not value.is_quantized
    }


def misfit(module: nn.Module, state: State) -> str | None:
    """Why `state` cannot fill `module`, or None if it can. Spare tensors are no obstacle."""
    for name, wanted in module.state_dict().items():
        if name not in state:
            if not name.endswith("num_batches_tracked"):  # older files have none
                return f"it has no tensor for '{name}'"
        elif state[name].shape != wanted.shape:
            return f"'{name}' has shape {tuple(state[name].shape)}, not {tuple(wanted.shape)}"
        elif not state[name].float().isfinite().all():
            return f"'{name}' has values that are not finite"
    return None


def exact_misfit(module: nn.Module, state: State) -> str | None:
    """Like `misfit`, where a spare tensor shows that `state` is another network's."""
    spare = sorted(state.keys() - module.state_dict().keys())
    return misfit(module, state) or (f"it has a spare tensor, '{spare[0]}'" if spare else None)
