"""CutMix (French et al., 2020): DACS, pasting a rectangle of the source."""

from pydantic import Field
from torch import Tensor

from segshift.methods.base import Batch
from segshift.methods.dacs import Dacs, DacsConfig
from segshift.ops.regions import box_mask


class CutMixConfig(DacsConfig):
    area: float = Field(default=0.5, gt=0, lt=1)
    """The share of the mixed image that comes from the source."""


class CutMix(Dacs):
    Config = CutMixConfig
    config: CutMixConfig

    def paste_mask(self, batch: Batch) -> Tensor:
        return box_mask(batch.source, self.config.area) & batch.source_valid
