"""Telling a checkpoint's network from the names of its tensors, and giving them our names."""

from enum import Enum, auto

from segshift.models.card import NetworkSettings
from segshift.models.checkpoints import State
from segshift.models.layouts import from_numbered_mobilenet


class Layout(Enum):
    ONE_HEAD = auto()
    TWO_HEADS = auto()
    SECOND_HEAD_ONLY = auto()
    GATED_HEADS = auto()
    VGG = auto()
    PLF_V2 = auto()
    PLF_V3PLUS = auto()


# The first layout whose tensors are all present is the checkpoint's.
_MARKS = {
    Layout.TWO_HEADS: {"layer5.conv2d_list.0.weight", "layer6.conv2d_list.0.weight"},
    Layout.ONE_HEAD: {"layer5.conv2d_list.0.weight"},
    Layout.SECOND_HEAD_ONLY: {"layer6.conv2d_list.0.weight"},
    Layout.GATED_HEADS: {"layer6.conv2d_list.0.0.weight"},
    Layout.VGG: {"classifier.conv2d_list.0.weight"},
    Layout.PLF_V2: {"head.conv2d_list.0.weight"},
    Layout.PLF_V3PLUS: {"aspp.aspp1.atrous_conv.weight"},
}


def _gated(theirs: str, ours: str) -> dict[str, str]:
    parts = {
        "conv2d_list": "branches",
        "bottleneck.0.se": "gate",
        "bottleneck.1": "merge.0",
        "bottleneck.2": "merge.1",
        "head.1": "classify",
    }
    return {f"{theirs}.{old}.": f"{ours}.{new}." for old, new in parts.items()}


_MAIN, _AUX, _TRUNK = "head.branches.", "aux_head.branches.", {"": "backbone."}
# Their prefix to ours. The first that matches a name is used.
_PREFIXES = {
    Layout.ONE_HEAD: {"layer5.conv2d_list.": _MAIN} | _TRUNK,
    Layout.TWO_HEADS: {"layer6.conv2d_list.": _MAIN, "layer5.conv2d_list.": _AUX} | _TRUNK,
    Layout.SECOND_HEAD_ONLY: {"layer6.conv2d_list.": _MAIN} | _TRUNK,
    Layout.GATED_HEADS: _gated("layer6", "head") | _gated("layer5", "aux_head") | _TRUNK,
    Layout.VGG: {
        "classifier.conv2d_list.": _MAIN,
        "features.29.": "backbone.dense.0.",
        "features.31.": "backbone.dense.2.",
        **_TRUNK,
    },
    Layout.PLF_V2: {"head.conv2d_list.": _MAIN},
    Layout.PLF_V3PLUS: {
        **{f"aspp.aspp{n + 1}.atrous_conv.": f"{_MAIN}{n}.0." for n in range(4)},
        **{f"aspp.aspp{n + 1}.bn.": f"{_MAIN}{n}.1." for n in range(4)},
        "aspp.global_avg_pool.1.": "head.pooled.0.",
        "aspp.global_avg_pool.2.": "head.pooled.1.",
        "aspp.conv1.": "head.merge.0.",
        "aspp.bn1.": "head.merge.1.",
        "decoder.conv1.": "head.detail.0.",
        "decoder.bn1.": "head.detail.1.",
        "decoder.last_conv.": "head.refine.",
    },
}
# PLF's MobileNetV2 stores every tensor a second time under one of these.
_COPIES = ("backbone.low_level_features.", "backbone.high_level_features.")


def find_layout(state: State) -> Layout | None:
    return next((layout for layout, marks in _MARKS.items() if marks <= state.keys()), None)


def describe_network(state: State, layout: Layout, branches: int) -> NetworkSettings:
    mobilenet = "backbone.features.0.0.weight" in state
    drn = "backbone.layer0.0.weight" in state
    plf_trunk = "mobilenetv2" if mobilenet else "drn54" if drn else None
    names = {
        Layout.GATED_HEADS: "mrnet-resnet101",
        Layout.VGG: "deeplabv2-vgg16",
        Layout.PLF_V2: f"deeplabv2-{plf_trunk or 'resnet101s16'}",
        Layout.PLF_V3PLUS: f"deeplabv3plus-{plf_trunk or 'resnet101'}",
    }
    return NetworkSettings(
        name=names.get(layout, "deeplabv2-resnet101"),
        aux_head=layout in (Layout.TWO_HEADS, Layout.GATED_HEADS),
        branches=4 if layout is Layout.PLF_V3PLUS else branches,  # its head has no such fault
        pad_before_expansion=mobilenet,
    )


def rename(state: State, layout: Layout, network: NetworkSettings) -> State:
    """The tensors that the authors' network uses, under our names."""
    if network.name.endswith("mobilenetv2"):
        state = from_numbered_mobilenet(state, prefix="backbone.")
    unused = [f"{head}{n}." for head in (_MAIN, _AUX) for n in range(network.branches, 4)]
    renamed = {_swap_prefix(name, _PREFIXES[layout]): value for name, value in state.items()}
    return {k: value for k, value in renamed.items() if not k.startswith((*unused, *_COPIES))}


def _swap_prefix(name: str, prefixes: dict[str, str]) -> str:
    matches = (new + name[len(old) :] for old, new in prefixes.items() if name.startswith(old))
    return next(matches, name)
