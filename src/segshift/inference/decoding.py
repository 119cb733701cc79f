"""From coarse scores to labels and confidence, without enlarging all classes at once."""

import math

import cv2
import torch
from torch import Tensor
from torch.nn import functional as F

_MOST_SCORES_AT_ONCE = 64_000_000


def enlarge(scores: Tensor, size: tuple[int, int], align_corners: bool) -> Tensor:
    """Bilinear, for N×C×h×w float scores that need no gradient."""
    if scores.shape[-2:] == size:
        return scores
    if align_corners or not (scores.is_cpu and scores.is_contiguous()):
        return F.interpolate(scores, size=size, mode="bilinear", align_corners=align_corners)
    # Plane by plane, OpenCV is vectorised and PyTorch is not.
    enlarged = scores.new_empty(*scores.shape[:2], *size)
    for plane, out in zip(
        *(each.flatten(0, 1).numpy() for each in (scores, enlarged)), strict=True
    ):
        cv2.resize(plane, size[::-1], dst=out)
    return enlarged


def best_classes(
    scores: Tensor, size: tuple[int, int], align_corners: bool
) -> tuple[Tensor, Tensor]:
    """The N×H×W argmax (bytes) and maximum of the enlarged scores; the first class wins a tie.

    A running maximum needs no more memory for many classes than for two, and every step is
    vectorised, which `argmax` across channels is not on a CPU.
    """
    if not scores.is_cpu and scores.shape[:2].numel() * math.prod(size) <= _MOST_SCORES_AT_ONCE:
        best, labels = enlarge(scores, size, align_corners).max(1)
        return labels.to(torch.uint8), best
    planes = (
        enlarge(plane, size, align_corners)[:, 0] for plane in scores.contiguous().split(1, dim=1)
    )
    best = next(planes).clone()
    labels, wins = torch.zeros_like(best), torch.empty_like(best)  # bools are not vectorised
    for index, plane in enumerate(planes, start=1):
        torch.maximum(labels, torch.gt(plane, best, out=wins).mul_(index), out=labels)
        torch.maximum(best, plane, out=best)
    return labels.to(torch.uint8), best


def confidence_bytes(scores: Tensor, size: tuple[int, int], align_corners: bool) -> Tensor:
    """The top probability at the scores' own resolution, enlarged: N×H×W, out of 255."""
    top = scores.softmax(1).amax(1, keepdim=True)
    return enlarge(top, size, align_corners)[:, 0].mul_(255).round_().to(torch.uint8)
