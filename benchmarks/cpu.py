"""Time segshift on this CPU, each figure beside its baseline from the same run.

    pip install ".[bench]" && python benchmarks/cpu.py

Weights are random and images are drawn, so nothing is downloaded.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import segmentation_models_pytorch as smp
import torch
from PIL import Image

import segshift
from segshift.core.progress import console
from segshift.exporting.tracing import quietly
from segshift.pipeline.job import Folders, Job
from segshift.pipeline.request import with_settings
from segshift.pipeline.stages import new_model, new_step
from segshift.training.trainer import seconds_per_step

WIDTH, HEIGHT, CLASSES = 1024, 512, 11
USUAL, LARGE = 10, 100
STEPS = [
    ("small", "source-only"),
    ("small", "dacs"),
    ("deeplabv3plus-mobilenetv2", "source-only"),
    ("dinov2-small", "source-only"),
]


def draw_folder(root, count):
    """Smooth blobs with grain, which compress about as photographs do."""
    random = np.random.default_rng(0)
    for part in ("images", "masks"):
        (root / part).mkdir(parents=True)
    for index in range(count):
        coarse = random.integers(256, size=(8, 16, 3), dtype=np.uint8)
        image = cv2.resize(coarse, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
        mask = (image[..., 0].astype(int) * CLASSES // 256).astype(np.uint8)
        grain = random.integers(16, size=image.shape, dtype=np.uint8)
        Image.fromarray(cv2.add(image, grain)).save(root / f"images/{index}.jpg", quality=90)
        Image.fromarray(mask).save(root / f"masks/{index}.png", compress_level=1)
    return root


def seconds(work, repeats=1):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row("---", *["--:"] * (len(cells) - 1))


def compare(name, ours, theirs):
    row(name, f"{1000 * ours:.0f} ms", f"{1000 * theirs:.0f} ms", f"{theirs / ours:.1f}×")


def time_steps(data, scratch):
    def step_seconds(model, method, plain):
        settings = {"model": model, "method": method, "weights": "none", "steps": 1000}
        settings |= {"crop": 224, "batch": 4, "frozen_share": 0, "speed.plain": plain}
        request = with_settings({}, settings)
        job = Job("train", Folders([data], data), scratch / "unused", request, "cpu")
        stage = job.recipe.student
        step = new_step(job, stage, new_model(job, stage), None)
        return seconds_per_step(step, job.recipe.speed, 3)

    # Plain ones first: a tuned step changes the allocator for the rest of the process.
    plain = [step_seconds(*case, plain=True) for case in STEPS]
    heading("A training step, four 224² crops a domain", "segshift", "`speed.plain`", "Ratio")
    for (model, method), baseline in zip(STEPS, plain, strict=True):
        compare(f"`{model}`, `{method}`", step_seconds(model, method, plain=False), baseline)


def time_prediction(run, data, scratch):
    peer = smp.DeepLabV3Plus("mobilenet_v2", encoder_weights=None, classes=CLASSES).eval()
    paths = sorted((data / "images").iterdir())

    @torch.inference_mode()
    def peer_loop():
        for path in paths:
            image = torch.from_numpy(np.array(Image.open(path))).permute(2, 0, 1)[None] / 255
            labels = peer(image).argmax(1)[0].byte().numpy()
            Image.fromarray(labels).save(scratch / "peer.png")

    heading("An image of 1024×512", "segshift", "The peer", "Ratio")
    ours = seconds(lambda: segshift.predict(run, data, scratch / "masks"))
    compare("A folder of 100, files to files", ours / len(paths), seconds(peer_loop) / len(paths))

    image = np.array(Image.open(paths[0]))[None]
    floats = image.transpose(0, 3, 1, 2) / np.float32(255)
    with quietly():
        torch.onnx.export(peer, (torch.from_numpy(floats),), scratch / "peer.onnx", verbose=False)

    def session_seconds(path, pixels, finish):
        session = onnxruntime.InferenceSession(path)
        feed = {session.get_inputs()[0].name: np.ascontiguousarray(pixels)}
        return seconds(lambda: finish(session.run(None, feed)[0]), repeats=21)

    ours = session_seconds(run / "model.onnx", image, lambda labels: labels)
    for name, finish in (("labels", lambda s: s.argmax(1)), ("logits alone", lambda s: s)):
        theirs = session_seconds(scratch / "peer.onnx", floats, finish)
        compare(f"The ONNX file; the peer's gives {name}", ours, theirs)


def whole_command(*words):
    """Seconds and peak MiB of a command, from a fresh process to its exit."""
    measure = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    command = [sys.executable, "-c", measure, sys.executable, "-m", "segshift", *map(str, words)]
    began = time.perf_counter()
    peak = float(subprocess.run(command, check=True, capture_output=True).stdout)
    return time.perf_counter() - began, peak


def time_commands(run, folders, scratch):
    out = scratch / "out"
    commands = {
        "check": lambda data: ["check", "--source", data],
        "predict": lambda data: ["predict", run, data, "--out", out],
        "evaluate": lambda data: ["evaluate", run, "--test", data],
        "fuse": lambda data: ["fuse", run, "--target", data, "--rule", "majority", "--out", out],
    }
    heading("A whole command, with a cold cache", f"{USUAL} images", f"{LARGE} images")
    for name, words in commands.items():
        figures = []
        for data in folders:
            for leftover in (out, scratch / "cache"):
                shutil.rmtree(leftover, ignore_errors=True)
            figures.append("{:.1f} s, {:.0f} MiB".format(*whole_command(*words(data))))
        row(f"`{name}`", *figures)
    row("`--help`", "{:.2f} s, {:.0f} MiB".format(*whole_command("--help")), "")


def main():
    console.quiet = True
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["SEGSHIFT_CACHE"] = str(scratch / "cache")
        usual, large = (draw_folder(scratch / str(count), count) for count in (USUAL, LARGE))
        time_steps(usual, scratch)
        run = scratch / "run"
        segshift.train(usual, out=run, weights="none", steps=60)
        segshift.export(run, run / "model.onnx")
        time_prediction(run, large, scratch)
        time_commands(run, (usual, large), scratch)


if __name__ == "__main__":
    main()
