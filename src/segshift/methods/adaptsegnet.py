"""AdaptSegNet (Tsai et al., 2018): make the target's predictions look like the source's."""

from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from segshift.methods.base import (
    Batch,
    Context,
    Helper,
    Method,
    MethodConfig,
    StepOutput,
    both_heads,
)
from segshift.models.segmenter import Prediction, Segmenter
from segshift.ops.discriminator import Criterion, Discriminator, Sample


class AdaptSegNetConfig(MethodConfig):
    aux_weight: float = Field(default=0.1, ge=0)
    """Weight of the second head's loss on the source."""
    adversarial_weights: tuple[NonNegativeFloat, NonNegativeFloat] = (0.001, 0.0002)
    """Weights of fooling the discriminators of the first and the second head."""
    criterion: Criterion = "bce"
    """The discriminators' loss."""
    discriminator_width: int = Field(default=64, ge=1, le=256)
    """Channels of a discriminator's first layer."""
    discriminator_scales: int = Field(default=1, ge=1, le=4)
    """How many sizes of a prediction are judged, each half the last."""
    discriminator_lr: float = Field(default=1e-4, gt=0)
    """Peak learning rate of the discriminators' Adam."""


class AdaptSegNet(Method):
    Config = AdaptSegNetConfig
    config: AdaptSegNetConfig
    aux_head = True

    def __init__(self, config: AdaptSegNetConfig, student: Segmenter, context: Context) -> None:
        super().__init__(config, student, context)
        shape = {"width": config.discriminator_width, "scales": config.discriminator_scales}
        self.judges = [
            Discriminator(student.num_classes, config.criterion, **shape) for _ in range(2)
        ]
        self.discriminators = nn.ModuleList(self.judges)

    def helpers(self) -> list[Helper]:
        return [Helper(self.discriminators, self.config.discriminator_lr, (0.9, 0.99))]

    def evidence(self, logits: Tensor) -> Tensor:
        """What a discriminator is shown of a prediction."""
        return logits.softmax(1)

    def supervised(self, source: Prediction, batch: Batch) -> list[Tensor]:
        """Each head's loss on the source."""
        return [self.source_loss(logits, batch) for logits in both_heads(source)]

    def regularisers(self, target: Prediction, batch: Batch, step: Tensor) -> dict[str, Tensor]:
        return {}

    def forward(self, batch: Batch, step: Tensor) -> StepOutput:
        source, target = self.study(batch.source, batch.target)
        main, aux = self.supervised(source, batch)
        real = [Sample(self.evidence(z.detach()), batch.source_valid) for z in both_heads(source)]
        fake = [Sample(self.evidence(z), batch.target_valid) for z in both_heads(target)]
        fooling = list(map(Discriminator.fooling_loss, self.judges, fake))
        telling = list(map(Discriminator.telling_loss, self.judges, real, fake))
        weights = self.config.adversarial_weights
        losses = {
            "source": main + self.config.aux_weight * aux,
            "adversarial": weights[0] * fooling[0] + weights[1] * fooling[1],
            "discriminator": telling[0] + telling[1],
        }
        return StepOutput(losses | self.regularisers(target, batch, step))
