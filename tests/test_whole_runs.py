"""The default recipe with its real networks and weights."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import segshift

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.slow


def test_the_demo_runs_from_an_installed_wheel_and_beats_its_baseline(tmp_path):
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, ROOT]
    subprocess.run(install, check=True, capture_output=True)

    def installed(*words):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *words], cwd=tmp_path, env=environment)

    assert str(site).encode() in installed("-c", "import segshift; print(segshift.__file__)")
    summary = json.loads(installed("-m", "segshift", "demo", "--steps", "300", "--json"))
    assert summary["student"]["miou"] > summary["baseline"]["miou"] + 5
    assert (tmp_path / "segshift-demo" / "report.html").is_file()


def test_another_lab_s_stain(real_data, tmp_path):
    source, target = real_data / "wbc" / "stain1", real_data / "wbc" / "stain2"
    summary = segshift.adapt(source, target, target, out=tmp_path / "run", steps=600)
    assert summary.student.miou > summary.baseline.miou
    assert summary.student.parameters <= 6_000_000

    segshift.predict(tmp_path / "run" / "stages" / summary.shipped, target, tmp_path / "masks")
    session, agreement = onnxruntime.InferenceSession(tmp_path / "run" / "model.onnx"), []
    for path in (target / "images").iterdir():
        labels, _ = session.run(None, {"image": np.asarray(Image.open(path))[None]})
        agreement.append((labels[0] == Image.open(tmp_path / "masks" / f"{path.stem}.png")).mean())
    assert np.mean(agreement) >= 0.999
