import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from segshift.inference.windows import MAX_UNCUT_PIXELS, plan_windows


@given(
    st.integers(1, 900),
    st.integers(1, 900),
    st.sampled_from([32, 50, 64, 200, 512]),
    st.sampled_from([0.13, 0.5, 0.77, 1.0, 2.0, 3.3]),
)
def test_kept_parts_cover_the_image_once(height, width, tile, scale):
    positions = np.arange(height * width).reshape(height, width)
    covered = np.zeros((height, width), int)
    for each in plan_windows(height, width, tile, scale):
        read = positions[each.read.slices]
        assert read.shape == each.read[2:]
        assert max(read.shape) * scale <= tile + scale
        assert np.array_equal(each.crop(read), positions[each.keep.slices])
        covered[each.keep.slices] += 1
    assert (covered == 1).all()


def test_the_tile_size_counts_at_the_working_scale():
    assert len(plan_windows(4096, 3000, 2048, 0.5)) == 1
    assert len(plan_windows(2049, 100, 2048, 1.0)) == 2


@pytest.mark.parametrize("scale", [0.05, 0.25, 1.0])
def test_a_huge_raster_is_never_read_whole(scale):
    tiles = plan_windows(20_000, 20_000, 2048, scale)
    assert max(each.read.height * each.read.width for each in tiles) < MAX_UNCUT_PIXELS / 3


def test_windows_start_on_the_networks_grid():
    assert {each.read.left % 32 for each in plan_windows(100, 9001, 1000, 1.0)} == {0}


@pytest.mark.parametrize("tile", [512, 651, 768, 1000, 1024, 2048])
def test_margins_never_double_the_work(tile):
    tiles = plan_windows(10_000, 10_000, tile, 1.0)
    assert sum(each.read.height * each.read.width for each in tiles) < 2 * 10_000**2
