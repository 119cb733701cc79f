import random

import pytest
import safetensors.torch
import torch
from torch import nn

from segshift.core.errors import InputError
from segshift.core.pixels import PixelFormat
from segshift.models.card import MODEL_FORMAT, Model, ModelCard, NetworkSettings
from segshift.models.storage import load_model, save_model
from segshift.models.zoo import build_network

SETTINGS = NetworkSettings(name="deeplabv2-resnet101", backbone="test_resnet")
CARD = ModelCard(network=SETTINGS, classes=("sky", "дорога"), source_values=(0, "#ff0000"))


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    return build_network(SETTINGS, 2, weights="none")


@pytest.fixture
def file(network, tmp_path):
    save_model(Model(network, CARD), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_saving_a_loaded_model_gives_the_same_bytes(file, tmp_path):
    model = load_model(file)
    model.network.to(memory_format=torch.channels_last)
    save_model(model, tmp_path / "again.safetensors")
    assert (tmp_path / "again.safetensors").read_bytes() == file.read_bytes()


def test_loading_draws_no_random_numbers(file):
    before = torch.get_rng_state()
    load_model(file)
    assert torch.equal(torch.get_rng_state(), before)


def corrupt(content, rng):
    header_end = 8 + int.from_bytes(content[:8], "little")
    card_start = content.index(b'"segshift"')
    regions = (0, 8), (8, header_end), (card_start, card_start + 500), (header_end, len(content))
    at = rng.randrange(*rng.choice(regions))
    flipped = bytes([content[at] ^ 1 << rng.randrange(8)])
    endings = (
        flipped + content[at + 1 :],
        flipped + rng.randbytes(15) + content[at + 16 :],
        flipped + content[at:],
        content[at + 1 :],
        b"",
    )
    return content[:at] + rng.choices(endings, weights=(6, 1, 1, 1, 1))[0]


def test_every_corruption_is_noticed(file):
    content, rng = file.read_bytes(), random.Random(0)
    for _ in range(300):
        file.write_bytes(corrupt(content, rng))
        with pytest.raises(InputError, match=r"model\.safetensors"):
            load_model(file)


def test_one_wrong_bit_in_a_weight_is_noticed(file):
    content = bytearray(file.read_bytes())
    content[-4] ^= 1
    file.write_bytes(content)
    with pytest.raises(InputError, match="checksum"):
        load_model(file)


def swap(**changes):
    return {"network": SETTINGS.model_copy(update=changes)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": MODEL_FORMAT + 1}, f"format version {MODEL_FORMAT + 1}.*Upgrade"),
        (swap(backbone="hf-hub:timm/resnet18.a1_in1k"), "timm has no backbone"),
        (swap(backbone="local-dir:."), "timm has no backbone"),
        (swap(backbone="resnet18.a1_in1k:x"), "timm has no backbone"),
        (swap(backbone="convnext_xxlarge"), "no tensor for"),
        (swap(name="package.module.Network"), "Unknown model"),
        (swap(branches=10**9), "branches"),
        (swap(branches=2), "spare tensor"),
        ({"classes": ("a", "b", "c"), "source_values": None}, "has shape"),
        ({"classes": ("a", "a")}, "same name"),
        ({"source_values": (1,)}, "one value for each class"),
        ({"tile": 10**9}, "tile"),
        ({"scale": 1e9}, "scale"),
        ({"pixels": PixelFormat(low=(0,) * 513, high=(1,) * 513)}, "513 bands"),
    ],
)
def test_a_card_that_asks_for_too_much_is_refused(changes, message, network, file):
    save_model(Model(network, CARD.model_copy(update=changes)), file)
    with pytest.raises(InputError, match=rf"model\.safetensors.*{message}"):
        load_model(file)


def test_other_files_are_told_from_models(tmp_path):
    with pytest.raises(InputError, match="There is no model"):
        load_model(tmp_path)
    state = nn.Linear(1, 1).state_dict()
    for name, save in (("a.safetensors", safetensors.torch.save_file), ("a.pth", torch.save)):
        save(state, tmp_path / name)
        with pytest.raises(InputError, match=r"not a segshift model.*segshift import"):
            load_model(tmp_path / name)


def test_an_onnx_file_is_not_called_damaged(tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"a graph")
    with pytest.raises(InputError, match="is an ONNX file, which can only predict"):
        load_model(tmp_path / "model.onnx")
