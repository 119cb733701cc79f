"""DACS (Tranheden et al., 2021): learn on source classes pasted into target images."""

import torch
from pydantic import Field
from torch import Tensor

from segshift.methods.base import Batch, StepOutput, TeacherConfig, TeacherMethod
from segshift.ops.losses import masked_mean, pixel_loss
from segshift.ops.masks import class_mix_mask
from segshift.ops.photometric import Appearance, vary_appearance
from segshift.ops.uncertainty import most_likely


class DacsConfig(TeacherConfig):
    threshold: float = Field(default=0.968, gt=0, lt=1)
    """Confidence that counts as sure."""
    appearance: Appearance = Appearance(hue=0.25, blur=0.5)
    """Changes to the mixed image."""


class Dacs(TeacherMethod):
    Config = DacsConfig
    config: DacsConfig

    def paste_mask(self, batch: Batch) -> Tensor:
        """Which source pixels go onto the target."""
        return class_mix_mask(batch.labels, self.student.num_classes)

    def forward(self, batch: Batch, step: Tensor) -> StepOutput:
        confidence, pseudo = most_likely(self.teach(batch.target), batch.target_valid)
        # One weight for all target pixels, so that rare, unsure classes still train.
        trust = masked_mean(confidence > self.config.threshold, batch.target_valid)
        paste = self.paste_mask(batch)
        images = torch.where(paste[:, None], batch.source, batch.target)
        labels = torch.where(paste, batch.labels, pseudo)
        weights = torch.where(paste, 1.0, trust)

        source, mixed = self.study(batch.source, vary_appearance(images, self.config.appearance))
        losses = {
            "source": self.source_loss(source.logits, batch),
            "mixed": pixel_loss(mixed.logits, labels, weights, self.class_weights),
        }
        return StepOutput(losses, {"trust": trust}, {"teacher_labels": pseudo, "mix_mask": paste})
