"""The papers' trunks: timm's networks, with their strides traded for dilation."""

from typing import Any, NamedTuple

from torch import Tensor, nn

from segshift.core.errors import InputError
from segshift.models.card import NetworkSettings
from segshift.models.layers import relu_conv
from segshift.models.pretrained import Weights, load_backbone_file, timm_backbone

RESNET101 = "resnet101.tv_in1k"
MOBILENETV2 = "mobilenetv2_100.ra_in1k"
VGG16 = "vgg16.tv_in1k"


class Trunk(NamedTuple):
    module: nn.Module
    """Gives a list of maps, from fine to coarse."""
    channels: tuple[int, ...]
    stride: int
    early: int = 0
    """Which of the maps is at stride 4."""


def timm_trunk(name: str, stride: int, bands: int, weights: Weights) -> Trunk:
    """Any backbone that timm can dilate."""
    net = timm_backbone(name, bands, weights, features_only=True, output_stride=stride)
    if net.feature_info.reduction()[-2:] != [stride, stride]:
        raise InputError(
            f"The backbone {name} cannot be dilated to stride {stride}, as this model needs. "
            "Choose one that can, such as resnet50, or the model 'small'."
        )
    return _describe(net)


def caffe_resnet101(settings: NetworkSettings, bands: int, weights: Weights) -> Trunk:
    """The first DeepLab's. It has the tensors of `resnet101`, and computes something else."""
    net = timm_backbone(RESNET101, bands, weights, features_only=True, output_stride=8)
    net.maxpool.ceil_mode = True
    halving = net.layer2[0]
    halving.conv1.stride, halving.conv2.stride = (2, 2), (1, 1)
    _dilate(net.layer3[0].conv2, 2)
    _dilate(net.layer4[0].conv2, 4)
    return _describe(net)


def resnet101(settings: NetworkSettings, bands: int, weights: Weights) -> Trunk:
    net = timm_backbone(RESNET101, bands, weights, features_only=True, output_stride=16)
    for block, rate in zip(net.layer4, (2, 4, 8), strict=True):
        _dilate(block.conv2, rate)
    return _describe(net)


def mobilenetv2(settings: NetworkSettings, bands: int, weights: Weights) -> Trunk:
    net = timm_backbone(MOBILENETV2, bands, weights, features_only=True, output_stride=16)
    for block in net.blocks[5]:
        _dilate(block.conv_dw, 1)
    if settings.pad_before_expansion:
        # The first stage has no expansion.
        for block in (block for stage in net.blocks[1:] for block in stage):
            block.conv_pw.padding, block.conv_dw.padding = block.conv_dw.padding, (0, 0)
    return _describe(net)


def drn54(settings: NetworkSettings, bands: int, weights: Weights) -> Trunk:
    from segshift.models.drn import Drn54  # imports timm, which is slow

    if weights == "pretrained":
        raise InputError(
            f"The pretrained weights of {settings.name} cannot be fetched by name. Download "
            "drn_d_54 from https://github.com/fyu/drn and give it with --weights FILE, or start "
            "from random weights with --weights none."
        )
    net = Drn54(bands)
    if weights != "none":
        load_backbone_file(net, "DRN-D-54", weights)
    return Trunk(net, net.channels, stride=8)


class DilatedVgg16(nn.Module):
    """Without the last two pools, and with two dilated convolutions for the dense layers."""

    _FOURTH_POOL, _FIFTH_POOL = 23, 30

    def __init__(self, layers: list[Any]) -> None:
        super().__init__()
        fifth_stage = layers[self._FOURTH_POOL + 1 : self._FIFTH_POOL]
        for conv in fifth_stage[::2]:
            _dilate(conv, 2)
        self.features = nn.Sequential(*layers[: self._FOURTH_POOL], *fifth_stage)
        self.dense = nn.Sequential(
            relu_conv(512, 1024, 3, dilation=4, bias=True),
            nn.ReLU(inplace=True),
            relu_conv(1024, 1024, 3, dilation=4, bias=True),
            nn.ReLU(inplace=True),
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        features = self.features(images)
        return [features, self.dense(features)]


def vgg16(settings: NetworkSettings, bands: int, weights: Weights) -> Trunk:
    net = timm_backbone(VGG16, bands, weights, features_only=True)
    return Trunk(DilatedVgg16(list(net.children())), (512, 1024), stride=8)


def _dilate(conv: Any, rate: int) -> None:
    conv.dilation = conv.padding = (rate, rate)


def _describe(net: Any) -> Trunk:
    strides = net.feature_info.reduction()
    early = max(sum(stride <= 4 for stride in strides) - 1, 0)
    return Trunk(net, tuple(net.feature_info.channels()), strides[-1], early)
