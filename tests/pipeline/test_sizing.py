import pytest
import torch

import segshift
from segshift.data.domains import open_domains
from segshift.pipeline.request import read_request, resolve
from segshift.pipeline.sizing import size_to_data
from tests import toys


def test_a_run_that_moves_to_another_device_has_nothing_left_to_decide(tmp_path):
    data = toys.domains(tmp_path)
    source, target, _ = open_domains([data.source], data.target, None)
    recipe = resolve(read_request("default"))
    on_cpu, on_gpu = (
        size_to_data(recipe, source.folder, target, torch.device(name)) for name in ("cpu", "cuda")
    )
    assert on_cpu.keys() == on_gpu.keys()
    assert (on_cpu["fusion.teachers"], on_gpu["fusion.teachers"]) == (
        ["source"],
        ["source", "dacs"],
    )


@pytest.mark.parametrize("model", ["small", "deeplabv3plus-mobilenetv2"])
def test_one_small_crop_a_step_trains(tmp_path, model):
    source = toys.domains(tmp_path).source
    segshift.train(source, out=tmp_path / "run", model=model, weights="none", steps=2, batch=1)
    assert toys.is_finite(tmp_path / "run")
    assert toys.metrics(tmp_path / "run")[-1]["skipped"] == 0
