import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn

from segshift.core.errors import InputError
from segshift.core.pixels import PixelFormat
from segshift.data.rasters import Raster
from segshift.inference.decoding import best_classes, enlarge
from segshift.inference.folding import folded_scorer
from segshift.inference.predictor import load_predictor
from segshift.models.card import NetworkSettings
from segshift.models.segmenter import Prediction
from segshift.models.zoo import build_network
from tests.inference.toys import Toy, as_batch, save_image, scene, toy_model

CPU = torch.device("cpu")


@given(st.integers(1, 130), st.integers(1, 130), st.sampled_from([0.3, 1.0, 1.7]), st.booleans())
def test_a_prediction_has_the_inputs_size(height, width, scale, flip):
    predictor = load_predictor(toy_model(scale=scale, tile=64), "cpu")
    labels = predictor.predict(scene(height, width)[0], flip=flip)
    assert (labels.shape, labels.dtype) == ((height, width), np.uint8)
    assert labels.max() < 3


def test_labels_are_the_networks_own_and_mostly_right():
    model, (image, truth) = toy_model(), scene(70, 91)
    labels = load_predictor(model, "cpu").predict(image)
    assert np.array_equal(labels, model.network(as_batch(image)).logits.argmax(1)[0])
    assert (labels == truth).mean() > 0.85


@pytest.mark.parametrize("scale", [0.5, 1.0, 2.0])
def test_windows_agree_with_the_whole_image(scale):
    image = scene(300, 420)[0]
    whole = load_predictor(toy_model(scale=scale), "cpu").predict(image)
    sliding = load_predictor(toy_model(scale=scale, tile=64), "cpu")
    assert len(sliding.tiles(300, 420)) > 20
    assert np.bincount(whole.ravel()).max() < 0.6 * whole.size
    assert (sliding.predict(image) == whole).mean() >= 0.99


def test_paths_arrays_and_pillow_images_give_the_same(run, tmp_path):
    predictor, image = load_predictor(run, "cpu"), scene(40, 50)[0]
    expected = load_predictor(toy_model(), "cpu").predict(image)
    for given_as in (image, Image.fromarray(image), save_image(tmp_path / "a.png", image)):
        assert np.array_equal(predictor.predict(given_as), expected)
    assert isinstance(predictor.network, Toy)


def test_flip_and_scales_average_probabilities():
    model, images = toy_model(), as_batch(scene(40, 48)[0])
    predictor = load_predictor(model, "cpu")
    plain = model.network(images).logits.softmax(1)
    mirrored = model.network(images.flip(-1)).logits.softmax(1).flip(-1)
    doubled = model.network.coarse(enlarge(images, (80, 96), False)).logits.softmax(1)
    torch.testing.assert_close(predictor.probabilities(images), plain)
    torch.testing.assert_close(predictor.probabilities(images, flip=True), (plain + mirrored) / 2)
    torch.testing.assert_close(
        predictor.probabilities(images, scales=(1, 2)), (plain + doubled) / 2
    )


def test_raster_probabilities_give_the_predicted_labels():
    predictor, raster = load_predictor(toy_model(scale=0.5), "cpu"), Raster(scene(60, 80)[0])
    labels = predictor.raster_probabilities(raster).argmax(0)
    assert np.array_equal(labels, predictor.predict(raster.pixels))


def test_a_network_in_training_is_left_as_it_was():
    model = toy_model()
    model.network.train()
    weights, random_state = copy.deepcopy(model.network.state_dict()), torch.get_rng_state()
    load_predictor(model, "cpu").predict(scene(32, 32)[0])
    assert torch.equal(torch.get_rng_state(), random_state)
    assert all(module.training for module in model.network.modules())
    assert all(p.requires_grad and p.is_contiguous() for p in model.network.parameters())
    torch.testing.assert_close(model.network.state_dict(), weights, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_another_pixel_type_is_refused(dtype):
    with pytest.raises(InputError, match=f"{dtype} pixels.*uint8"):
        load_predictor(toy_model(), "cpu").predict(scene(20, 20)[0].astype(dtype))


def test_deep_pixels_are_scaled_and_no_data_stays_no_data():
    image = scene(100, 100)[0]
    pixels = PixelFormat(dtype="float32", low=(1000,) * 3, high=(11200,) * 3)
    deep = image.astype(np.float32) * 40 + 1000
    deep[:10] = np.nan
    labels = load_predictor(toy_model(pixels=pixels, tile=64), "cpu").predict(deep)
    assert (labels[:10] == 255).all()
    assert (labels[10:] < 3).all()
    assert (labels == load_predictor(toy_model(), "cpu").predict(image))[20:].mean() > 0.999


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("classes", [1, 255])
def test_the_running_argmax_is_argmax(classes, align_corners):
    scores = torch.randn(2, classes, 5, 7, generator=torch.Generator().manual_seed(0))
    expected = enlarge(scores, (17, 23), align_corners).argmax(1)
    assert torch.equal(best_classes(scores, (17, 23), align_corners)[0].long(), expected)


def test_batch_norm_is_folded_away_with_timms_activations_kept():
    network = build_network(NetworkSettings(backbone="test_efficientnet"), 3, weights="none")
    images = as_batch(scene(64, 64)[0], scene(64, 64, 1)[0])
    network(images)
    scorer = folded_scorer(network, CPU)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in scorer.modules())
    torch.testing.assert_close(scorer(images), network.eval().coarse(images).logits)


def test_a_convolution_with_a_second_reader_is_not_folded():
    class Shortcut(Toy):
        def decode(self, normalised):
            raw = self.backbone[0](normalised)
            return Prediction(self.head(raw + self.backbone[1](raw)))

    network, images = toy_model(Shortcut).network, as_batch(scene(32, 32)[0])
    torch.testing.assert_close(folded_scorer(network, CPU)(images), network.coarse(images).logits)


def test_a_missing_or_damaged_model_is_named(tmp_path):
    (tmp_path / "cut.onnx").write_bytes(b"not a model")
    (tmp_path / "empty.onnx").touch()
    for name in ("absent.onnx", "cut.onnx", "empty.onnx"):
        with pytest.raises(InputError, match=name):
            load_predictor(tmp_path / name, "cpu")
