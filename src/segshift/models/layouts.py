"""How published weights differ from timm's: in their names, and in the input they expect."""

import re

import torch
from torch import Tensor

from segshift.models.checkpoints import State
from segshift.models.segmenter import IMAGENET_STD

CAFFE_MEAN = (122.67891434 / 255, 116.66876762 / 255, 104.00698793 / 255)
"""In red, green, blue order, on a scale of 0 to 1."""

_MOBILENET_BLOCKS = [
    f"blocks.{stage}.{block}"
    for stage, count in enumerate((1, 2, 3, 4, 3, 3, 1))
    for block in range(count)
]
_FIRST_BLOCK_LAYERS = ("conv_dw", "bn1", "conv_pw", "bn2")
_BLOCK_LAYERS = ("conv_pw", "bn1", "conv_dw", "bn2", "conv_pwl", "bn3")


def from_caffe_input(first_layer: Tensor) -> Tensor:
    """A first layer for centred BGR in 0..255, changed to give the same from normalised RGB."""
    return first_layer.flip(1) * (255 * torch.tensor(IMAGENET_STD).view(1, 3, 1, 1))


def from_numbered_mobilenet(state: State, prefix: str = "") -> State:
    """timm's names for a MobileNetV2 whose layers are numbered, as torchvision's and PLF's are."""
    blocks: list[tuple[str, str, tuple[str, ...]]] = [("features.0", "", ("conv_stem", "bn1"))]
    for number, block in enumerate(_MOBILENET_BLOCKS, 1):
        layers = _FIRST_BLOCK_LAYERS if number == 1 else _BLOCK_LAYERS
        blocks.append((f"features.{number}", f"{block}.", layers))
    names: dict[str, str] = {}
    for theirs, ours, our_layers in blocks:
        # The two number a block's layers differently, but in the same order.
        inside = re.compile(rf"({re.escape(prefix + theirs)}\.(?:conv\.)?[\d.]+)\.weight")
        their_layers = sorted(match[1] for name in state if (match := inside.fullmatch(name)))
        pairs = zip(their_layers, our_layers, strict=False)
        names |= {old: prefix + ours + new for old, new in pairs}
    parts = ((*name.rpartition("."), value) for name, value in state.items())
    return {names.get(layer, layer) + dot + tensor: value for layer, dot, tensor, value in parts}


def to_timm_layout(state: State) -> State:
    """A published backbone's weights, as timm would have them."""
    if "Scale.conv1.weight" in state:  # DeepLab's COCO weights, which came from Caffe
        state = {name.removeprefix("Scale."): value for name, value in state.items()}
        return state | {"conv1.weight": from_caffe_input(state["conv1.weight"])}
    if "features.0.0.weight" in state:
        return from_numbered_mobilenet(state)
    return state
