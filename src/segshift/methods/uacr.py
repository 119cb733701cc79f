"""UACR (Zhou et al., 2022): a mean teacher that is trusted only where it is certain."""

import math
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from segshift.methods.base import Batch, StepOutput, TeacherConfig, TeacherMethod
from segshift.ops.losses import masked_mean
from segshift.ops.masks import class_drop_mask
from segshift.ops.photometric import Appearance, clipped_noise, vary_appearance
from segshift.ops.uncertainty import Reading, entropy, entropy_threshold, gaussian_ramp, most_likely

_WEIGHT_RAMP = -5.0


class UacrConfig(TeacherConfig):
    weight: float = Field(default=0.1, ge=0)
    """λ₀, the consistency loss's weight at the end of its ramp."""
    distance: Literal["mse", "ce"] = "mse"
    """Squared distance between the two softmax maps, or cross-entropy to the teacher's."""
    uncertainty_mask: bool = True
    """Leave out pixels whose entropy is above the threshold."""
    passes: int = Field(default=8, ge=1, le=64)
    """N, the noisy passes that the entropy is estimated from."""
    alpha: float = Field(default=0.75, ge=0, le=1)
    """α, where the threshold starts."""
    beta: float = Field(default=-5.0, le=0)
    """β, how late the threshold rises."""
    reading: Reading = "image-max"
    """Which reading of Eq. 4 sets the threshold."""
    class_out: bool = True
    """Blank some of the teacher's classes from the student's image, and leave them out."""
    kept_classes: tuple[float, float] = (0.5, 0.9)
    """The range of the share of classes that ClassDrop keeps."""
    noise: float = Field(default=0.1, ge=0)
    """Deviation of the noise on the teacher's normalised input."""
    appearance: Appearance = Appearance()
    """Changes to the student's view of the target."""


class Uacr(TeacherMethod):
    Config = UacrConfig
    config: UacrConfig

    @torch.no_grad()
    def _noisy_scores(self, images: Tensor) -> tuple[Tensor, ...]:
        """At the network's stride, from one batch: a pass to learn from, then N for the entropy."""
        copies = 1 + self.config.passes * self.config.uncertainty_mask
        noisy = clipped_noise(images.repeat(copies, 1, 1, 1), self.config.noise, self.student.std)
        return self.teacher.coarse(noisy).logits.chunk(copies)

    def _probabilities(self, scores: Tensor, batch: Batch) -> Tensor:
        return self.teacher.enlarge(scores, batch.target.shape[-2:]).softmax(1)

    def forward(self, batch: Batch, step: Tensor) -> StepOutput:
        config, classes = self.config, self.student.num_classes
        progress = step / self.steps_on_device
        wanted, *others = self._noisy_scores(batch.target)
        teacher = self._probabilities(wanted, batch)
        _, labels = most_likely(teacher, batch.target_valid)
        trusted, maps = batch.target_valid, {"teacher_labels": labels}
        images = vary_appearance(batch.target, config.appearance)

        if config.uncertainty_mask:
            # One pass at a time: at full size, all of them would outweigh the network's own maps.
            total = self._probabilities(others[0], batch)
            for scores in others[1:]:
                total += self._probabilities(scores, batch)
            entropies = entropy(total / len(others)) * batch.target_valid
            ramp = gaussian_ramp(progress, config.beta)
            threshold = entropy_threshold(entropies, ramp, config.alpha, classes, config.reading)
            maps["entropy"] = entropies / math.log(max(classes, 2))
            maps["uncertainty_mask"] = entropies < threshold
            trusted = trusted & maps["uncertainty_mask"]
        if config.class_out:
            maps["classdrop_mask"] = shown = class_drop_mask(labels, classes, config.kept_classes)
            images = torch.where(shown[:, None], images, self.student.mean)
            trusted = trusted & shown

        source, target = self.study(batch.source, images)
        if config.distance == "mse":
            distance = (target.logits.softmax(1) - teacher).square().sum(1)
        else:
            distance = -(teacher * target.logits.log_softmax(1)).sum(1)
        weight = config.weight * gaussian_ramp(progress, _WEIGHT_RAMP)
        losses = {
            "source": self.source_loss(source.logits, batch),
            "consistency": weight * masked_mean(distance, trusted),
        }
        return StepOutput(losses, {"kept": masked_mean(trusted, batch.target_valid)}, maps)
