"""MIC (Hoyer et al., 2023): DACS, also labelling a whole target image from a few patches of it."""

import torch
from pydantic import Field
from torch import Tensor

from segshift.methods.base import Batch
from segshift.methods.dacs import Dacs, DacsConfig, Exercise
from segshift.ops.regions import patch_mask


class MicConfig(DacsConfig):
    patches: int = Field(default=16, ge=2, le=256)
    """Patches along a crop's shorter side. The paper's are 64 pixels of 1024."""
    hidden: float = Field(default=0.7, ge=0, lt=1)
    """The chance that a patch is blanked."""


class Mic(Dacs):
    Config = MicConfig
    config: MicConfig

    def exercises(self, batch: Batch, pseudo: Tensor, trust: Tensor) -> dict[str, Exercise]:
        visible = ~patch_mask(batch.target, self.config.patches, self.config.hidden)
        images = torch.where(visible[:, None], self.disguise(batch.target), self.student.mean)
        masked = Exercise(images, pseudo, trust, {"visible_mask": visible})
        return super().exercises(batch, pseudo, trust) | {"masked": masked}
