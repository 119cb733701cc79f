"""The training loop: resuming, logging, checkpoints and what to do when things go wrong."""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from segshift.core.devices import choose_device
from segshift.core.errors import InputError, TrainingError
from segshift.core.progress import progress, say
from segshift.core.ranks import enlist, listen, rank_count, tell
from segshift.methods.base import StepOutput
from segshift.training.assembly import seeded
from segshift.training.capture import captured
from segshift.training.checkpoints import load_checkpoint, save_checkpoint
from segshift.training.journal import Journal
from segshift.training.optimiser import rate_factor
from segshift.training.settings import SpeedSettings
from segshift.training.step import Step

_LOG_LINES = 100
_PATIENCE = 25
"""Bad steps in a row after which training stops."""


def train(
    step: Step,
    speed: SpeedSettings,
    folder: Path,
    title: str,
    test_score: Callable[[], float] | None = None,
) -> None:
    """Train `step.method` to its end, from the checkpoint in `folder` if there is one.

    `test_score` is logged along the way and steers nothing.
    """
    steps = step.method.steps
    done, stored = load_checkpoint(folder)
    if stored:
        step.restore(stored)
        say(f"{title}: going on from step {done} of {steps}.")
    del stored
    if rank_count() > 1 and (idle := rank_count() - step.part.whole_batch) > 0:
        say(f"{title}: the batch is too small for {idle} of the {rank_count()} ranks to help.")
    journal = Journal(folder, done, speed.tensorboard)
    map_steps = {math.ceil(steps / 10): "early", steps: "late"}
    points = speed.test_points if test_score else 0
    test_steps = {math.ceil(steps * (point + 1) / points) for point in range(points)}
    saved_at = time.monotonic()

    with progress(title, steps, done) as advance, _leading(step, speed, done) as take:
        for number in range(done + 1, steps + 1):
            output = take(number - 1)
            journal.add(output)
            due = time.monotonic() - saved_at >= speed.checkpoint_seconds
            if due or number % _PATIENCE == 0 or number == steps:
                _require_progress(step, output, number, folder, title)
            if number in map_steps:
                journal.keep_maps(map_steps[number], number, output.maps)
            if number % math.ceil(steps / _LOG_LINES) == 0 or number in {steps, *test_steps}:
                extra = {
                    "lr": step.settings.lr * rate_factor(number - 1, steps, step.settings),
                    "skipped": step.skipped.item(),
                    "split": step.parts,
                }
                if test_score and number in test_steps:
                    extra["test/miou"] = test_score()
                journal.write(number, extra)
            if due and number < steps:
                save_checkpoint(folder, number, step.state())
                saved_at = time.monotonic()
            advance()
    if skipped := int(step.skipped):
        say(f"{title}: skipped {skipped} of {steps} steps, whose loss or gradient was not finite.")


def seconds_per_step(step: Step, speed: SpeedSettings, seconds: float) -> float:
    """Time `step` for about that long. It really trains, so throw the network away."""
    times: list[float] = []
    with _leading(step, speed, 0) as take:
        while len(times) < 3 or sum(times[1:]) < seconds:
            began = time.perf_counter()
            next(iter(take(len(times) % step.method.steps).losses.values())).item()
            times.append(time.perf_counter() - began)
    # The first steps also decode images and choose kernels.
    return statistics.fmean(times[len(times) // 2 :])


@contextmanager
def _leading(step: Step, speed: SpeedSettings, first: int) -> Iterator[Callable[[int], StepOutput]]:
    """Yield a function that takes the step of a given number, on every rank."""

    def take(number: int) -> StepOutput:
        tell(number)
        step.prepare(number)
        return run()

    if rank_count() > 1:
        enlist(_follow, step.part.twin, step.device.type, step.state(), speed, first)
    with step.feed.running():
        run = _start(step, speed, first)
        step.joined = rank_count() > 1
        yield take
    tell(None)


def _follow(
    twin: Callable[[torch.device], Step],
    device_type: str,
    state: dict[str, torch.Tensor],
    speed: SpeedSettings,
    first: int,
) -> None:
    """Begin from rank 0's state, and take the steps that it calls."""
    device = choose_device(device_type)
    with seeded(0, device):
        step = twin(device)
        step.restore(state)
        state.clear()
        with step.feed.running():
            run = _start(step, speed, first)
            step.joined = True
            while (number := listen()) is not None:
                step.prepare(number)
                run()


def _start(step: Step, speed: SpeedSettings, first: int) -> Callable[[], StepOutput]:
    """The function to run at each step, with the batch split until it fits the card."""
    if step.device.type != "cuda":
        return step
    return fit_in_memory(step, lambda: _warm_up(step, speed, first))


def _warm_up(step: Step, speed: SpeedSettings, first: int) -> Callable[[], StepOutput]:
    if not speed.plain and step.method.capturable():
        return captured(step, first)
    step.prepare(first)
    step()
    return step


def fit_in_memory(
    step: Step, attempt: Callable[[], Callable[[], StepOutput]]
) -> Callable[[], StepOutput]:
    """Call `attempt` with ever more parts to the batch until it fits, and undo its training."""
    start = {name: tensor.to("cpu", copy=True) for name, tensor in step.state().items()}
    while True:
        try:
            return attempt()
        except torch.OutOfMemoryError:
            if step.parts >= step.settings.batch:
                width, height = step.feed.crop[::-1]
                raise InputError(
                    f"One crop of {width}×{height} does not fit in the memory of {step.device}. "
                    f"Try --crop {width // 2}x{height // 2}, or a smaller model."
                ) from None
        finally:
            step.restore(start)
        step.optimisers.zero_grad()
        torch.cuda.empty_cache()
        step.parts = min(2 * step.parts, step.settings.batch)
        say(f"Out of memory: taking each batch in {step.parts} parts (speed.split={step.parts}).")


def _require_progress(
    step: Step, output: StepOutput, number: int, folder: Path, title: str
) -> None:
    streak = int(step.skipped_in_a_row)
    if streak < min(_PATIENCE, step.method.steps // 2 + 1):
        return
    # Bad steps change nothing else, so this is the state after the last good one.
    step.skipped -= streak
    step.skipped_in_a_row.zero_()
    save_checkpoint(folder, number - streak, step.state())
    bad = [f"the '{name}' loss" for name, loss in output.losses.items() if not loss.isfinite()]
    raise TrainingError(
        f"{title} diverged: {' and '.join(bad) or 'the gradient'} has not been finite since step "
        f"{number - streak + 1}. The last good checkpoint is kept. "
        "Try a lower rate with --set lr=… --update."
    )
