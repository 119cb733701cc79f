import json
import multiprocessing
import random
import signal
import time
from collections import Counter

import pytest

from segshift.cli import main
from tests import toys

STEPS = 24
STAGES = ("teacher-dacs", "fusion", "baseline", "student")
TARGETS = 40


def progress(run):
    """From 0 to 4: one for each stage, as far as its files show."""
    total = 0.0
    for stage in STAGES:
        folder = run / "stages" / stage
        try:
            if json.loads((folder / ".stage.json").read_text())["done"]:
                total += 1
            elif stage == "fusion":
                total += 0.8 * len(list(folder.glob(".fusing-*/labels/[0-9]*"))) / TARGETS
            else:
                steps = (int(path.stem[-9:]) for path in folder.glob("checkpoint-*"))
                total += max(steps, default=0) / STEPS
        except FileNotFoundError:
            break
    return total


@pytest.mark.slow
def test_twenty_kills_change_no_weight(tmp_path):
    data, chance = toys.domains(tmp_path, targets=TARGETS), random.Random(0)
    recipe = toys.RECIPE.replace("toy", "{name: small, backbone: test_resnet}")
    command = ["adapt", "--source", data.source, "--target", data.target, "--test", data.test]
    command += ["--recipe", toys.recipe_file(tmp_path, recipe), "--steps", STEPS, "--device", "cpu"]
    command += ["--set", "speed.checkpoint_seconds=0", "--out"]
    # Forking from a process that has the imports spares each restart their seconds.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["segshift.cli", "segshift.api.runs", "timm"])

    def start(out):
        process = context.Process(target=main, args=([*map(str, command), str(out)],), daemon=True)
        process.start()
        return process

    run, hit = tmp_path / "run", Counter()
    marks = [stage + chance.uniform(0.02, 0.7) for stage in range(4) for _ in range(4)]
    for mark in sorted([*marks, 1, 3, 4, 4]):
        process, saved = start(run), last_saved(run)
        while process.is_alive() and (last_saved(run) == saved or progress(run) < mark):
            time.sleep(0.002)
        time.sleep(chance.uniform(0, 1.5 if mark == 4 else 0.03))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        hit[int(progress(run))] += 1
    assert sorted(hit) == [0, 1, 2, 3, 4], "a stage, or the export after them, was never killed"

    for out in (run, tmp_path / "whole"):
        process = start(out)
        process.join()
        assert process.exitcode == 0
    assert toys.models(run) == toys.models(tmp_path / "whole")
    assert len(toys.models(run)) == 4
    assert (run / "model.onnx").exists()
    assert (run / "report.html").exists()
    assert not [*run.rglob(".partial-*"), *run.rglob("checkpoint-*"), *run.rglob(".fusing-*")]


def last_saved(run):
    return (run / "run.json").exists() and (run / "run.json").stat().st_mtime_ns
