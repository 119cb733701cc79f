"""Masks that pick classes out of label maps."""

import torch
from torch import Tensor
from torch.nn import functional as F

from segshift.core.limits import IGNORE
from segshift.ops.losses import class_counts


def _pixels_of_random_classes(labels: Tensor, present: Tensor, count: Tensor) -> Tensor:
    lots = torch.rand(present.shape, device=labels.device).masked_fill(~present, 2)
    chosen = present & (lots.argsort(1).argsort(1) < count)
    table = F.pad(chosen, (0, IGNORE + 1 - chosen.shape[1]))
    return table.gather(1, labels.flatten(1)).view(labels.shape)


def class_mix_mask(labels: Tensor, num_classes: int) -> Tensor:
    """The pixels of half the classes in each image, rounded up (ClassMix)."""
    present = class_counts(labels, num_classes) > 0
    return _pixels_of_random_classes(labels, present, (present.sum(1, keepdim=True) / 2).ceil())


def class_drop_mask(labels: Tensor, num_classes: int, share: tuple[float, float]) -> Tensor:
    """The pixels of a random share of each image's classes (UACR's ClassDrop).

    At least one class is kept and, where there are several, at least one is dropped.
    """
    present = class_counts(labels, num_classes) > 0
    count = present.sum(1, keepdim=True)
    drawn = share[0] + (share[1] - share[0]) * torch.rand(count.shape, device=labels.device)
    kept = torch.minimum((drawn * count).ceil(), count - 1).clamp(min=1)
    return _pixels_of_random_classes(labels, present, kept)
