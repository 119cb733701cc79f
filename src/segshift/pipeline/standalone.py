"""Ranking and fusing models that were made elsewhere, outside any run."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from segshift.core.devices import choose_device
from segshift.core.errors import InputError
from segshift.core.estimates import Estimate
from segshift.core.outputs import locked, require_own_folder
from segshift.core.progress import track
from segshift.core.settings import ReadSettings
from segshift.data.domains import open_domains, open_target
from segshift.data.folders import ImageFolder, LabelledFolder
from segshift.data.mask_files import mask_encoding
from segshift.inference.predictor import load_predictor
from segshift.models.card import ModelCard
from segshift.models.storage import holds_no_model
from segshift.pipeline.sizing import hold_out
from segshift.pseudolabels.fusion import FUSION_FILE, Fusion, fuse_folder
from segshift.pseudolabels.panel import seat
from segshift.pseudolabels.ranking import SourceEvidence, estimate
from segshift.pseudolabels.settings import FusionSettings
from segshift.pseudolabels.teachers import (
    FolderTeacher,
    ModelTeacher,
    joint_classes,
)


class Ranked(Estimate):
    model: str


class Ranking(BaseModel):
    ranking: list[Ranked]
    """Best first."""


def rank_models(
    models: Sequence[Path],
    target: Path,
    sources: Sequence[Path],
    classes: str | Path | None,
    device: str,
) -> Ranking:
    if not models:
        raise InputError("Give at least one model.")
    predictors = [load_predictor(model, device, exact=False) for model in models]
    images, _, evidence = _open(target, sources, classes, predictors[0].card)
    ranked = [
        Ranked(model=str(model), **estimate(predictor, images, evidence).model_dump())
        for model, predictor in track(zip(models, predictors, strict=True), "Ranking", len(models))
    ]
    return Ranking(ranking=sorted(ranked, key=lambda entry: -entry.score))


def fuse_teachers(
    paths: Sequence[Path],
    target: Path,
    sources: Sequence[Path],
    classes: str | Path | None,
    out: Path,
    settings: FusionSettings,
    encoding: str,
    device: str,
) -> Fusion:
    if not paths or len(set(paths)) < len(paths):
        raise InputError("Give at least one teacher, and each only once.")
    require_own_folder(out, [FUSION_FILE], [target, *sources])
    models = {p: ModelTeacher(str(p), p, device) for p in paths if not holds_no_model(p)}
    card = next((model.predictor.card for model in models.values()), None)
    images, source, evidence = _open(target, sources, classes, card)
    for model in models.values():
        model.predictor.require_pixel_type(images.pixels.dtype, str(target))

    named = source or card
    usual = named.classes if named else ()
    teachers = [models.get(p) or FolderTeacher(str(p), p, images, usual) for p in paths]
    joint = joint_classes([usual, *(teacher.classes for teacher in teachers)])
    panel = seat(teachers, joint, settings, lambda t: estimate(t.predictor, images, evidence))
    values = (named.source_values, named.source_ignore) if named else ()
    how = mask_encoding(encoding, joint, *values)
    with locked(out):
        return fuse_folder(panel, images, out, settings, how, choose_device(device))


def _open(
    target: Path, sources: Sequence[Path], classes: str | Path | None, card: ModelCard | None
) -> tuple[ImageFolder, LabelledFolder | None, SourceEvidence | None]:
    read, bands = (card.read, card.pixels.bands) if card else (ReadSettings(), None)
    if not sources:
        return open_target(target, read, bands), None, None
    source, images, _ = open_domains(sources, target, None, classes=classes, read=read)
    assert images
    return images, source, hold_out(source)[1]
