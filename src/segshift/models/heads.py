"""The heads that turn a trunk's maps into class scores."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from segshift.models.layers import conv_norm_relu, relu_conv

RATES = (6, 12, 18, 24)
WIDTH = 256


class SummedHead(nn.Module):
    """DeepLabv2's: dilated convolutions straight to the classes, added up."""

    def __init__(self, channels: int, num_classes: int, branches: int) -> None:
        super().__init__()
        convs = [
            nn.Conv2d(channels, num_classes, 3, padding=rate, dilation=rate)
            for rate in RATES[:branches]
        ]
        for conv in convs:
            nn.init.normal_(conv.weight, std=0.01)
        self.branches = nn.ModuleList(convs)

    def forward(self, features: Tensor) -> Tensor:
        first, *rest = (branch(features) for branch in self.branches)
        return sum(rest, first)


class PooledBatchNorm(nn.BatchNorm2d):
    """For 1×1 maps. One image has no variance, so it is given the running statistics."""

    def forward(self, pooled: Tensor) -> Tensor:
        if self.training and pooled.shape[0] == 1:
            statistics = self.running_mean, self.running_var
            return F.batch_norm(pooled, *statistics, self.weight, self.bias, eps=self.eps)
        return super().forward(pooled)


class DecoderHead(nn.Module):
    """DeepLabv3+'s: a pyramid on the last map, sharpened with an early one."""

    def __init__(self, early: int, last: int, num_classes: int, stride: int) -> None:
        super().__init__()
        rates = [rate * 16 // stride for rate in RATES[:3]]
        dilated = [conv_norm_relu(last, WIDTH, 3, dilation=rate) for rate in rates]
        self.branches = nn.ModuleList([conv_norm_relu(last, WIDTH, 1), *dilated])
        self.pooled = conv_norm_relu(last, WIDTH, 1, norm=PooledBatchNorm)
        self.merge = conv_norm_relu(5 * WIDTH, WIDTH, 1).append(nn.Dropout(0.5))
        self.detail = conv_norm_relu(early, 48, 1)
        self.refine = nn.Sequential(
            *conv_norm_relu(WIDTH + 48, WIDTH, 3),
            nn.Dropout(0.5),
            *conv_norm_relu(WIDTH, WIDTH, 3),
            nn.Dropout(0.1),
            nn.Conv2d(WIDTH, num_classes, 1),
        )

    def forward(self, early: Tensor, last: Tensor) -> Tensor:
        views = [branch(last) for branch in self.branches]
        whole = self.pooled(last.mean((2, 3), keepdim=True)).expand_as(views[0])
        context = self.merge(torch.cat([*views, whole], 1))
        context = F.interpolate(context, early.shape[-2:], mode="bilinear", align_corners=True)
        return self.refine(torch.cat([context, self.detail(early)], 1))


class GatedHead(nn.Module):
    """MRNet's: a pyramid with group norms, whose channels are gated by squeeze and excitation."""

    def __init__(self, channels: int, num_classes: int) -> None:
        super().__init__()
        norm = partial(nn.GroupNorm, 32)
        branch = partial(conv_norm_relu, channels, WIDTH, bias=True, norm=norm)
        self.branches = nn.ModuleList([branch(1), *(branch(3, dilation=rate) for rate in RATES)])
        joined = len(self.branches) * WIDTH
        self.gate = nn.Sequential(
            nn.Linear(joined, joined // 16),
            nn.ReLU(inplace=True),
            nn.Linear(joined // 16, joined),
            nn.Sigmoid(),
        )
        self.merge = nn.Sequential(relu_conv(joined, 512, 3, bias=True), norm(512))
        self.dropout = nn.Dropout2d(0.1)
        self.classify = nn.Conv2d(512, num_classes, 1, bias=False)
        nn.init.normal_(self.classify.weight, std=0.001)

    def forward(self, features: Tensor) -> Tensor:
        views = torch.cat([branch(features) for branch in self.branches], 1)
        gated = views * self.gate(views.mean((2, 3)))[:, :, None, None]
        return self.classify(self.dropout(self.merge(gated)))
