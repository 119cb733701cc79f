import pytest
import torch
from torch import nn
from torch.nn import functional as F

from segshift.core.devices import autocast


def depthwise(**options):
    return nn.Conv2d(8, 8, groups=8, bias=False, **options)


def enlarged(align_corners):
    return lambda x: F.interpolate(x, size=(31, 18), mode="bilinear", align_corners=align_corners)


CASES = {
    "strided": lambda: depthwise(kernel_size=3, stride=2, padding=1),
    "wide": lambda: depthwise(kernel_size=5, padding=2),
    "attention": lambda: lambda x: F.scaled_dot_product_attention(x, x.flip(2), x * 2),
    "causal": lambda: lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    "enlarging": lambda: enlarged(False),
    "enlarging by corners": lambda: enlarged(True),
}


def test_attention_in_pieces_is_pytorch_s_own_up_to_rounding():
    torch.manual_seed(0)
    inputs = torch.randn(3, 1, 2, 1500, 8)
    with autocast(torch.device("cpu"), torch.bfloat16):
        fast = F.scaled_dot_product_attention(*inputs).float()
    exact = F.scaled_dot_product_attention(*inputs)
    assert (fast - exact).norm() < 0.02 * exact.norm()


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_are_pytorch_s_own_up_to_rounding(case):
    torch.manual_seed(0)
    operation, images = CASES[case](), torch.randn(2, 8, 9, 7, requires_grad=True)
    results = []
    for dtype in (torch.float32, torch.bfloat16):
        with autocast(torch.device("cpu"), dtype):
            output = operation(images).float()
        results.append((output, *torch.autograd.grad(output.square().sum(), images)))
    for exact, fast in zip(*results, strict=True):
        assert (fast - exact).norm() < 0.02 * exact.norm()
