"""A patch discriminator, and the two losses of playing against it in one backward pass."""

from itertools import pairwise
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from segshift.ops.losses import masked_mean

Criterion = Literal["bce", "least-squares"]


class Sample(NamedTuple):
    maps: Tensor
    """N×channels×H×W."""
    valid: Tensor
    """N×H×W."""


class Discriminator(nn.Module):
    """`depth` 4×4 convolutions of stride 2, at each of `scales` successive halvings."""

    def __init__(
        self, channels: int, criterion: Criterion, width: int = 64, depth: int = 5, scales: int = 1
    ) -> None:
        super().__init__()
        self.criterion, self.stride = criterion, 2**depth
        widths = [channels, *(width * 2**level for level in range(depth - 1)), 1]
        self.judges = nn.ModuleList(_judge(widths) for _ in range(scales))

    def forward(self, sample: Sample, real: bool) -> Tensor:
        """The loss of calling `sample` real, or fake."""
        valid = sample.valid[:, None].to(sample.maps.dtype)
        maps = sample.maps * valid
        losses = []
        for scale, judge in enumerate(self.judges):
            if scale:
                maps, valid = (F.avg_pool2d(t, 2, ceil_mode=True) for t in (maps, valid))
            # Padding to whole cells lets every pixel be judged, however small the crop.
            padding = 0, -maps.shape[3] % self.stride, 0, -maps.shape[2] % self.stride
            verdicts = judge(F.pad(maps, padding)).float()
            wanted = torch.full_like(verdicts, real)
            if self.criterion == "bce":
                errors = F.binary_cross_entropy_with_logits(verdicts, wanted, reduction="none")
            else:
                errors = (verdicts - wanted).square()
            pixels = F.avg_pool2d(F.pad(valid.float(), padding), self.stride, divisor_override=1)
            losses.append(masked_mean(errors, pixels))
        return torch.stack(losses).sum()

    def fooling_loss(self, fake: Sample) -> Tensor:
        """Trains whatever made `fake`, and not the discriminator."""
        fixed = {name: parameter.detach() for name, parameter in self.named_parameters()}
        return torch.func.functional_call(self, fixed, (fake, True))

    def telling_loss(self, real: Sample, fake: Sample) -> Tensor:
        """Trains the discriminator alone."""
        real, fake = (Sample(maps.detach(), valid) for maps, valid in (real, fake))
        return (self(real, True) + self(fake, False)) / 2


def _judge(widths: list[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers[:-1])
