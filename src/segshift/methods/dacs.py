"""DACS (Tranheden et al., 2021): learn on source classes pasted into target images."""

from typing import NamedTuple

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


class Exercise(NamedTuple):
    """Images for the student, with the labels to learn, their weights, and maps for the report."""

    images: Tensor
    labels: Tensor
    weights: Tensor
    maps: dict[str, Tensor]


class Dacs(TeacherMethod):
    Config = DacsConfig
    config: DacsConfig

    def paste_mask(self, batch: Batch) -> Tensor:
        """Which source pixels go onto the target."""
        return class_mix_mask(batch.labels, self.student.num_classes)

    def disguise(self, images: Tensor) -> Tensor:
        return vary_appearance(images, self.config.appearance)

    def exercises(self, batch: Batch, pseudo: Tensor, trust: Tensor) -> dict[str, Exercise]:
        """What the student learns beside the source, by the name of its loss."""
        paste = self.paste_mask(batch)
        images = self.disguise(torch.where(paste[:, None], batch.source, batch.target))
        labels, weights = torch.where(paste, batch.labels, pseudo), torch.where(paste, 1.0, trust)
        return {"mixed": Exercise(images, labels, weights, {"mix_mask": paste})}

    def forward(self, batch: Batch, step: Tensor) -> StepOutput:
        confidence, pseudo = most_likely(self.teach(batch.target), batch.target_valid)
        # One weight for all target pixels, so that rare, unsure classes still train.
        trust = masked_mean(confidence > self.config.threshold, batch.target_valid)
        exercises = self.exercises(batch, pseudo, trust)

        source, *answers = self.study(batch.source, *(e.images for e in exercises.values()))
        losses = {"source": self.source_loss(source.logits, batch)}
        maps = {"teacher_labels": pseudo}
        for (name, asked), answer in zip(exercises.items(), answers, strict=True):
            losses[name] = pixel_loss(
                answer.logits, asked.labels, asked.weights, self.class_weights
            )
            maps |= asked.maps
        return StepOutput(losses, {"trust": trust}, maps)
