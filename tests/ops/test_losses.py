import math

import pytest
import torch
from torch.nn import functional as F

from segshift.core.limits import IGNORE
from segshift.ops.balancing import BalancedLoss, Balancing
from segshift.ops.losses import frequency_weights, kl_divergence, pixel_loss
from segshift.ops.uncertainty import entropy, entropy_threshold, gaussian_ramp


def two_classes(*chances):
    """Logits for a row of pixels, from each one's chance of class 0."""
    first = torch.tensor(chances)
    return torch.stack([first, 1 - first]).log()[None, :, None]


def test_pixel_loss_averages_over_labelled_pixels():
    logits, labels = two_classes(0.5, 0.75, 0.1), torch.tensor([[[0, 1, IGNORE]]])
    loss = pixel_loss(logits, labels, torch.tensor([[[1, 0.5, 9]]]), torch.tensor([1.0, 3.0]))
    assert loss == pytest.approx((math.log(2) + 1.5 * math.log(4)) / 2)
    assert pixel_loss(logits, torch.full_like(labels, IGNORE)) == 0


def test_frequency_weights_average_one():
    weights = frequency_weights(torch.tensor([80, 20]), power=0.5)
    assert weights.tolist() == pytest.approx([5 / 6, 10 / 6])


def test_entropy_and_divergence():
    assert entropy(two_classes(0.5, 1.0).exp()).flatten().tolist() == pytest.approx(
        [math.log(2), 0]
    )
    gap = kl_divergence(two_classes(0.5), two_classes(0.2))
    assert gap.item() == pytest.approx(math.log(1.25), abs=1e-6)


@pytest.mark.parametrize(
    ("reading", "expected"),
    [
        ("image-max", [1.5034, 1.6433, 2]),
        ("log-classes", [2.2133, 2.4192, 2.9444]),
        ("as-printed", [0.7550, 0.9609, 1.4861]),
    ],
)
def test_the_readings_of_eq_4_at_the_start_middle_and_end(reading, expected):
    ramps, entropies = gaussian_ramp(torch.tensor([0, 0.5, 1]), -5), torch.tensor([[[0.3, 2.0]]])
    found = [entropy_threshold(entropies, ramp, 0.75, 19, reading).item() for ramp in ramps]
    assert found == pytest.approx(expected, abs=1e-4)


def test_as_printed_rejects_nothing_with_two_classes():
    ramp = gaussian_ramp(torch.zeros(()), -5)
    assert entropy_threshold(torch.zeros(1, 1, 1), ramp, 0.75, 2, "as-printed") > math.log(2)


def test_balancing_boosts_small_and_lately_absent_classes():
    balanced = BalancedLoss(Balancing(boost=7, small_share=0.25), torch.ones(3))
    lacking, having = torch.tensor([[[0] * 7 + [1]]]), torch.tensor([[[0, 0, 1, 1, 2, 2, 2, 2]]])
    assert balanced.weigh(lacking).tolist() == pytest.approx([1, 7, 7 * 1.6])
    assert balanced.weigh(lacking).tolist() == pytest.approx([1, 7, 7 * 2.14])
    weights, logits = balanced.weigh(having), torch.randn(1, 3, 1, 8)
    assert weights.tolist() == pytest.approx([1, 1, 0.9 * 2.14 + 0.1])
    assert balanced(logits, having, weights) == pytest.approx(
        F.cross_entropy(logits, having, weights)
    )


def test_mining_counts_unlabelled_pixels_as_easy():
    balanced = BalancedLoss(Balancing(hard_share=0.4), torch.ones(2))
    logits, labels = (
        two_classes(0.5, 0.25, 0.9, 0.125, 0.01),
        torch.tensor([[[0, 0, 0, 0, IGNORE]]]),
    )
    assert balanced(logits, labels, balanced.weigh(labels)) == pytest.approx(math.log(32) / 2)
