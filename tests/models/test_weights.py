import argparse
import pathlib

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision

from segshift.core.errors import InputError
from segshift.models.card import NetworkSettings
from segshift.models.drn import Drn54
from segshift.models.zoo import build_network

TINY = NetworkSettings(name="deeplabv2-resnet101", backbone="test_resnet")


def published(name="test_resnet", **options):
    torch.manual_seed(1)
    return timm.create_model(name, **options).state_dict()


def saved(content, folder):
    torch.save(content, folder / "weights.pth")
    return folder / "weights.pth"


def assert_holds(backbone, state):
    for name, value in backbone.state_dict().items():
        assert torch.equal(value, state[name]), name


def test_a_safetensors_file_fills_the_backbone(tmp_path):
    state = published()
    safetensors.torch.save_file(state, tmp_path / "model.safetensors")
    network = build_network(TINY, 2, weights=str(tmp_path / "model.safetensors"))
    assert_holds(network.backbone, state)
    assert network.mean.flatten().tolist() == [0.5] * 3  # this backbone's own, not ImageNet's


def test_a_training_scripts_checkpoint_fills_the_backbone(tmp_path):
    state = published()
    parallel = {f"module.{k}": v for k, v in state.items() if "num_batches_tracked" not in k}
    content = {"state_dict": parallel, "args": argparse.Namespace(lr=1), "best": np.float64(0.7)}
    assert_holds(build_network(TINY, 2, weights=saved(content, tmp_path)).backbone, state)


@pytest.mark.parametrize("bands", [1, 6])
def test_the_first_layer_gives_the_same_for_grey_at_any_band_count(bands, tmp_path):
    file, grey = saved(published(), tmp_path), torch.rand(1, 1, 9, 9)
    adapted, usual = (build_network(TINY, 2, n, file).backbone.conv1[0] for n in (bands, 3))
    torch.testing.assert_close(adapted(grey.repeat(1, bands, 1, 1)), usual(grey.repeat(1, 3, 1, 1)))


def test_torchvisions_mobilenet_computes_the_same_here(tmp_path):
    torch.manual_seed(0)
    theirs, images = torchvision.models.mobilenet_v2(), torch.randn(2, 3, 64, 64)
    settings = NetworkSettings(name="deeplabv2-mobilenetv2")
    ours = build_network(settings, 2, weights=saved(theirs.state_dict(), tmp_path))
    # Further on, the strides differ.
    torch.testing.assert_close(ours.backbone(images)[-2], theirs.features[:14](images))


def test_deeplabs_coco_weights_get_the_input_they_were_trained_on(tmp_path):
    state = published("resnet18")
    file = saved({f"Scale.{name}": value for name, value in state.items()}, tmp_path)
    network = build_network(NetworkSettings(backbone="resnet18"), 2, weights=file)
    centred = torch.rand(1, 3, 9, 9) - network.mean
    expected = torch.conv2d(255 * centred.flip(1), state["conv1.weight"], stride=2, padding=3)
    found = network.backbone.conv1(centred / network.std)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-3)


def test_drn_asks_for_a_file():
    with pytest.raises(InputError, match=r"drn_d_54.*--weights FILE"):
        build_network(NetworkSettings(name="deeplabv3plus-drn54"), 2)


@pytest.mark.slow
def test_drn_takes_a_file_with_a_classifier(tmp_path):
    state = Drn54(3).state_dict() | {"fc.weight": torch.zeros(1000, 512, 1, 1)}
    network = build_network(NetworkSettings(name="deeplabv2-drn54"), 2, 3, saved(state, tmp_path))
    assert_holds(network.backbone, state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: {f"encoder.{k}": v for k, v in state.items()}, "no tensor for 'conv1.0"),
        (lambda state: dict(list(state.items())[:40]), "no tensor for 'layer"),
        (lambda state: state | {"bn1.bias": torch.zeros(7)}, r"shape \(7,\), not \(32,\)"),
        (lambda state: state | {"bn1.bias": torch.full((32,), torch.nan)}, "not finite"),
        (lambda state: state | {"layer3.1.conv1.weight": torch.zeros(1)}, "deeper"),
        (lambda state: list(state.values()), "no named tensors"),
    ],
)
def test_a_file_that_does_not_fill_the_backbone_is_refused(change, message, tmp_path):
    with pytest.raises(InputError, match=f"weights.pth .*{message}"):
        build_network(TINY, 2, weights=saved(change(published()), tmp_path))


def test_missing_and_damaged_files_are_refused(tmp_path):
    with pytest.raises(InputError, match="no weights file"):
        build_network(TINY, 2, weights=tmp_path / "absent.pth")
    file = saved(published(), tmp_path)
    for content in (file.read_bytes()[:5000], b"<html>Sign in</html>", b""):
        file.write_bytes(content)
        with pytest.raises(InputError, match=r"weights\.pth"):
            build_network(TINY, 2, weights=file)


def test_code_in_a_file_is_not_run(tmp_path):
    class Touches:
        def __reduce__(self):
            return pathlib.Path.touch, (tmp_path / "ran",)

    with pytest.raises(InputError, match="run code"):
        build_network(TINY, 2, weights=saved(published() | {"extra": Touches()}, tmp_path))
    assert not (tmp_path / "ran").exists()


def test_offline_with_nothing_cached_stops_and_says_what_to_do(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=r"timm/mobilenetv2_100\.ra_in1k.*--weights FILE"):
        build_network(NetworkSettings(name="deeplabv2-mobilenetv2"), 2)


@pytest.mark.slow
def test_pretrained_weights_come_by_name():
    network = build_network(NetworkSettings(name="deeplabv3plus-mobilenetv2"), 2)
    assert_holds(network.backbone, published("mobilenetv2_100.ra_in1k", pretrained=True))
