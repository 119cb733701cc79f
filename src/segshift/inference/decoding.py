"""From coarse scores to labels and confidence, without enlarging all classes at once."""

import cv2
import torch
from torch import Tensor
from torch.nn import functional as F


def enlarge(scores: Tensor, size: tuple[int, int], align_corners: bool) -> Tensor:
    if scores.shape[-2:] == size:
        return scores
    return F.interpolate(scores, size=size, mode="bilinear", align_corners=align_corners)


def best_classes(
    scores: Tensor, size: tuple[int, int], align_corners: bool
) -> tuple[Tensor, Tensor]:
    """The N×H×W argmax (bytes) and maximum of the enlarged scores; the first class wins a tie.

    A running maximum needs no more memory for many classes than for two, and every step is
    vectorised, which `argmax` across channels is not on a CPU.
    """
    planes = (_enlarge_plane(p, size, align_corners) for p in scores.contiguous().unbind(1))
    best = next(planes).clone()
    labels = torch.zeros_like(best, dtype=torch.uint8)
    for index, plane in enumerate(planes, start=1):
        torch.maximum(labels, (plane > best).view(torch.uint8).mul_(index), out=labels)
        torch.maximum(best, plane, out=best)
    return labels, best


def _enlarge_plane(plane: Tensor, size: tuple[int, int], align_corners: bool) -> Tensor:
    """N×h×w to N×H×W. OpenCV's enlargement is vectorised, and five times as fast on a CPU."""
    if plane.is_cpu and len(plane) == 1 and not align_corners and plane.shape[1:] != size:
        return torch.from_numpy(cv2.resize(plane[0].numpy(), size[::-1]))[None]
    return enlarge(plane[:, None], size, align_corners)[:, 0]


def confidence_bytes(scores: Tensor, size: tuple[int, int], align_corners: bool) -> Tensor:
    """The top probability at the scores' own resolution, enlarged: N×H×W, out of 255."""
    top = scores.softmax(1).amax(1)
    return _enlarge_plane(top, size, align_corners).mul_(255).round_().to(torch.uint8)
