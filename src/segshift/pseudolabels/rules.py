"""Fusion rules: from several teachers' probabilities to one label and confidence a pixel.

Ties go to the lowest class, then to the first teacher.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from segshift.core.limits import IGNORE


@dataclass(frozen=True)
class Ballot:
    probabilities: Tensor
    """T×C×H×W, for T teachers."""
    weights: Tensor
    """T, adding up to 1."""
    ious: Tensor
    """T×C: how good each teacher is at each class."""
    window: int = 5

    @cached_property
    def _top(self) -> tuple[Tensor, Tensor]:
        return self.probabilities.max(1)

    @property
    def confidences(self) -> Tensor:
        return self._top[0]

    @property
    def labels(self) -> Tensor:
        return self._top[1]

    def votes(self) -> Tensor:
        """C×H×W: how many teachers propose each class."""
        counts = torch.zeros_like(self.probabilities[0])
        return counts.scatter_add_(0, self.labels, torch.ones_like(self.confidences))


Fused = tuple[Tensor, Tensor]
"""H×W labels, and H×W confidences."""


def certainty(ballot: Ballot) -> Fused:
    """The most confident teacher decides."""
    return _follow(ballot, ballot.confidences)


def priority(ballot: Ballot) -> Fused:
    """The teacher with the best IoU on the class that it proposes decides."""
    ious = ballot.ious.gather(1, ballot.labels.flatten(1)).view_as(ballot.confidences)
    return _follow(ballot, ious)


def majority(ballot: Ballot) -> Fused:
    """Of the classes proposed at a pixel, the one with most votes in the window around it."""
    votes = ballot.votes()
    _, labels = _window_sum(votes, ballot.window).masked_fill_(votes == 0, -1).max(0)
    return labels, (ballot.confidences * (ballot.labels == labels)).amax(0)


def mean(ballot: Ballot) -> Fused:
    confidence, labels = ballot.probabilities.mean(0).max(0)
    return labels, confidence


def weighted(ballot: Ballot) -> Fused:
    """The mean, with each teacher counting as much as its weight."""
    confidence, labels = torch.tensordot(ballot.weights, ballot.probabilities, 1).max(0)
    return labels, confidence


def pixel_vote(ballot: Ballot) -> Fused:
    """The class with most votes at the pixel. It has no confidence, so every pixel is kept."""
    counts, labels = ballot.votes().max(0)
    return labels, torch.ones_like(counts)


def channel_wise(ballot: Ballot) -> Fused:
    """Each class belongs to its best teacher, and claims the pixels where that one proposes it."""
    owners = ballot.ious.argmax(0)
    classes = torch.arange(len(owners), device=owners.device)
    own = ballot.probabilities[owners, classes]
    claims = (ballot.labels[owners] == classes[:, None, None]).to(own.dtype)
    undisputed = claims.sum(0) == 1
    support, labels = torch.where(undisputed, claims, _window_sum(claims, ballot.window)).max(0)
    nearby = _window_sum(own, ballot.window) / _window_sum(torch.ones_like(own[:1]), ballot.window)
    confidence = torch.where(undisputed, own, nearby).gather(0, labels[None])[0]
    return labels.masked_fill(support == 0, IGNORE), confidence * (support > 0)


def _follow(ballot: Ballot, merit: Tensor) -> Fused:
    """The label and confidence of the teacher with most merit at each pixel."""
    contenders = ballot.labels.masked_fill(merit < merit.amax(0), IGNORE)
    labels, teacher = contenders.min(0)
    return labels, ballot.confidences.gather(0, teacher[None])[0]


def _window_sum(planes: Tensor, window: int) -> Tensor:
    for kernel in ((window, 1), (1, window)):
        padding = kernel[0] // 2, kernel[1] // 2
        planes = F.avg_pool2d(planes, kernel, 1, padding, divisor_override=1)
    return planes


RULES: dict[str, Callable[[Ballot], Fused]] = {
    "weighted": weighted,
    "certainty": certainty,
    "priority": priority,
    "majority": majority,
    "mean": mean,
    "pixel-vote": pixel_vote,
    "channel-wise": channel_wise,
}
RULES_WITH_IOUS = ("priority", "channel-wise")
