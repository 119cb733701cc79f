"""Fusing teachers over a folder, one image at a time.

Thresholds for each class need every image first, so labels and confidence bytes are stored in a
first pass, which a restart goes on with, and thresholded in a second.
"""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel

from segshift.core.devices import choose_device
from segshift.core.files import digest, write_json, writing
from segshift.core.limits import IGNORE
from segshift.core.parallel import map_ahead
from segshift.core.progress import track
from segshift.core.ranks import everywhere, own_part, rank
from segshift.data.folders import ImageFolder
from segshift.data.mask_files import (
    MaskEncoding,
    byte_map_writer,
    mask_path,
    mask_writer,
    read_byte_map,
    write_classes,
)
from segshift.data.rasters import ImageFile, Raster, Window
from segshift.inference.predictor import cut
from segshift.inference.windows import Tile, plan_windows
from segshift.pseudolabels.rules import RULES, Ballot
from segshift.pseudolabels.settings import FusionSettings
from segshift.pseudolabels.teachers import ModelTeacher, Teacher, positions
from segshift.pseudolabels.thresholds import LEVELS, class_thresholds, confidence_bytes

FUSION_FILE = "fusion.json"
LABELS_FORMAT = 1
CONFIDENCE_FOLDER = ".confidence"

_MOST_PROBABILITIES = 64_000_000
"""Of all teachers together, for one window."""
_MOST_UNKEPT_TILES = 8
_NEGLIGIBLE_WEIGHT = 0.01
_WORTH_LABELLING = 20


class Fusion(BaseModel):
    """What fusing found: the content of fusion.json. Shares are from 0 to 1."""

    format_version: int = LABELS_FORMAT
    finished: bool = True
    rule: str
    weights: dict[str, float] = {}
    thresholds: dict[str, float] = {}
    kept: dict[str, float | None] = {}
    """For each class, the share of its pixels that passed its threshold."""
    shares: dict[str, float] = {}
    worth_labelling: list[str] = []
    """The images whose fused labels are least sure, worst first."""
    scale: float = 1.0
    """The working scale of the teacher with most weight."""
    used_labels: bool = False


@dataclass(frozen=True)
class Panel:
    """Teachers, with what the rules need to know of them."""

    teachers: Sequence[Teacher]
    classes: tuple[str, ...]
    weights: Sequence[float]
    ious: Sequence[Sequence[float]]
    used_labels: bool = False

    def heard(self, rule: str) -> "Panel":
        """Without the teachers whose weight would not repay running them."""
        least = _NEGLIGIBLE_WEIGHT * max(self.weights) if rule == "weighted" else 0
        seats = [seat for seat, weight in enumerate(self.weights) if weight >= least]
        total = sum(self.weights[seat] for seat in seats)
        return Panel(
            [self.teachers[seat] for seat in seats],
            self.classes,
            [self.weights[seat] / total for seat in seats],
            [self.ious[seat] for seat in seats],
        )


def fuse_folder(
    panel: Panel,
    target: ImageFolder,
    out: Path,
    settings: FusionSettings,
    encoding: MaskEncoding,
    device: torch.device,
) -> Fusion:
    write_json(out / FUSION_FILE, Fusion(rule=settings.rule, finished=False).model_dump())
    heard = panel.heard(settings.rule)
    votes = [[t.stamp for t in heard.teachers], heard.classes, heard.weights, heard.ious]
    work = out / f".fusing-{digest([votes, target.stamp, settings.model_dump()])}"
    for stale in set(out.glob(".fusing-*")) - {work}:
        shutil.rmtree(stale)

    waiting = [image for image in target.images if not mask_path(work / "labels", image).exists()]
    everywhere(_label_own_part, waiting, heard, settings, work, device)

    histogram, sureness = np.zeros((IGNORE + 1, LEVELS), np.int64), []
    for counts in map_ahead(lambda image: _count(image, work), target.images):
        histogram += counts
        levels = counts[:IGNORE].sum(0)
        sureness.append(levels @ np.arange(LEVELS) / levels.sum() if levels.any() else LEVELS)
    histogram = histogram[: len(panel.classes)]
    bars = class_thresholds(histogram, settings)
    for _ in map_ahead(lambda image: _threshold(image, work, bars, out, encoding), target.images):
        pass
    write_classes(out, encoding)

    pixels = histogram.sum(1)
    passed = (histogram * (np.arange(LEVELS) > bars[:, None])).sum(1)
    models = [
        (weight, teacher.predictor.card.scale)
        for weight, teacher in zip(panel.weights, panel.teachers, strict=True)
        if isinstance(teacher, ModelTeacher)
    ]

    def by_class(values: Sequence[float | None]) -> dict:
        return dict(zip(panel.classes, values, strict=True))

    fusion = Fusion(
        rule=settings.rule,
        weights={t.name: weight for t, weight in zip(panel.teachers, panel.weights, strict=True)},
        thresholds=by_class([settings.threshold or bar / (LEVELS - 1) for bar in bars]),
        kept=by_class(
            [n / total if total else None for n, total in zip(passed, pixels, strict=True)]
        ),
        shares=by_class(pixels / max(pixels.sum(), 1)),
        worth_labelling=[target.images[i].name for i in np.argsort(sureness)[:_WORTH_LABELLING]],
        scale=max(models, default=(0, 1.0))[1],
        used_labels=panel.used_labels,
    )
    shutil.rmtree(out / CONFIDENCE_FOLDER, ignore_errors=True)
    shutil.rmtree(work / "labels")  # first, so that a restart cannot miss the confidence maps
    (work / "confidence").replace(out / CONFIDENCE_FOLDER)
    write_json(out / FUSION_FILE, fusion.model_dump())
    shutil.rmtree(work)
    return fusion


