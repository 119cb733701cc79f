"""CowMix (French, Oliver and Salimans, 2020): CutMix with smooth blotches for the rectangle."""

from torch import Tensor

from segshift.methods.base import Batch
from segshift.methods.cutmix import CutMix
from segshift.ops.regions import cow_mask


class CowMix(CutMix):
    def paste_mask(self, batch: Batch) -> Tensor:
        return cow_mask(batch.source, self.config.area) & batch.source_valid
