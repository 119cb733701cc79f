import pytest
import torch
from torch.nn import functional as F

from segshift.inference.decoding import best_classes, enlarge


@pytest.mark.parametrize("size", [(12, 20), (17, 23), (3, 5), (1, 1), (6, 1)])
@pytest.mark.parametrize("shape", [(2, 3, 6, 10), (1, 1, 1, 1), (1, 2, 1, 7)])
def test_enlarging_is_pytorchs_bilinear(shape, size):
    scores = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    expected = F.interpolate(scores, size, mode="bilinear")
    torch.testing.assert_close(enlarge(scores, size, False), expected)


@pytest.mark.parametrize("classes", [19, 255])
def test_decoding_reads_nothing_back_from_a_device(classes):
    labels, best = best_classes(torch.empty(2, classes, 64, 64, device="meta"), (512, 512), False)
    assert (labels.shape, labels.dtype, best.shape) == ((2, 512, 512), torch.uint8, (2, 512, 512))
