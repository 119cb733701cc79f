import pytest
import torch

from segshift.core.limits import IGNORE
from segshift.ops.masks import class_drop_mask, class_mix_mask
from segshift.ops.regions import box_mask, cow_mask, patch_mask

IMAGES = torch.zeros(64, 1, 48, 64)


def each_class_twice(count):
    """600 images of `count` classes, which are not the first ones, and a pixel of none."""
    return torch.tensor([*range(2, 2 + count), IGNORE]).expand(600, 2, -1)


@pytest.mark.parametrize(("present", "pasted"), [(0, 0), (1, 1), (2, 1), (5, 3), (10, 5)])
def test_class_mix_takes_half_the_classes_evenly(present, pasted):
    mask = class_mix_mask(each_class_twice(present), 19)
    assert torch.equal(mask[:, 0], mask[:, 1])
    assert mask[:, 0].sum(1).eq(pasted).all()
    chances = [pasted / present for _ in range(present)] + [0]
    assert mask[:, 0].float().mean(0).tolist() == pytest.approx(chances, abs=0.08)


@pytest.mark.parametrize(
    ("present", "kept"), [(0, {0}), (1, {1}), (2, {1}), (3, {2}), (5, {3, 4}), (10, {6, 7, 8, 9})]
)
def test_class_drop_rounds_up_and_always_drops_one(present, kept):
    mask = class_drop_mask(each_class_twice(present), 19, (0.5, 0.9))
    assert torch.equal(mask[:, 0], mask[:, 1])
    assert set(mask[:, 0].sum(1).tolist()) == kept
    assert not mask[..., -1].any()


@pytest.mark.parametrize("area", [0.2, 0.5])
def test_a_box_is_one_rectangle_of_the_area(area):
    mask = box_mask(IMAGES, area)
    assert mask.float().mean((1, 2)).tolist() == pytest.approx([area] * 64, abs=0.025)
    assert torch.equal(mask, mask.any(2, keepdim=True) & mask.any(1, keepdim=True))
    assert mask.any(2).diff().sum(1).max() <= 2
    assert len(mask.any(2).sum(1).unique()) > 10


@pytest.mark.parametrize("area", [0.2, 0.5])
def test_cow_patches_are_smooth_and_cover_the_area(area):
    mask = cow_mask(IMAGES, area)
    assert mask.float().mean((1, 2)).tolist() == pytest.approx([area] * 64, abs=0.06)
    assert 0.03 < mask.diff().float().mean() < 0.2


def test_patches_are_whole_squares():
    squares = patch_mask(IMAGES, 6, 0.7).view(64, 6, 8, 8, 8)
    assert torch.equal(squares.all((2, 4)), squares.any((2, 4)))
    assert squares.float().mean() == pytest.approx(0.7, abs=0.03)
