"""Writing masks and byte maps beside one another, in a mirror of the input tree."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from segshift.core.classes import (
    CLASSES_FILE,
    ClassTable,
    channels,
    name_key,
    parse_value,
    write_table,
)
from segshift.core.errors import InputError, look_up
from segshift.core.files import writing
from segshift.core.limits import IGNORE
from segshift.core.palette import colour_table
from segshift.data import geo
from segshift.data.decoding import LARGE_PIXELS, decode, read_pages
from segshift.data.presets import LABEL_IDS
from segshift.data.rasters import ImageFile, Window

Write = Callable[[Window | None, np.ndarray], None]


@dataclass(frozen=True)
class MaskEncoding:
    """How class indices are stored."""

    table: ClassTable
    """One value for each class, and one for no class."""
    has_palette: bool = False

    def stored_values(self) -> np.ndarray:
        """256×bands, to index with labels."""
        values = [values[0] for values in self.table.values.values()]
        values += [self.table.ignore[0]] * (256 - len(values))
        if self.table.in_colour:
            return np.array([channels(value) for value in values], np.uint8)
        return np.array(values, np.uint8 if max(values) < 256 else np.uint16)[:, None]


def mask_encoding(
    name: str,
    classes: Sequence[str],
    source_values: Sequence[int | str] | None = None,
    source_ignore: int | str | None = None,
) -> MaskEncoding:
    """Class indices with a palette, the source masks' own values, or Cityscapes label ids."""
    tables = {
        "index": lambda: ClassTable({c: (i,) for i, c in enumerate(classes)}, (IGNORE,)),
        "source": lambda: _source_table(classes, source_values, source_ignore),
        "cityscapes": lambda: _cityscapes_table(classes),
    }
    return MaskEncoding(look_up("encoding", name, tables)(), has_palette=name == "index")


def _source_table(
    classes: Sequence[str], spelt: Sequence[int | str] | None, spelt_ignore: int | str | None
) -> ClassTable:
    in_colour = any(isinstance(value, str) for value in spelt or ())
    values = [parse_value(value) for value in spelt or ()]
    if len(set(values)) != len(classes) or not (
        in_colour or 0 <= min(values) <= max(values) < 65536
    ):
        raise InputError(
            "This model records no source values that a mask could hold, one for each class. "
            "Use --encoding index."
        )
    wishes = [] if spelt_ignore is None else [parse_value(spelt_ignore)]
    wishes = [value for value in wishes if in_colour or 0 <= value < 65536]
    ignore = next(value for value in (*wishes, *range(255, -1, -1)) if value not in values)
    return ClassTable({c: (v,) for c, v in zip(classes, values, strict=True)}, (ignore,), in_colour)


def _cityscapes_table(classes: Sequence[str]) -> ClassTable:
    if unknown := [name for name in classes if name_key(name) not in LABEL_IDS.values]:
        raise InputError(
            f"Cityscapes has no class called {', '.join(unknown)}. Use --encoding index or source."
        )
    return ClassTable({c: LABEL_IDS.values[name_key(c)] for c in classes}, LABEL_IDS.ignore)


def write_classes(out_dir: Path, encoding: MaskEncoding) -> None:
    """Write the classes.yaml that reads this encoding's masks back."""
    write_table(out_dir / CLASSES_FILE, encoding.table)


def mask_path(out_dir: Path, image: ImageFile) -> Path:
    return out_dir / f"{image.name}{'.tif' if _gives_geotiff(image) else '.png'}"


def _gives_geotiff(image: ImageFile) -> bool:
    is_large = image.windowed and image.height * image.width > LARGE_PIXELS
    return image.pages[0].georeferenced or is_large


@contextmanager
def mask_writer(out_dir: Path, image: ImageFile, encoding: MaskEncoding) -> Iterator[Write]:
    """Yield `write(window, labels)`. The file appears, whole, when the block ends."""
    values = encoding.stored_values()
    palette = colour_table(len(encoding.table.values)) if encoding.has_palette else None
    nodata = None if encoding.table.in_colour else encoding.table.ignore[0]
    with _writer(out_dir, image, values, nodata, palette) as write:
        yield write


def byte_map_writer(out_dir: Path, image: ImageFile) -> AbstractContextManager[Write]:
    """Like `mask_writer`, for a grey map such as confidence."""
    return _writer(out_dir, image, np.arange(256, dtype=np.uint8)[:, None], None, None)


def read_byte_map(out_dir: Path, image: ImageFile, window: Window | None = None) -> np.ndarray:
    """The H×W bytes that either writer stored."""
    return decode(read_pages(mask_path(out_dir, image))[0], window).pixels[..., 0].copy()


@contextmanager
def _writer(
    out_dir: Path,
    image: ImageFile,
    values: np.ndarray,
    nodata: int | None,
    palette: np.ndarray | None,
) -> Iterator[Write]:
    whole = Window(0, 0, image.height, image.width)
    with writing(mask_path(out_dir, image)) as partial:
        if _gives_geotiff(image):
            bands, dtype = values.shape[1], values.dtype.name
            with geo.window_writer(partial, image.path, bands, dtype, nodata, palette) as store:
                yield lambda window, labels: store((window or whole).slices, values[labels])
            return
        canvas = np.full((image.height, image.width), IGNORE, np.uint8)
        yield lambda window, labels: canvas.__setitem__((window or whole).slices, labels)
        picture = Image.fromarray((values[:, 0] if values.shape[1] == 1 else values)[canvas])
        if palette is not None:
            picture.putpalette(palette.tobytes())
        # Masks are runs of one value, so this is both quicker and smaller than the default.
        picture.save(partial, compress_level=1, compress_type=zlib.Z_RLE)
