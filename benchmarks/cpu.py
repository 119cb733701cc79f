"""Time segshift on this CPU, each figure beside its baseline from the same run.

    pip install ".[bench]" && python benchmarks/cpu.py

Weights are random and images are drawn, so nothing is downloaded.
"""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import segmentation_models_pytorch as smp
import torch
from calls import process_cost
from drawing import draw_folder
from figures import compare, heading, row, seconds
from PIL import Image
from steps import step_seconds

import segshift
from segshift.core.progress import console
from segshift.exporting.tracing import quietly

CLASSES = 11
USUAL, LARGE = 10, 100
STEPS = [
    ("small", "source-only"),
    ("small", "dacs"),
    ("deeplabv3plus-mobilenetv2", "source-only"),
    ("dinov2-small", "source-only"),
]


def time_steps(data):
    def timed(model, method, plain):
        settings = {"model": model, "method": method, "crop": 224, "batch": 4}
        return step_seconds(data, settings | {"speed.plain": plain}, "cpu")

    # Plain ones first: a tuned step changes the allocator for the rest of the process.
    plain = [timed(*case, plain=True) for case in STEPS]
    heading("A training step, four 224² crops a domain", "segshift", "`speed.plain`", "Ratio")
    for (model, method), baseline in zip(STEPS, plain, strict=True):
        compare(f"`{model}`, `{method}`", timed(model, method, plain=False), baseline)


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
            figures.append(str(process_cost("-m", "segshift", *words(data))))
        row(f"`{name}`", *figures)
    row("`--help`", str(process_cost("-m", "segshift", "--help")), "")


def main():
    console.quiet = True
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["SEGSHIFT_CACHE"] = str(scratch / "cache")
        usual, large = (draw_folder(scratch / str(count), count) for count in (USUAL, LARGE))
        time_steps(usual)
        run = scratch / "run"
        segshift.train(usual, out=run, weights="none", steps=60)
        segshift.export(run, run / "model.onnx")
        time_prediction(run, large, scratch)
        time_commands(run, (usual, large), scratch)


if __name__ == "__main__":
    main()
