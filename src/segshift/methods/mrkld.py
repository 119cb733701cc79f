"""MRKLD (Zou et al., 2019): CBST, with a pull towards the uniform that curbs overconfidence."""

from pydantic import Field
from torch import Tensor

from segshift.core.limits import IGNORE
from segshift.methods.base import Batch
from segshift.methods.cbst import Cbst, CbstConfig
from segshift.models.segmenter import Prediction
from segshift.ops.losses import masked_mean


class MrkldConfig(CbstConfig):
    smoothing: float = Field(default=0.01, ge=0)
    """Weight of the pull towards the uniform distribution.

    The paper says 0.1, which its code applies twice.
    """


class Mrkld(Cbst):
    Config = MrkldConfig
    config: MrkldConfig

    def target_losses(self, target: Prediction, labels: Tensor, batch: Batch) -> dict[str, Tensor]:
        sharpness = masked_mean(-target.logits.log_softmax(1).mean(1), labels != IGNORE)
        losses = super().target_losses(target, labels, batch)
        return losses | {"smoothing": self.config.smoothing * sharpness}
