"""Scoring a model without target labels.

A model that has understood an image labels it alike when it is darker, tinted, noisy and smaller.
A constant output does so too, so each class's stability counts only as far as the class is still
predicted, and is joined with the class's IoU on source images that the model did not train on.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from segshift.core.classes import name_key
from segshift.core.estimates import Estimate
from segshift.core.limits import IGNORE
from segshift.core.sampling import spread
from segshift.data.folders import ImageFolder, LabelledFolder
from segshift.data.rasters import ImageFile, Raster, Window
from segshift.inference.predictor import Predictor
from segshift.inference.scoring import class_iou, class_table, confusion
from segshift.ops.pixels import resize, resize_labels, working_size

PROBE_IMAGES = 16
_PROBE_SIDE = 640
_FADED_SHARE = 0.1
"""A class predicted at under this fraction of its share of the source counts as fading."""
_NOTABLE_SHARE = 0.005
_WEIGHT_TEMPERATURE = 2.0


@dataclass(frozen=True)
class SourceEvidence:
    """What the source can say of a model."""

    shares: dict[str, float]
    held_out: LabelledFolder | None


def estimate(predictor: Predictor, target: ImageFolder, source: SourceEvidence | None) -> Estimate:
    classes = predictor.card.classes
    noise = torch.Generator().manual_seed(0)
    matrix = np.zeros((len(classes), len(classes) + 1), np.int64)
    for raster in _probes(target, predictor):
        images = predictor.working_images([raster])
        shaken = _labels(predictor, _perturbed(images.cpu(), noise), images.shape[-2:])
        matrix += confusion(_probe_labels(predictor, raster), shaken, len(classes))

    shares = matrix.sum(1) / max(matrix.sum(), 1)
    stability = np.nan_to_num(class_iou(matrix))
    per_class, lost = stability, np.zeros(len(classes), bool)
    source_iou: dict[str, float | None] = {}
    if source:
        expected = np.nan_to_num(by_name(source.shares, classes))
        presence = np.minimum(shares / np.maximum(_FADED_SHARE * expected, 1e-9), 1)
        lost = (presence < 0.5) & (expected >= _NOTABLE_SHARE)
        per_class = np.where(expected > 0, stability * presence, np.nan)
    if source and source.held_out:
        source_iou = measured_iou(_on_source(predictor, source.held_out), source.held_out)
        accuracy = by_name(source_iou, classes)
        per_class = np.where(np.isnan(accuracy), per_class, np.sqrt(per_class * accuracy))
    known = [iou for iou in source_iou.values() if iou is not None]
    # A class of the source that the model does not have at all scores 0.
    counted = sum(share > 0 for share in source.shares.values()) if source else len(classes)
    return Estimate(
        score=np.nansum(per_class) / max(counted, 1),
        per_class=_named(classes, per_class),
        stability=stability.mean(),
        source_miou=float(np.mean(known)) if known else None,
        source_iou=source_iou,
        shares=dict(zip(classes, shares, strict=True)),
        lost_classes=[name for name, gone in zip(classes, lost, strict=True) if gone],
    )


def score_weights(scores: Sequence[float]) -> list[float]:
    """Teachers' weights: two points of score less leaves about a third of the weight."""
    return (torch.tensor(scores, dtype=torch.float64) / _WEIGHT_TEMPERATURE).softmax(0).tolist()


def _probes(folder: ImageFolder, predictor: Predictor) -> Iterator[Raster]:
    """A bounded sample of a folder."""
    for index, window in _views(folder.images, predictor, PROBE_IMAGES):
        yield folder.images[index].read(window)


def _probe_labels(predictor: Predictor, raster: Raster) -> np.ndarray:
    """Labels at the working scale, with IGNORE on no-data."""
    images = predictor.working_images([raster])
    labels = _labels(predictor, images, images.shape[-2:])
    if raster.valid is not None:
        valid = resize_labels(torch.from_numpy(raster.valid)[None].byte(), labels.shape)
        labels[valid[0].numpy() == 0] = IGNORE
    return labels


def _on_source(predictor: Predictor, source: LabelledFolder) -> Predictor:
    """The same model, taking the source's scale and range of values."""
    card, twin = predictor.card, copy.copy(predictor)
    changes = {"scale": card.source_scale or card.scale, "pixels": source.folder.pixels}
    twin.card = card.model_copy(update=changes)
    return twin


def measured_iou(
    predictor: Predictor, labelled: LabelledFolder, most: int = PROBE_IMAGES
) -> dict[str, float | None]:
    """Each of the folder's classes' IoU on a bounded sample; None where the sample lacks it."""
    count, table = len(labelled.classes), class_table(predictor.card.classes, labelled)
    matrix = np.zeros((count, count + 1), np.int64)
    for index, window in _views(labelled.folder.images, predictor, most):
        (found,) = predictor.label([labelled.folder.images[index].read(window)])
        matrix += confusion(labelled.read_labels(index, window), table[found.labels], count)
    return _named(labelled.classes, np.where(matrix.any(1), class_iou(matrix), np.nan))


def by_name(
    values: dict[str, float] | dict[str, float | None], classes: Sequence[str]
) -> np.ndarray:
    """The value for each of `classes`, or NaN."""
    keyed = {name_key(name): value for name, value in values.items()}
    return np.array([keyed.get(name_key(name)) for name in classes], float)


def _views(
    images: Sequence[ImageFile], predictor: Predictor, most: int
) -> list[tuple[int, Window]]:
    """Windows of modest size, spread over the images and, in large ones, across each."""
    side = int(min(_PROBE_SIDE, predictor.card.tile) / predictor.card.scale)
    views = []
    for index in spread(range(len(images)), most):
        image = images[index]
        height, width = min(image.height, side), min(image.width, side)
        tops, lefts = _starts(image.height, height), _starts(image.width, width)
        views += [(index, Window(top, left, height, width)) for top in tops for left in lefts]
    order = np.random.default_rng(0).permutation(len(views))[:most]
    return [views[place] for place in sorted(order)]


def _starts(length: int, side: int) -> list[int]:
    count = min(round(length / side), PROBE_IMAGES)
    return spread(range(length - side + 1), count)


def _perturbed(images: Tensor, noise: torch.Generator) -> Tensor:
    tint = 0.85 + 0.3 * torch.rand(1, images.shape[1], 1, 1, generator=noise)
    smaller = resize(images, working_size(images.shape[2], images.shape[3], 0.85))
    changed = 0.7 * tint * smaller**1.2
    return (changed + 0.02 * torch.randn(changed.shape, generator=noise)).clamp(0, 1)


def _labels(predictor: Predictor, images: Tensor, size: Sequence[int]) -> np.ndarray:
    probabilities = resize(predictor.probabilities(images), (size[0], size[1]))
    return probabilities[0].max(0).indices.to("cpu", torch.uint8).numpy()


def _named(classes: Sequence[str], values: np.ndarray) -> dict[str, float | None]:
    return {n: None if np.isnan(v) else float(v) for n, v in zip(classes, values, strict=True)}
