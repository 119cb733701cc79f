"""Turning a time budget into step counts, from a short timing of each stage.

The teachers are sized first, and the student from the time that is then really left.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from segshift.core.progress import say
from segshift.data.folders import ImageFolder, LabelledFolder
from segshift.data.rasters import Window
from segshift.inference.predictor import load_predictor
from segshift.models.card import Model
from segshift.pipeline.job import Job
from segshift.pipeline.recipe import StageSettings
from segshift.pipeline.stages import new_model, new_step
from segshift.pseudolabels.ranking import PROBE_IMAGES
from segshift.training.assembly import seeded
from segshift.training.step import Step
from segshift.training.trainer import seconds_per_step

_TIMING_SECONDS = 1.5
_TIMED_SIDE = 512
_FINISHING_SECONDS = 20
"""For the export and the report."""
_MARGIN = 0.97
_LABELLING_SHARE = 0.15
_TRANSLATION_SHARE = 0.25
_FEWEST_STEPS = 10
_USUAL_PASSES = 40
_USUAL_STEPS = (2_000, 40_000)
_LONGEST_UNASKED = 3600


@dataclass(frozen=True)
class Pace:
    step: float
    """Seconds."""
    pixel: float
    """Seconds to predict one pixel at the working scale."""
    relabelling: float = 0.0
    """Seconds that a method with rounds spends between them."""


def size_translation(job: Job, new_trial: Callable[[], Step]) -> int:
    """CycleGAN's steps, which its perceptual network is trained for too."""
    settings, student_steps = job.recipe.translation, job.recipe.student.steps
    if settings.steps:
        return settings.steps
    if student_steps:
        return max(round(settings.relative_steps * student_steps), 1)
    with seeded(job.recipe.seed, job.device):
        step = seconds_per_step(new_trial(), job.recipe.speed, _TIMING_SECONDS)
    if not settings.perceptual:
        step += _pace(job, job.recipe.baseline).step
    seconds = _TRANSLATION_SHARE * (_budget(job, step / _TRANSLATION_SHARE, 0) - job.seconds)
    steps = max(int(seconds / step), _FEWEST_STEPS)
    job.run.decide({"translation.steps": steps})
    job.save()
    return steps


def size_teachers(job: Job) -> None:
    """Decide the teachers' steps and how much labelling there is time for."""
    teachers = job.recipe.trained_teachers
    if all(teacher.steps for teacher in teachers.values()):
        return
    assert job.target
    paces = {name: _pace(job, teacher) for name, teacher in teachers.items()}
    pixel = sum(paces[name].pixel for name in job.recipe.fused_teachers)
    labelling = pixel * _pixels(job, job.target) * sum(s**2 for s in job.recipe.fusion.scales)
    round_trip = sum(paces[name].step * t.relative_steps for name, t in teachers.items())
    budget = _budget(job, round_trip / job.recipe.teacher_share, 2 * labelling)

    affordable = _LABELLING_SHARE * budget / labelling
    decisions: dict[str, Any] = {}
    if affordable < 2:
        decisions["fusion.flip"] = False
    if affordable < 0.5:
        decisions["fusion.images"] = math.ceil(2 * affordable * len(job.target))
        say(f"There is time to label {decisions['fusion.images']} of the target's images.")
    overheads = labelling * (2 if affordable >= 2 else min(2 * affordable, 1))
    overheads += pixel * _appraised_pixels(job) + _FINISHING_SECONDS
    overheads += sum(pace.relabelling for pace in paces.values())
    seconds = job.recipe.teacher_share * (budget - job.seconds - overheads)
    for name, teacher in teachers.items():
        steps = int(seconds * teacher.relative_steps / round_trip)
        decisions[f"teachers.{name}.steps"] = max(steps, _FEWEST_STEPS)
    job.run.decide(decisions)
    job.save()


def size_student(job: Job, labels: LabelledFolder | None, with_baseline: bool) -> None:
    """Decide the student's steps, which are the baseline's too."""
    if job.recipe.student.steps:
        return
    paces = [_pace(job, job.recipe.student, labels)]
    if with_baseline:
        paces.append(_pace(job, job.recipe.baseline))
    step = sum(pace.step for pace in paces)
    watching = job.recipe.speed.test_points * _pixels(job, job.test.folder if job.test else None)
    overheads = sum(pace.pixel for pace in paces) * (_appraised_pixels(job) + watching)
    overheads += _FINISHING_SECONDS * with_baseline + paces[0].relabelling
    left = _MARGIN * _budget(job, step, overheads) - job.seconds - overheads
    if left < _FEWEST_STEPS * step:
        say("The budget is too short to train in. Give a longer one for a useful model.")
    job.run.decide({"student.steps": max(int(left / step), _FEWEST_STEPS)})
    job.save()


def _budget(job: Job, per_student_step: float, overheads: float) -> float:
    """The user's, or else one that shows the student each image a few dozen times."""
    if job.recipe.budget is None:
        student = job.recipe.student
        assert student.crop
        pixels = _pixels(job, job.target) if job.target else 0.0
        if job.source:
            pixels += _pixels(job, job.source.folder, job.recipe.source_scale)
        steps = np.clip(
            _USUAL_PASSES * pixels / (student.batch * math.prod(student.crop)), *_USUAL_STEPS
        )
        seconds = min(job.seconds + steps * per_student_step + overheads, _LONGEST_UNASKED)
        job.run.decide({"budget": f"{math.ceil(seconds / 60)}m"})
        say(f"This will take about {math.ceil(seconds / 60)} min; --budget changes that.")
    assert job.recipe.budget
    return job.recipe.budget


def _pace(job: Job, settings: StageSettings, labels: LabelledFolder | None = None) -> Pace:
    trial = settings.model_copy(update={"steps": 1000})
    with seeded(job.recipe.seed, job.device):
        model = new_model(job, trial)
        step = seconds_per_step(
            new_step(job, trial, model, labels), job.recipe.speed, _TIMING_SECONDS
        )
    pixel = _seconds_per_pixel(job, model)
    if (rounds := settings.rounds) is None:
        return Pace(step, pixel)
    if not settings.start_from:
        step += rounds.opening_share * (_pace(job, settings.opening).step - step)
    passes = sum(
        bool(how.portion) + (1 + how.flip) * sum(scale**2 for scale in how.scales)
        for how in rounds.labellings
    )
    return Pace(step, pixel, passes * pixel * _pixels(job, job.target))


def _seconds_per_pixel(job: Job, model: Model) -> float:
    folder = job.target or (job.source and job.source.folder)
    assert folder
    image, side = folder.images[0], int(_TIMED_SIDE / model.card.scale)
    window = Window(0, 0, min(image.height, side), min(image.width, side))
    predictor, times = load_predictor(model, job.device, exact=job.recipe.speed.plain), []
    for _ in range(3):
        began = time.perf_counter()
        predictor.raster_probabilities(image.read(window)).amax(0).cpu()
        times.append(time.perf_counter() - began)
    return min(times) / (window.height * window.width * model.card.scale**2)


def _pixels(job: Job, folder: ImageFolder | None, scale: float | None = None) -> float:
    """At the working scale."""
    stored = sum(image.height * image.width for image in folder.images) if folder else 0
    return stored * (scale or job.recipe.scale or 1) ** 2


def _appraised_pixels(job: Job) -> float:
    """What a model predicts to get its label-free score and its test score."""
    probed = 0.0
    if job.target:
        probed = 3 * PROBE_IMAGES * min(_pixels(job, job.target) / len(job.target), _TIMED_SIDE**2)
    return probed + _pixels(job, job.test.folder if job.test else None)
