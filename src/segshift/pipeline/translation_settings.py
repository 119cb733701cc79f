"""How the source's images are made to look like the target's."""

from typing import Literal, Self

from pydantic import Field, model_validator

from segshift.core.settings import Settings
from segshift.methods.cyclegan import CycleGanConfig
from segshift.training.settings import Size


class TranslationSettings(Settings):
    """Every stage but the baseline learns from the translated images."""

    method: Literal["none", "fda", "cyclegan", "folder"] = "none"
    """Setting `folder` chooses that method too."""
    folder: str | None = None
    """Ready-translated images, named as the source's are, at any size."""
    beta: float = Field(default=0.01, gt=0, le=0.5)
    """FDA's β: the highest frequency taken from the target, in cycles a pixel."""
    steps: int | None = Field(default=None, ge=1)
    """CycleGAN's steps. Left out, they come from the student's or from the budget."""
    relative_steps: float = Field(default=1.0, gt=0)
    """CycleGAN's steps as a multiple of the student's."""
    batch: int = Field(default=2, ge=1, le=4096)
    """CycleGAN's crops a step from each domain."""
    crop: Size | None = None
    """Their width and height. Left out, the student's, up to 128."""
    perceptual: str | None = None
    """The model for BDL's loss. Left out, one is trained as the baseline is, for CycleGAN's
    number of steps."""
    cyclegan: CycleGanConfig = CycleGanConfig()

    @model_validator(mode="after")
    def _require_a_folder(self) -> Self:
        if self.method == "folder" and not self.folder:
            raise ValueError("name the translated images with translation.folder")
        return self
