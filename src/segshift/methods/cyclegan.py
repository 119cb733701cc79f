"""CycleGAN (Zhu et al., 2017) with BDL's perceptual loss (Li, Yuan and Vasconcelos, 2019).

It learns to translate, not to segment: its `student` is a fixed network that says whether a
translation still shows the same scene.
"""

import copy
from typing import Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from segshift.methods.base import Batch, Context, Helper, Method, MethodConfig, StepOutput
from segshift.models.generator import Generator
from segshift.models.segmenter import Segmenter
from segshift.ops.discriminator import Discriminator, Sample
from segshift.ops.losses import masked_mean

_LEAST_PULL = 0.001


class CycleGanConfig(MethodConfig):
    width: int = Field(default=16, ge=1, le=256)
    """Channels of the first layer of each generator and discriminator. BDL has 64."""
    blocks: int = Field(default=3, ge=0, le=32)
    """Residual blocks in a generator. BDL has 9."""
    lr: float = Field(default=2e-4, gt=0)
    """Peak learning rate of Adam."""
    cycle_weight: float = Field(default=10.0, ge=0)
    """Of the L1 distance between an image and its round trip, for values from −1 to 1."""
    identity_weight: float = Field(default=5.0, ge=0)
    """Likewise between an image and its translation into its own domain."""
    perceptual_weight: float = Field(default=0.1, ge=0)
    """Of the distance between the fixed network's logits for an image and its translation."""
    perceptual_cycle_weight: float = Field(default=10.0, ge=0)
    """Likewise for an image and its round trip."""


class CycleGan(Method):
    Config = CycleGanConfig
    config: CycleGanConfig

    def __init__(self, config: CycleGanConfig, student: Segmenter, context: Context) -> None:
        super().__init__(config, student.requires_grad_(False), context)
        bands = student.mean.shape[1]
        self.to_target, self.to_source = (
            Generator(bands, config.width, config.blocks) for _ in range(2)
        )
        self.translator = copy.deepcopy(self.to_target).requires_grad_(False)
        """A moving average of `to_target`, whose own tint swings about the right one."""
        self.target_judge, self.source_judge = (
            Discriminator(bands, "least-squares", config.width, depth=4) for _ in range(2)
        )

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.student.eval()
        return self

    def helpers(self) -> list[Helper]:
        parts = [self.to_target, self.to_source, self.target_judge, self.source_judge]
        return [Helper(nn.ModuleList(parts), self.config.lr, (0.5, 0.999))]

    def forward(self, batch: Batch, step: Tensor) -> StepOutput:
        with torch.no_grad():
            pull = (3 / (step + 3)).clamp(min=_LEAST_PULL)
            pairs = zip(self.translator.parameters(), self.to_target.parameters(), strict=True)
            for average, latest in pairs:
                average.lerp_(latest, pull)
        source = Sample(batch.source, batch.source_valid)
        target = Sample(batch.target, batch.target_valid)
        there = self._one_way(source, target, self.to_target, self.to_source, self.target_judge)
        back = self._one_way(target, source, self.to_source, self.to_target, self.source_judge)
        return StepOutput({name: there[name] + back[name] for name in there})

    def _one_way(
        self, own: Sample, other: Sample, there: Generator, back: Generator, judge: Discriminator
    ) -> dict[str, Tensor]:
        config, (images, valid) = self.config, own
        translated = there(images)
        cycled = back(translated)

        def distance(changed: Tensor) -> Tensor:
            return 2 * masked_mean((changed - images).abs().mean(1), valid)

        seen, *changed = map(self._perceive, (images, translated, cycled))
        cells = F.interpolate(valid[:, None].float(), seen.shape[-2:], mode="nearest-exact")[:, 0]
        once, twice = (masked_mean((c - seen).square().mean(1), cells) for c in changed)
        real, fake = Sample(2 * other.maps - 1, other.valid), Sample(2 * translated - 1, valid)
        return {
            "adversarial": judge.fooling_loss(fake),
            "cycle": config.cycle_weight * distance(cycled),
            "identity": config.identity_weight * distance(back(images)),
            "perceptual": config.perceptual_weight * once + config.perceptual_cycle_weight * twice,
            "discriminator": judge.telling_loss(real, fake),
        }

    def _perceive(self, images: Tensor) -> Tensor:
        """Logits, normalised over each image."""
        logits = self.student.coarse(images).logits.float()
        variance, mean = torch.var_mean(logits, (2, 3), correction=0, keepdim=True)
        return (logits - mean) * (variance + 1e-5).rsqrt()
