"""Per-pixel losses and their averages. An average over no pixels is 0."""

import torch
from torch import Tensor
from torch.nn import functional as F

from segshift.core.limits import IGNORE


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


def cross_entropy_map(
    logits: Tensor, labels: Tensor, class_weights: Tensor | None = None
) -> Tensor:
    """N×H×W, with 0 where the label is IGNORE."""
    return F.cross_entropy(logits, labels, class_weights, ignore_index=IGNORE, reduction="none")


def pixel_loss(
    logits: Tensor,
    labels: Tensor,
    pixel_weights: Tensor | None = None,
    class_weights: Tensor | None = None,
) -> Tensor:
    """Weighted cross-entropy, averaged over the pixels that have a label."""
    losses = cross_entropy_map(logits, labels, class_weights)
    return masked_mean(
        losses if pixel_weights is None else losses * pixel_weights, labels != IGNORE
    )


def class_counts(labels: Tensor, num_classes: int) -> Tensor:
    """N×C pixel counts. Unlike `bincount`, this reads nothing back from the device."""
    flat = labels.flatten(1)
    counts = torch.zeros(len(flat), IGNORE + 1, device=labels.device)
    return counts.scatter_add_(1, flat, counts.new_ones(()).expand(flat.shape))[:, :num_classes]


def frequency_weights(pixels: Tensor, power: float) -> Tensor:
    """Class weights of frequency^−power, scaled so that the average pixel weighs 1."""
    frequency = pixels.double() / pixels.sum().clamp(min=1)
    weights = frequency.clamp(min=1e-4) ** -power
    return (weights / (weights * frequency).sum() if pixels.any() else weights**0).float()


def kl_divergence(reference: Tensor, logits: Tensor) -> Tensor:
    """N×H×W: KL(softmax(reference) ‖ softmax(logits))."""
    log_reference = reference.log_softmax(1)
    return (log_reference.exp() * (log_reference - logits.log_softmax(1))).sum(1)
