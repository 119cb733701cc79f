"""Random numbers made on the device, which a captured step draws afresh at each replay."""

import torch
from torch import Tensor


def uniform(images: Tensor, low: float, high: float, bands: int = 1) -> Tensor:
    """N×bands×1×1: a number for each image, or for each of its bands."""
    return low + (high - low) * torch.rand(len(images), bands, 1, 1, device=images.device)


def coin(images: Tensor, chance: float) -> Tensor:
    """N×1×1×1: true for each image with the given chance."""
    return uniform(images, 0, 1) < chance
