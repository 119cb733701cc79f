"""MRNet (Zheng and Yang, 2020): AdaptSegNet, with its two heads made to agree on the target."""

from pydantic import Field
from torch import Tensor

from segshift.methods.adaptsegnet import AdaptSegNet, AdaptSegNetConfig
from segshift.methods.base import Batch, Context, both_heads
from segshift.models.segmenter import Prediction, Segmenter
from segshift.ops.balancing import BalancedLoss, Balancing
from segshift.ops.discriminator import Criterion
from segshift.ops.losses import kl_divergence, masked_mean


class MrNetConfig(AdaptSegNetConfig):
    aux_weight: float = Field(default=0.5, ge=0)
    """Weight of the second head, in the source loss and in the heads' joint prediction."""
    criterion: Criterion = "least-squares"
    discriminator_width: int = Field(default=32, ge=1, le=256)
    discriminator_scales: int = Field(default=3, ge=1, le=4)
    balancing: Balancing = Balancing(boost=7, small_share=1 / 128, hard_share=0.2)
    """Of the source loss."""
    memory_weight: float = Field(default=0.1, ge=0)
    """Weight of each head's divergence from the joint prediction."""
    memory_from: float = Field(default=0.6, ge=0, le=1)
    """The share of the steps after which that loss is added."""


class MrNet(AdaptSegNet):
    Config = MrNetConfig
    config: MrNetConfig

    def __init__(self, config: MrNetConfig, student: Segmenter, context: Context) -> None:
        super().__init__(config, student, context)
        self.balanced = BalancedLoss(config.balancing, context.class_weights)

    def supervised(self, source: Prediction, batch: Batch) -> list[Tensor]:
        weights = self.balanced.weigh(batch.labels)
        return [self.balanced(logits, batch.labels, weights) for logits in both_heads(source)]

    def regularisers(self, target: Prediction, batch: Batch, step: Tensor) -> dict[str, Tensor]:
        config, (main, aux) = self.config, both_heads(target)
        joint = (main + config.aux_weight * aux).detach()
        gaps = kl_divergence(joint, main) + kl_divergence(joint, aux)
        weight = config.memory_weight * (step / self.steps_on_device >= config.memory_from)
        return {"memory": weight * masked_mean(gaps, batch.target_valid)}
