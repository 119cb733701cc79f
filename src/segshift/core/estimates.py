"""A model's score without target labels."""

from pydantic import BaseModel


class Estimate(BaseModel):
    """From 0 to 100, higher for a better model. It is not an mIoU."""

    score: float
    per_class: dict[str, float | None]
    stability: float
    """Agreement between its labels for target images and for perturbed copies."""
    source_miou: float | None
    """On source images held out from training."""
    source_iou: dict[str, float | None] = {}
    shares: dict[str, float]
    """The share of target pixels, from 0 to 1, that it gives each class."""
    lost_classes: list[str]
    """Classes of the source that it has next to stopped predicting."""
