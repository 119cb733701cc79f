"""Predictive entropy, and UACR's threshold on it."""

import math
from typing import Literal

import torch
from torch import Tensor

from segshift.core.limits import IGNORE

Reading = Literal["image-max", "log-classes", "as-printed"]


def entropy(probabilities: Tensor) -> Tensor:
    """N×C×H×W to N×H×W, in nats."""
    return -(probabilities * probabilities.clamp(min=1e-12).log()).sum(1)


def gaussian_ramp(progress: Tensor, beta: float) -> Tensor:
    """From e^β at the start of training to 1 at its end."""
    return (beta * (1 - progress.clamp(max=1)) ** 2).exp()


def entropy_threshold(
    entropies: Tensor, ramp: Tensor, alpha: float, num_classes: int, reading: Reading
) -> Tensor:
    """R of UACR's Eq. 4, which can be read in three ways (see docs/methods.md)."""
    if reading == "as-printed":
        return alpha + (1 - alpha) * ramp * math.log(num_classes)
    ceiling = (
        entropies.amax((1, 2), keepdim=True) if reading == "image-max" else math.log(num_classes)
    )
    return (alpha + (1 - alpha) * ramp) * ceiling


def most_likely(probabilities: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """Confidence and label of each pixel, with IGNORE outside `valid`."""
    confidence, labels = probabilities.max(1)
    return confidence, torch.where(valid, labels, IGNORE)