def _label_own_part(
    images: Sequence[ImageFile],
    panel: Panel,
    settings: FusionSettings,
    work: Path,
    device: torch.device,
) -> None:
    own, device = own_part(images), choose_device(device.type) if rank() else device
    for image, whole in track(map_ahead(_read_small, own), "Labelling", len(own)):
        _label(image, whole, panel, settings, work, device)


def _read_small(image: ImageFile) -> tuple[ImageFile, Raster | None]:
    return image, None if image.windowed else image.read()


def _tiles(image: ImageFile, panel: Panel) -> list[Tile]:
    """Windows that every teacher can take, and whose probabilities fit in memory."""
    side = int((_MOST_PROBABILITIES / len(panel.teachers) / len(panel.classes)) ** 0.5)
    cards = [t.predictor.card for t in panel.teachers if isinstance(t, ModelTeacher)]
    side = min([side, *(int(card.tile / card.scale) for card in cards)])
    return plan_windows(image.height, image.width, max(side, 64), 1.0)


def _label(
    image: ImageFile,
    whole: Raster | None,
    panel: Panel,
    settings: FusionSettings,
    work: Path,
    device: torch.device,
) -> None:
    weights, ious = (
        torch.tensor(v, dtype=torch.float32, device=device) for v in (panel.weights, panel.ious)
    )

    def fused(tile: Tile) -> np.ndarray:
        """2×H×W: the labels and the confidence of the tile's kept part."""
        raster = image.read(tile.read) if whole is None else cut(whole, tile.read)
        probabilities = _ask(panel, image, tile.read, raster, settings, device)
        ballot = Ballot(probabilities, weights, ious, settings.window)
        labels, confidence = RULES[settings.rule](ballot)
        levels = confidence_bytes(confidence, settings.threshold)
        planes = torch.stack([labels.to(torch.uint8), levels]).cpu().numpy()
        if raster.valid is not None:
            planes[0][~raster.valid] = IGNORE
        return tile.crop(planes)

    def kept(tile: Tile) -> np.ndarray:
        """One scene can take an hour, so a restart goes on within it."""
        path = tiles / f"{tile.keep.top}-{tile.keep.left}.npy"
        if not path.exists():
            with writing(path) as partial:
                np.save(partial, fused(tile))
        return np.load(path)

    tiles, plan = work / f"tiles-{digest(image.name)}", _tiles(image, panel)
    with ExitStack() as files:
        # The labels are opened first and so renamed last: they mark the image as done.
        write_labels = files.enter_context(byte_map_writer(work / "labels", image))
        write_confidence = files.enter_context(byte_map_writer(work / "confidence", image))
        for tile in plan:
            labels, levels = kept(tile) if len(plan) > _MOST_UNKEPT_TILES else fused(tile)
            write_labels(tile.keep, labels)
            write_confidence(tile.keep, levels)
    shutil.rmtree(tiles, ignore_errors=True)


def _ask(
    panel: Panel,
    image: ImageFile,
    window: Window,
    raster: Raster,
    settings: FusionSettings,
    device: torch.device,
) -> torch.Tensor:
    """T×C×H×W. A teacher gives 0 to a class that it does not know."""
    shape = len(panel.teachers), len(panel.classes), window.height, window.width
    answers = torch.zeros(shape, device=device)
    flip = settings.rule == "weighted" if settings.flip is None else settings.flip
    for answer, teacher in zip(answers, panel.teachers, strict=True):
        own = teacher.probabilities(image, window, raster, flip, settings.scales)
        answer[positions(teacher.classes, panel.classes)] = own.to(device)
    return answers


def _stored(image: ImageFile, work: Path, window: Window) -> tuple[np.ndarray, np.ndarray]:
    labels, levels = (
        read_byte_map(work / part, image, window) for part in ("labels", "confidence")
    )
    return labels, levels


def _count(image: ImageFile, work: Path) -> np.ndarray:
    """How many pixels have each label and confidence byte."""
    counts = np.zeros((IGNORE + 1) * LEVELS, np.int64)
    for window in image.windows():
        labels, levels = _stored(image, work, window)
        counts += np.bincount(
            (labels.astype(np.uint16) * LEVELS + levels).ravel(), None, len(counts)
        )
    return counts.reshape(-1, LEVELS)


def _threshold(
    image: ImageFile, work: Path, bars: np.ndarray, out: Path, encoding: MaskEncoding
) -> None:
    bar_of_label = np.pad(bars, (0, IGNORE + 1 - len(bars))).astype(np.uint8)
    with mask_writer(out, image, encoding) as write:
        for window in image.windows():
            labels, levels = _stored(image, work, window)
            write(window, np.where(levels > bar_of_label[labels], labels, np.uint8(IGNORE)))
