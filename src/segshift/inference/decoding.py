"""From coarse scores to labels and confidence, without enlarging all classes at once."""

import torch
from torch import Tensor
from torch.nn import functional as F


def enlarge(scores: Tensor, size: tuple[int, int], align_corners: bool) -> Tensor:
    if scores.shape[-2:] == size:
        return scores
    return F.interpolate(scores, size=size, mode="bilinear", align_corners=align_corners)


def best_classes(scores: Tensor, size: tuple[int, int], align_corners: bool) -> Tensor:
    """The argmax of the enlarged N×C×h×w scores, as N×H×W bytes; the first class wins a tie.

    A running maximum needs no more memory for many classes than for two, and every step is
    vectorised, which `argmax` across channels is not on a CPU.
    """
    planes = (
        enlarge(plane, size, align_corners)[:, 0] for plane in scores.contiguous().split(1, dim=1)
    )
    best = next(planes).clone()
    labels = torch.zeros_like(best, dtype=torch.uint8)
    for index, plane in enumerate(planes, start=1):
        torch.maximum(labels, (plane > best).view(torch.uint8).mul_(index), out=labels)
        torch.maximum(best, plane, out=best)
    return labels


def confidence_bytes(scores: Tensor, size: tuple[int, int], align_corners: bool) -> Tensor:
    """The top probability at the scores' own resolution, enlarged: N×H×W, out of 255."""
    top = scores.softmax(1).amax(1, keepdim=True)
    return enlarge(top, size, align_corners)[:, 0].mul_(255).round_().to(torch.uint8)
