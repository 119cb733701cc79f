"""What a domain's pixels are like, as far as a network needs to know."""

from typing import Self

from pydantic import model_validator

from segshift.core.settings import Settings


class PixelFormat(Settings):
    """Stored values from `low` to `high` become 0 to 1, band by band; the rest are clipped."""

    dtype: str = "uint8"
    low: tuple[float, ...] = (0.0, 0.0, 0.0)
    high: tuple[float, ...] = (255.0, 255.0, 255.0)

    @property
    def bands(self) -> int:
        return len(self.low)

    @model_validator(mode="after")
    def _require_ranges(self) -> Self:
        if self.dtype not in ("uint8", "int8", "uint16", "int16", "int32", "float32"):
            raise ValueError(f"unsupported pixel type '{self.dtype}'")
        if not self.low or any(lo >= hi for lo, hi in zip(self.low, self.high, strict=True)):
            raise ValueError("every band needs a low value below its high one")
        return self
