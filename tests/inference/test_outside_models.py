import numpy as np
import onnx
import onnx.parser
import pytest

from segshift.core.errors import InputError
from segshift.inference.files import predict_files
from segshift.inference.predictor import load_predictor
from tests.inference.toys import save_image, scene

CARD = "classes: [no, 1, 010]\nmean: [0.5, 0.4, 0.3]\nstd: [0.2, 0.3, 4e-1]\n"
IDENTITY = "y = Identity(x)"
U_NET = """
    half = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(x)
    twice = Constant<value = float[4] {1, 1, 2, 2}>()
    back = Resize(half, , twice)
    y = Max(x, back)
"""


def outside(folder, card=CARD, body=IDENTITY, shape="N, 3, H, W", logits=None):
    """By default, a model whose logits are its normalised input."""
    header = '<ir_version: 9, opset_import: ["": 18]>'
    text = f"{header} net (float[{shape}] x) => (float[{logits or shape}] y) {{ {body} }}"
    onnx.save(onnx.parser.parse_model(text), folder / "net.onnx")
    if card:
        (folder / "net.yaml").write_text(card)
    return folder / "net.onnx"


def test_the_file_beside_gives_classes_and_normalisation(tmp_path):
    predictor, image = load_predictor(outside(tmp_path), "cpu"), scene(41, 57)[0]
    assert predictor.card.classes == ("no", "1", "010")
    expected = ((image / 255 - [0.5, 0.4, 0.3]) / [0.2, 0.3, 0.4]).argmax(2)
    assert (predictor.predict(image) == expected).mean() >= 0.999


def test_a_fixed_input_size_is_resized_to_and_said(tmp_path, capsys):
    labels = load_predictor(outside(tmp_path, shape="1, 3, 32, 48")).predict(scene(41, 57)[0])
    assert "48×32" in capsys.readouterr().err
    assert (labels == load_predictor(outside(tmp_path)).predict(scene(41, 57)[0])).mean() > 0.8


def test_a_network_that_needs_even_sides(tmp_path):
    image = scene(41, 57)[0]
    with pytest.raises(InputError, match="size_multiple"):
        load_predictor(outside(tmp_path, body=U_NET)).predict(image)
    labels = load_predictor(outside(tmp_path, CARD + "size_multiple: 2", U_NET)).predict(image)
    assert labels.shape == (41, 57)
    assert len(np.unique(labels)) == 3


@pytest.mark.parametrize(
    ("card", "shape", "message"),
    [
        (None, "N, 3, H, W", r"needs .*net\.yaml"),
        ("classes: [a, b, c]", "N, 3, H, W", "mean: Field required"),
        (CARD + "scael: 2", "N, 3, H, W", "Did you mean 'scale'"),
        (CARD + "format_version: 99", "N, 3, H, W", "version 99"),
        (CARD.replace("0.2", "0"), "N, 3, H, W", "positive"),
        (CARD.replace("no, ", ""), "N, 3, H, W", "3 logits a pixel.*2 classes"),
        (CARD, "N, 64, 64, 3", "64 bands"),
        (CARD, "N, 3", "one float32 input"),
    ],
)
def test_mistakes_are_named(tmp_path, card, shape, message):
    with pytest.raises(InputError, match=message):
        load_predictor(outside(tmp_path, card, shape=shape))


def test_an_edit_to_the_file_beside_makes_masks_stale(tmp_path):
    photo = save_image(tmp_path / "a.png", scene(20, 20)[0])
    for card, redone in ((CARD, 1), (CARD, 0), (CARD.replace("0.5", "0.6"), 1)):
        assert predict_files(outside(tmp_path, card), photo, tmp_path / "out").predicted == redone
