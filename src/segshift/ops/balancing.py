"""The cross-entropy of MRNet's and PLF's authors: rare classes weigh more, easy pixels nothing."""

import math

import torch
from pydantic import Field
from torch import Tensor, nn

from segshift.core.limits import IGNORE
from segshift.core.settings import Settings
from segshift.ops.losses import class_counts, cross_entropy_map, masked_mean, pixel_loss

_MEMORY = 0.9


class Balancing(Settings):
    """Weights that follow the batches, on top of those from `class_weight_power`."""

    boost: float = Field(default=1.0, ge=1)
    """A class weighs this much more if it is small in the batch, and up to this much more again
    if recent batches lacked it. MRNet and PLF use 7."""
    small_share: float = Field(default=1 / 32, gt=0, le=1)
    """A class is small below this share of the batch's pixels."""
    hard_share: float = Field(default=1.0, gt=0, le=1)
    """Only this share of the batch's pixels, those of highest loss, count. PLF uses 0.2."""


class BalancedLoss(nn.Module):
    """Call `weigh` once a step, then the module once for each head."""

    fixed_weights: Tensor
    scarcity: Tensor

    def __init__(self, settings: Balancing, fixed_weights: Tensor) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("fixed_weights", fixed_weights, persistent=False)
        self.register_buffer("scarcity", torch.ones_like(fixed_weights))

    def weigh(self, labels: Tensor) -> Tensor:
        """Each class's weight in this batch."""
        boost = self.settings.boost
        if boost == 1:
            return torch.ones_like(self.scarcity)
        counts = class_counts(labels, len(self.scarcity)).sum(0)
        self.scarcity.lerp_(1 + (boost - 1) * (counts == 0).float(), 1 - _MEMORY)
        small = counts < self.settings.small_share * labels.numel()
        return torch.where(small, boost * self.scarcity, self.scarcity)

    def forward(
        self, logits: Tensor, labels: Tensor, weights: Tensor, pixel_weights: Tensor | None = None
    ) -> Tensor:
        combined = weights * self.fixed_weights
        if self.settings.hard_share < 1:
            losses = cross_entropy_map(logits.detach(), labels, combined)
            hardest = math.ceil(self.settings.hard_share * losses.numel())
            bar = losses.flatten().sort().values[-hardest]
            labels = labels.masked_fill(losses < bar, IGNORE)
        loss = pixel_loss(logits, labels, pixel_weights, combined)
        if self.settings.boost == 1:
            return loss
        # Boosting shifts the loss between classes, and leaves its size alone.
        return loss / masked_mean(weights, class_counts(labels, len(weights)).sum(0)).clamp(min=1)
