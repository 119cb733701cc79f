"""Supervised training on the source alone: the baseline of every comparison."""

from torch import Tensor

from segshift.methods.base import Batch, Method, MethodConfig, Need, StepOutput


class SourceOnly(Method):
    @classmethod
    def needs(cls, config: MethodConfig) -> set[Need]:
        return {"source"}

    def forward(self, batch: Batch, step: Tensor) -> StepOutput:
        return StepOutput({"source": self.source_loss(self.student(batch.source).logits, batch)})
