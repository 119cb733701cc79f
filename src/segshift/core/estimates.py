"""What can be measured of models without target labels."""

from pydantic import BaseModel

NOTABLE_SHARE = 0.005
"""A class with a smaller share of the pixels can be missing from a sample by chance."""


class Estimate(BaseModel):
    """From 0 to 100, higher for a better model. It is not an mIoU."""

    score: float
    per_class: dict[str, float | None]
    stability: float
    """Agreement between its labels for target images and for their smaller mirror images."""
    balance: float | None = None
    """From 0 to 1: how well its classes' shares of the target overlap with the source's."""
    source_miou: float | None
    """On source images held out from training."""
    source_iou: dict[str, float | None] = {}
    shares: dict[str, float]
    """The share of target pixels, from 0 to 1, that it gives each class."""
    lost_classes: list[str]
    """Classes of the source that it has next to stopped predicting."""


class Gap(BaseModel):
    """One figure, from 0 to 100, for the two models that a run can ship."""

    student: float
    baseline: float

    @property
    def lead(self) -> float:
        return self.student - self.baseline


class Comparison(BaseModel):
    """The figures behind a verdict. Those that need a teacher or held-out images may be None."""

    images: int
    """How many target images they are taken from."""
    unseen: bool
    """Whether those were held out from all training."""
    score: Gap
    agreement: Gap | None = None
    """The mIoU on those images, if the best teacher's labels are taken as true."""
    source_agreement: Gap | None = None
    """The same on held-out source images."""
    source_miou: Gap | None = None
    """The true mIoU on those source images."""
    likeness: float | None = None
    """How like the source's the target's images are to the teacher: 1 for no shift."""

    @property
    def gain(self) -> float | None:
        """The student's lead in agreement, less what agreement overstates on the source.

        Without a shift that estimates the true gain. With one it tends to be too high.
        """
        if self.agreement and self.source_agreement and self.source_miou:
            return self.agreement.lead - (self.source_agreement.lead - self.source_miou.lead)
        return self.agreement.lead if self.agreement else None
