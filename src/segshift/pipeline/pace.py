"""How fast a run's stages go on this machine, and how many pixels they have to get through."""

import timeit
from dataclasses import dataclass

import torch

from segshift.data.folders import ImageFolder, LabelledFolder
from segshift.data.rasters import Window
from segshift.inference.predictor import load_predictor
from segshift.inference.stream import batch_size
from segshift.models.card import Model
from segshift.models.storage import load_model
from segshift.pipeline.job import Job
from segshift.pipeline.recipe import StageSettings
from segshift.pipeline.stages import new_model, new_step
from segshift.pseudolabels.ranking import PROBE_IMAGES, PROBE_SIDE
from segshift.training.assembly import seeded
from segshift.training.trainer import seconds_per_step

TIMING_SECONDS = 1.5
_TIMED_SIDE = 512
_PASSES_TO_SCORE = 2.5


@dataclass(frozen=True)
class Pace:
    step: float
    """Seconds."""
    pixel: float
    """Seconds to predict one pixel at the working scale."""
    relabelling: float = 0.0
    """Seconds that a method with rounds spends between them."""


def pace_of(
    job: Job, settings: StageSettings, labels: LabelledFolder | None = None, seconds: float = 0
) -> Pace:
    """From a timing of about `seconds`, if that is longer than the usual."""
    trial, seconds = settings.model_copy(update={"steps": 1000}), max(seconds, TIMING_SECONDS)
    with seeded(job.recipe.seed, job.device):
        model = new_model(job, trial)
        step = seconds_per_step(new_step(job, trial, model, labels), job.recipe.speed, seconds)
    pixel = _seconds_per_pixel(job, model)
    if (rounds := settings.rounds) is None:
        return Pace(step, pixel)
    if not settings.start_from:
        step += rounds.opening_share * (pace_of(job, settings.opening).step - step)
    passes = sum(
        bool(how.portion) + (1 + how.flip) * sum(scale**2 for scale in how.scales)
        for how in rounds.labellings
    )
    return Pace(step, pixel, passes * pixel * working_pixels(job, job.target))


def teacher_pixel(job: Job) -> float:
    """Seconds that the slowest finished teacher takes for a pixel."""
    models = (load_model(job.run.root / teacher.folder) for teacher in job.summary.teachers)
    return max((_seconds_per_pixel(job, model) for model in models), default=0.0)


def _seconds_per_pixel(job: Job, model: Model) -> float:
    folder = job.target or (job.source and job.source.folder)
    assert folder
    image, side = folder.images[0], int(_TIMED_SIDE / model.card.scale)
    window = Window(0, 0, min(image.height, side), min(image.width, side))
    predictor = load_predictor(model, job.device, exact=job.recipe.speed.plain)
    shown = window.height * window.width * model.card.scale**2
    batch = [image.read(window)] * batch_size(job.device, shown / min(model.card.scale, 1) ** 2)
    labelling = min(timeit.repeat(lambda: predictor.label(batch), number=1, repeat=3)) / len(batch)
    # Most formats are decoded whole for any window, but a folder is read by several threads.
    decoded = shown if image.windowed else image.height * image.width * model.card.scale**2
    reading = timeit.timeit(lambda: image.read(window), number=1) / torch.get_num_threads()
    return labelling / shown + reading / decoded


def working_pixels(job: Job, folder: ImageFolder | None, scale: float | None = None) -> float:
    """At the working scale."""
    stored = sum(image.height * image.width for image in folder.images) if folder else 0
    return stored * (scale or job.recipe.scale or 1) ** 2


def appraised_pixels(job: Job) -> float:
    """What a model predicts to get its label-free score and its test score."""
    return probed_pixels(job) + tested_pixels(job)


def tested_pixels(job: Job) -> float:
    return working_pixels(job, job.test.folder if job.test else None)


def probed_pixels(job: Job, scale: float | None = None) -> float:
    if not job.target:
        return 0.0
    window = min(working_pixels(job, job.target, scale) / len(job.target), PROBE_SIDE**2)
    return _PASSES_TO_SCORE * PROBE_IMAGES * window
