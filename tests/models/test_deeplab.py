import pytest
import torch

from segshift.core.errors import InputError
from segshift.models.card import NetworkSettings
from segshift.models.heads import PooledBatchNorm, SummedHead
from segshift.models.segmenter import Prediction
from segshift.models.zoo import build_network


def outline(name, **settings):
    with torch.device("meta"):
        return build_network(NetworkSettings(name=name, **settings), 19, weights="none")


@pytest.mark.parametrize(
    ("name", "parameters", "side"),
    [
        ("deeplabv2-vgg16", 29_573_004, 64),
        ("deeplabv2-resnet101", 43_901_068, 65),
        ("deeplabv2-resnet101s16", 43_901_068, 32),
        ("deeplabv2-drn54", 35_646_460, 64),
        ("deeplabv2-mobilenetv2", 2_030_668, 32),
        ("deeplabv3plus-resnet101", 59_343_795, 128),
        ("deeplabv3plus-drn54", 40_736_547, 128),
        ("deeplabv3plus-mobilenetv2", 5_815_539, 128),
    ],
)
def test_has_the_papers_size_and_stride(name, parameters, side):
    network = outline(name).eval()
    assert sum(weight.numel() for weight in network.parameters()) == parameters
    with torch.no_grad():
        prediction = network.coarse(torch.empty(1, 3, 512, 512, device="meta"))
    assert prediction.logits.shape == (1, 19, side, side)
    assert prediction.aux_logits is None


def test_the_two_resnets_stride_and_dilate_differently():
    def geometry(name):
        trunk = outline(name).backbone
        strides = trunk.layer2[0].conv1.stride[0], trunk.layer2[0].conv2.stride[0]
        stages = trunk.layer3, trunk.layer4
        return strides, *([block.conv2.dilation[0] for block in stage] for stage in stages)

    assert geometry("deeplabv2-resnet101") == ((2, 1), [2] * 23, [4, 4, 4])
    assert geometry("deeplabv2-resnet101s16") == ((1, 2), [1] * 23, [2, 4, 8])


def test_padding_before_the_expansion_puts_its_bias_on_the_border():
    torch.manual_seed(0)
    settings = NetworkSettings(name="deeplabv2-mobilenetv2", pad_before_expansion=True)
    block = build_network(settings, 2, weights="none").eval().backbone.blocks[1][1]
    torch.nn.init.ones_(block.bn1.bias)
    features, conv = torch.randn(1, 24, 5, 7), torch.nn.functional.conv2d
    expanded = block.bn1(conv(torch.nn.functional.pad(features, [1] * 4), block.conv_pw.weight))
    filtered = block.bn2(conv(expanded, block.conv_dw.weight, groups=144))
    torch.testing.assert_close(block(features), features + block.bn3(block.conv_pwl(filtered)))


@pytest.mark.parametrize(("branches", "reached"), [(2, [0, 6, 12]), (4, [0, 6, 12, 18, 24])])
def test_the_v2_head_looks_as_far_as_its_branches(branches, reached):
    torch.manual_seed(0)
    row = torch.rand(1, 1, 1, 40, requires_grad=True)
    SummedHead(1, 1, branches)(row)[0, 0, 0, 0].backward()
    assert row.grad.flatten().nonzero().flatten().tolist() == reached


def test_one_pooled_image_is_normalised_as_it_will_be_in_prediction():
    norm = PooledBatchNorm(1)
    norm.running_mean.fill_(1), norm.running_var.fill_(4)
    assert norm(torch.full((1, 1, 1, 1), 7.0)).item() == pytest.approx(3, abs=1e-4)
    pair = norm(torch.tensor([5.0, 7.0]).view(2, 1, 1, 1))
    assert pair.flatten().tolist() == pytest.approx([-1, 1], abs=1e-4)


def test_only_mrnet_predicts_with_its_second_head():
    prediction = Prediction(torch.tensor(1.0), aux_logits=torch.tensor(4.0))
    assert outline("mrnet-resnet101", backbone="test_resnet").score(prediction) == 3
    deeplab = outline("deeplabv2-resnet101", backbone="test_resnet", aux_head=True)
    assert deeplab.score(prediction) == 1


@pytest.mark.parametrize(
    ("name", "backbone", "message"),
    [
        ("deeplabv2-resnet", None, "Choose from: .*deeplabv2-resnet101"),
        ("small", "resnet_18", "Did you mean 'resnet18'"),
        ("small", "test_vit", "one size"),
        ("deeplabv2-resnet101", "pvt_v2_b0", "does not suit"),
    ],
)
def test_a_network_that_cannot_be_built_is_explained(name, backbone, message):
    with pytest.raises(InputError, match=message):
        outline(name, backbone=backbone)
