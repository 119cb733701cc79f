import numpy as np
import pytest
import rasterio
from numpy.testing import assert_array_equal
from PIL import Image

from segshift.core.errors import InputError
from segshift.data.domains import open_target, open_written_labels
from segshift.data.mask_files import (
    byte_map_writer,
    mask_encoding,
    mask_path,
    mask_writer,
    read_byte_map,
    write_classes,
)
from segshift.data.rasters import Window
from tests.data.samples import photo, save, save_geotiff, stripes

CLASSES = ("sky", "road", "car")
LABELS = stripes([0, 1, 2, 255])
HALVES = Window(0, 0, 10, 32), Window(10, 0, 14, 32)


@pytest.fixture
def target(tmp_path):
    save(tmp_path / "target/deep/a.v2.jpg", photo())
    save_geotiff(tmp_path / "target/scene.tif", photo())
    return open_target(tmp_path / "target")


def write_all(out, target, encoding):
    write_classes(out, encoding)
    for image in target.images:
        with mask_writer(out, image, encoding) as write:
            for window in HALVES:
                write(window, LABELS[window.slices])


@pytest.mark.parametrize(
    ("name", "values", "stored"),
    [
        ("index", None, [0, 1, 2, 255]),
        ("cityscapes", None, [23, 7, 26, 0]),
        ("source", (0, 128, 255), [0, 128, 255, 254]),
        ("source", (0, 1, 700), [0, 1, 700, 255]),
        (
            "source",
            ("#000000", "#ff0000", "#0000ff"),
            [[0] * 3, [255, 0, 0], [0, 0, 255], [255] * 3],
        ),
    ],
)
def test_written_masks_read_back(tmp_path, target, name, values, stored):
    out = tmp_path / "out"
    write_all(out, target, mask_encoding(name, CLASSES, values))
    with Image.open(out / "deep/a.v2.png") as picture:
        assert_array_equal(picture, stripes(stored, dtype=int))
    save(out / ".confidence/scene.png", photo())
    written = open_written_labels(out, target)
    assert written.classes == CLASSES
    assert_array_equal([written.read_labels(0), written.read_labels(1)], [LABELS] * 2)
    reordered = open_written_labels(out, target, CLASSES[::-1])
    assert_array_equal(reordered.read_labels(1), stripes([2, 1, 0, 255]))


def test_a_geotiff_keeps_its_place(tmp_path, target):
    write_all(tmp_path / "out", target, mask_encoding("index", CLASSES))
    with (
        rasterio.open(tmp_path / "out/scene.tif") as mask,
        rasterio.open(target.images[1].path) as scene,
    ):
        assert (mask.crs, mask.transform, mask.nodata) == (scene.crs, scene.transform, 255)
        assert mask.profile["tiled"]


def test_byte_maps_read_back(tmp_path, target):
    confidence = photo()[..., 0]
    for image in target.images:
        with byte_map_writer(tmp_path / "out", image) as write:
            write(None, confidence)
        assert_array_equal(read_byte_map(tmp_path / "out", image, HALVES[1]), confidence[10:])


def test_an_interrupted_writer_leaves_nothing(tmp_path, target):
    for image in target.images:
        with pytest.raises(KeyboardInterrupt), byte_map_writer(tmp_path / "out", image):
            raise KeyboardInterrupt
    assert [path for path in (tmp_path / "out").rglob("*") if path.is_file()] == []


def test_missing_and_misfitting_masks_are_named(tmp_path, target):
    write_all(tmp_path / "out", target, mask_encoding("index", CLASSES))
    mask_path(tmp_path / "out", target.images[1]).unlink()
    save(tmp_path / "out/deep/a.v2.png", np.zeros((5, 5), np.uint8))
    with pytest.raises(InputError, match=r"(?s)scene.tif has no mask.*a.v2.png is 5×5"):
        open_written_labels(tmp_path / "out", target)


@pytest.mark.parametrize(
    ("name", "told"),
    [("cityscapes", "no class called cell"), ("source", "no source values"), ("idx", "'index'")],
)
def test_impossible_encodings(name, told):
    with pytest.raises(InputError, match=told):
        mask_encoding(name, ("road", "cell"))
