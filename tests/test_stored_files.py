"""Files that earlier releases wrote must keep opening, and mean the same.

`stored/format-1` is a run of the `small` network, on timm's `test_efficientnet`, on drawn scenes.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import segshift
from segshift.pipeline.request import read_request, resolve

VERSIONS = sorted((Path(__file__).parent / "stored").glob("format-*"))


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_the_model_predicts_what_it_did(stored):
    expected = np.asarray(Image.open(stored / "expected.png"))
    labels = segshift.load(stored / "run", "cpu").predict(stored / "target" / "0.png")
    assert len(np.unique(expected)) == 3
    assert (labels == expected).mean() > 0.999


def test_the_run_s_recipe_and_summary_open(stored):
    assert resolve(read_request(stored / "run" / "recipe.yaml")).student.steps == 60
    assert "green" in segshift.report(stored / "run", "cpu").read_text(encoding="utf-8")


def test_the_labels_train_a_student(stored, tmp_path):
    tiny = {"weights": "none", "steps": 1, "set": {"model.backbone": "test_resnet"}}
    summary = segshift.distill(stored / "labels", stored / "target", out=tmp_path / "run", **tiny)
    assert summary.classes == ["red", "green", "blue"]
