import cv2
import numpy as np
import pytest
import torch

from segshift.ops.fourier import swap_low_amplitudes
from segshift.ops.geometry import sample_bytes, sample_images, sampling_grid
from segshift.ops.photometric import (
    LEVELS,
    Appearance,
    clipped_noise,
    gaussian_blur,
    match_histograms,
    vary_appearance,
)

STRONG = Appearance(jitter=0.5, hue=0.5, tint=0.3, gamma=2, blur=1, noise=0.1)


@pytest.mark.parametrize("bands", [1, 3, 5])
def test_appearance_stays_in_range_and_can_be_turned_off(bands):
    images = torch.rand(1, bands, 8, 8).expand(16, -1, -1, -1)
    varied = vary_appearance(images, STRONG)
    assert 0 <= varied.min() <= varied.max() <= 1
    assert len(varied.flatten(1).unique(dim=0)) == 16
    assert torch.equal(vary_appearance(images, Appearance(jitter=0, hue=0)), images)


def test_hue_turns_four_images_in_five_about_the_grey_axis():
    images = torch.tensor([0.6, 0.5, 0.4]).view(1, 3, 1, 1).expand(500, -1, -1, -1)
    colours = vary_appearance(images, Appearance(jitter=0, hue=0.25)).flatten(1) - 0.5
    assert colours.sum(1).abs().max() < 1e-6
    assert colours.square().sum(1).tolist() == pytest.approx([0.02] * 500, abs=1e-6)
    cosines = (colours[:, 0] - colours[:, 2]) / 0.2
    assert -1e-5 < cosines.min() < 0.05
    assert (cosines > 1 - 1e-6).float().mean() == pytest.approx(0.2, abs=0.05)


def test_blur_agrees_with_opencv():
    images, sigmas = torch.rand(2, 3, 9, 12), (0.5, 1.1)
    blurred = gaussian_blur(images, torch.tensor(sigmas), radius=3).permute(0, 2, 3, 1).numpy()
    for image, sigma, found in zip(
        images.permute(0, 2, 3, 1).numpy(), sigmas, blurred, strict=True
    ):
        expected = cv2.GaussianBlur(image, (7, 7), sigma, borderType=cv2.BORDER_REPLICATE)
        assert found == pytest.approx(expected, abs=1e-5)


def test_noise_is_clipped_at_two_deviations():
    noise = clipped_noise(torch.zeros(1, 1, 200, 200), 0.1, torch.tensor(0.5))
    assert noise.abs().max() == pytest.approx(0.1)
    assert noise.std() == pytest.approx(0.05 * 0.9594, rel=0.02)


def test_matching_histograms_keeps_the_order_of_levels():
    def cumulative(levels):
        return (levels.bincount(minlength=LEVELS).cumsum(0) / len(levels)).view(1, 1, -1)

    own, wanted = torch.tensor([30, 10, 20, 40]), torch.tensor([200, 90, 100, 250])
    matched = match_histograms(own.view(1, 1, 2, 2) / 255, cumulative(own), cumulative(wanted))
    assert (matched.flatten() * 255).round().tolist() == [200, 90, 100, 250]


def test_flips_and_turns_give_all_eight_views_with_their_labels():
    canvas = torch.full((200, 1, 5, 6), 99, dtype=torch.uint8)
    canvas[..., :3, :3] = picture = torch.arange(9).view(3, 3)
    grid = sampling_grid(torch.full((200, 2), 3.0), (5, 6), (3, 3), flip=True, turns=True)
    labels = sample_bytes(canvas, grid)
    assert torch.allclose(sample_images(canvas.float(), grid), labels.float(), atol=1e-3)
    views = [view.rot90(turns) for view in (picture, picture.T) for turns in range(4)]
    assert (
        sorted(view.flatten().tolist() for view in views)
        == labels.flatten(1).unique(dim=0).tolist()
    )


@pytest.mark.parametrize(("beta", "reach"), [(0.01, 0), (0.09, 2)])
def test_fda_agrees_with_numpy(beta, reach):
    source, target = 0.3 + 0.4 * torch.rand(2, 2, 3, 24, 31)
    own, theirs = (np.fft.fftshift(np.fft.fft2(x.numpy()), (2, 3)) for x in (source, target))
    low = np.s_[..., 12 - reach : 13 + reach, 15 - reach : 16 + reach]
    own[low] *= np.abs(theirs[low]) / np.abs(own[low])
    expected = np.fft.ifft2(np.fft.ifftshift(own, (2, 3))).real
    valid = torch.ones(2, 24, 31, dtype=torch.bool)
    found = swap_low_amplitudes(source, valid, target, valid, beta)
    assert found.numpy() == pytest.approx(expected, abs=1e-5)


def test_fda_takes_no_style_from_padding():
    source, target = torch.full((2, 1, 16, 16), 0.3), torch.zeros(2, 1, 16, 16)
    target[0, :, :8] = 0.8
    found = swap_low_amplitudes(source, source[:, 0] > 0, target, target[:, 0] > 0, 0.2)
    assert torch.allclose(found, torch.tensor([0.8, 0.3]).view(2, 1, 1, 1), atol=1e-6)
