"""Fourier domain adaptation (Yang and Soatto, 2020)."""

import torch
from torch import Tensor


def swap_low_amplitudes(
    source: Tensor, source_valid: Tensor, target: Tensor, target_valid: Tensor, beta: float
) -> Tensor:
    """`source` with `target`'s amplitudes at up to ⌊β·min(H, W)⌋ cycles a side, and its own phases.

    A target crop with no data leaves its partner as it is.
    """
    height, width = source.shape[-2:]
    reach = int(beta * min(height, width))
    rows = torch.arange(height, device=source.device)[:, None]
    columns = torch.arange(width // 2 + 1, device=source.device)
    low = (torch.minimum(rows, height - rows) <= reach) & (columns <= reach)
    low = low & target_valid.flatten(1).any(1).view(-1, 1, 1, 1)

    own, theirs = _spectrum(source, source_valid), _spectrum(target, target_valid)
    swapped = torch.where(low, torch.polar(theirs.abs(), own.angle()), own)
    translated = torch.fft.irfft2(swapped, s=(height, width)).clamp(0, 1)
    return torch.where(source_valid[:, None], translated, source)


def _spectrum(images: Tensor, valid: Tensor) -> Tensor:
    """Padding takes the image's mean colour, or its black would count as style."""
    valid = valid[:, None]
    mean = (images * valid).sum((2, 3), keepdim=True) / valid.sum((2, 3), keepdim=True).clamp(min=1)
    return torch.fft.rfft2(torch.where(valid, images, mean))
