"""Ways round the operations that PyTorch does badly in bf16 on a CPU.

Each gives the same result, up to rounding, several times faster; `benchmarks/` measures the gain.
"""

import ctypes
import platform
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

_MOST_TOKENS = 4096
_CACHED_SCORES = 2**20
_LARGEST_MATRIX_SIDE = 1024
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def _convolution(images: Tensor, weight: Tensor, *rest: Any, **named: Any) -> Tensor:
    """Of the depthwise ones, only the plain 3×3 has a vectorised backward pass in bf16."""
    if weight.requires_grad and len(rest) == 5 and rest[4] > 1:
        _, stride, _, dilation, _ = rest
        if (weight.shape[-1], stride, dilation) != (3, (1, 1), (1, 1)):
            with torch.autocast("cpu", enabled=False):
                return F.conv2d(images.float(), weight, *rest).to(images.dtype)
    return F.conv2d(images, weight, *rest, **named)


def _attention(query: Tensor, key: Tensor, value: Tensor, *rest: Any, **named: Any) -> Tensor:
    """Two matrix products beat the fused kernel, as long as the scores fit in memory."""
    has_options = any(isinstance(option, Tensor) or option for option in (*rest, *named.values()))
    learns = query.requires_grad or key.requires_grad or value.requires_grad
    if has_options or (learns and key.shape[-2] > _MOST_TOKENS):
        return F.scaled_dot_product_attention(query, key, value, *rest, **named)
    query = query * query.shape[-1] ** -0.5
    if learns or query.shape[:-1].numel() * key.shape[-2] <= 2 * _CACHED_SCORES:
        return (query @ key.mT).softmax(-1) @ value
    # With nothing to keep for a backward pass, the scores can stay in the processor's cache.
    rows = max(_CACHED_SCORES // key.shape[-2], 1)
    heads = zip(query.flatten(0, -3), key.flatten(0, -3), value.flatten(0, -3), strict=True)
    parts = [(part @ k.T).softmax(-1) @ v for q, k, v in heads for part in q.split(rows)]
    return torch.cat(parts).view(*query.shape[:-1], -1)


def _interpolation(planes: Tensor, *rest: Any, **named: Any) -> Tensor:
    """Bilinear enlargement of a few planes is not vectorised; as two matrix products it is."""
    size = named.get("size")
    bilinear = named.get("mode") == "bilinear" and not named.get("antialias")
    if not (bilinear and size and planes.is_contiguous()) or max(size) > _LARGEST_MATRIX_SIDE:
        return F.interpolate(planes, *rest, **named)
    rows, columns = (
        F.interpolate(torch.eye(old)[None], new, None, "linear", named.get("align_corners"))[0]
        for old, new in zip(planes.shape[-2:], size, strict=True)
    )
    return (rows.T @ (planes @ columns)).to(planes.dtype)


_REPLACEMENTS: dict[Callable[..., Any], Callable[..., Any]] = {
    F.conv2d: _convolution,
    F.scaled_dot_product_attention: _attention,
    F.interpolate: _interpolation,
}


class FastCpuKernels(TorchFunctionMode):
    """Within it, any network takes these ways, a user's own too."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _REPLACEMENTS.get(func, func)(*args, **(kwargs or {}))


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default each step faults all its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)
