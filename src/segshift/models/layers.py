"""Small layers that the DeepLab networks share."""

from collections.abc import Callable

from torch import nn


def relu_conv(
    before: int, after: int, kernel: int, *, stride: int = 1, dilation: int = 1, bias: bool = False
) -> nn.Conv2d:
    """A convolution that keeps the size at stride 1, initialised for a ReLU to follow."""
    conv = nn.Conv2d(before, after, kernel, stride, kernel // 2 * dilation, dilation, bias=bias)
    nn.init.kaiming_normal_(conv.weight)
    return conv


def conv_norm_relu(
    before: int,
    after: int,
    kernel: int,
    *,
    stride: int = 1,
    dilation: int = 1,
    bias: bool = False,
    norm: Callable[[int], nn.Module] = nn.BatchNorm2d,
) -> nn.Sequential:
    conv = relu_conv(before, after, kernel, stride=stride, dilation=dilation, bias=bias)
    return nn.Sequential(conv, norm(after), nn.ReLU(inplace=True))
