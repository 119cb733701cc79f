"""Checkpoints are made here from torchvision's networks, under the names that each project uses."""

import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional as F

from segshift.core.errors import InputError
from segshift.models.importing import import_checkpoint
from segshift.models.importing.convert import read_published
from segshift.models.storage import load_model

RATES = (6, 12, 18, 24)
IMAGES = torch.rand(1, 3, 34, 113, generator=torch.Generator().manual_seed(0))
BGR_MEAN = torch.tensor([104.00698793, 116.66876762, 122.67891434]).view(1, 3, 1, 1)
CAFFE_INPUT = 255 * IMAGES.flip(1) - BGR_MEAN
IMAGENET_INPUT = torchvision.transforms.functional.normalize(
    IMAGES, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
)


def v2_head(channels, classes=19):
    return nn.ModuleList(nn.Conv2d(channels, classes, 3, padding=r, dilation=r) for r in RATES)


def saved(content, folder):
    torch.save(content, folder / "published.pth")
    return folder / "published.pth"


@pytest.fixture(scope="module")
def caffe_resnet():
    torch.manual_seed(0)
    net = torchvision.models.resnet101(replace_stride_with_dilation=[False, True, True])
    net.maxpool.ceil_mode = True
    net.layer2[0].conv1.stride, net.layer2[0].conv2.stride = (2, 2), (1, 1)
    for stage, rate in ((net.layer3, 2), (net.layer4, 4)):
        stage[0].conv2.dilation = stage[0].conv2.padding = (rate, rate)
    trunk = nn.Sequential()
    for name, layer in list(net.named_children())[:-2]:
        trunk.add_module(name, layer)
    return trunk.eval()


@pytest.mark.parametrize(
    ("origin", "main", "branches", "given", "scale"),
    [
        ("dacs", "layer5", 2, CAFFE_INPUT, 0.5),
        ("crst", "layer5", 4, IMAGENET_INPUT, 1.0),
        pytest.param("adaptsegnet", "layer6", 2, CAFFE_INPUT, 0.5, marks=pytest.mark.slow),
        pytest.param("advent", "layer6", 4, CAFFE_INPUT, 0.5, marks=pytest.mark.slow),
    ],
)
@torch.no_grad()
def test_a_teacher_keeps_its_logits(origin, main, branches, given, scale, caffe_resnet, tmp_path):
    head = v2_head(2048)
    state = caffe_resnet.state_dict() | head.state_dict(prefix=f"{main}.conv2d_list.")
    if main == "layer6":
        state |= v2_head(1024).state_dict(prefix="layer5.conv2d_list.")
    content = {"model": state, "ema_model": {}, "config": {}} if origin == "dacs" else state
    model = read_published(saved(content, tmp_path), origin)
    features = caffe_resnet(given)
    expected = sum(branch(features) for branch in head[:branches])
    found = model.network.coarse(IMAGES).logits
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4 * expected.abs().max().item())
    assert (model.card.scale, model.card.classes[9]) == (scale, "terrain")


def plf_student(classes=16):
    """Its layers are numbered without torchvision's nesting, and stored twice."""
    torch.manual_seed(0)
    stem, *blocks = torchvision.models.mobilenet_v2().features[:18]
    features = nn.Sequential(stem)
    for block in blocks:
        layers = [layer for layer in block.modules() if not list(layer.children())]
        features.append(nn.ModuleDict({"conv": nn.Sequential(*layers)}))
    for layer in features.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.normal_(layer.bias, std=0.3)
    head = v2_head(320, classes)
    state = (
        features.state_dict(prefix="backbone.features.")
        | features[:4].state_dict(prefix="backbone.low_level_features.")
        | features[4:].state_dict(prefix="backbone.high_level_features.")
        | head.state_dict(prefix="head.conv2d_list.")
    )
    return features.eval(), head, state


def run_plf_trunk(features, maps):
    maps = features[0](maps)
    for number, block in enumerate(features[1:], 1):
        rate, depthwise = 2 if number == 17 else 1, block.conv[-5]
        depthwise.padding, depthwise.dilation = (0, 0), (rate, rate)
        depthwise.stride = (1, 1) if number == 14 else depthwise.stride
        change = block.conv(F.pad(maps, [rate] * 4))
        maps = maps + change if change.shape == maps.shape else change
    return maps


@torch.no_grad()
def test_the_stored_file_rebuilds_plfs_quirks(tmp_path):
    features, head, state = plf_student()
    import_checkpoint(saved(state, tmp_path), "plf", tmp_path / "model.safetensors")
    model, maps = load_model(tmp_path), run_plf_trunk(features, CAFFE_INPUT)
    expected = head[0](maps) + head[1](maps)
    torch.testing.assert_close(model.network.coarse(IMAGES).logits, expected, rtol=0, atol=1e-4)
    assert model.card.classes[8:] == (
        *("vegetation", "sky", "person", "rider"),
        *("car", "bus", "motorcycle", "bicycle"),
    )


def group(**parts):
    return nn.ModuleDict(parts)


def conv(inputs, outputs, rate=0, bias=False):
    """3×3 at a dilation of `rate`, or 1×1 without one."""
    return nn.Conv2d(inputs, outputs, 3 if rate else 1, 1, rate, rate or 1, bias=bias)


def enlarged(maps, like):
    return F.interpolate(maps, like.shape[-2:], mode="bilinear", align_corners=True)


@torch.no_grad()
def test_plfs_decoder_keeps_its_logits(tmp_path):
    features, _, state = plf_student()
    bn, relu, skip = nn.BatchNorm2d, nn.ReLU(), nn.Identity()
    branches = {
        f"aspp{number}": group(atrous_conv=conv(320, 256, rate), bn=bn(256))
        for number, rate in enumerate((0, 6, 12, 18), 1)
    }
    pooled = nn.Sequential(nn.AdaptiveAvgPool2d(1), conv(320, 256), bn(256), relu)
    aspp = group(**branches, global_avg_pool=pooled, conv1=conv(1280, 256), bn1=bn(256)).eval()
    refine = conv(304, 256, 1), bn(256), relu, skip, conv(256, 256, 1), bn(256), relu, skip
    last_conv = nn.Sequential(*refine, conv(256, 19, bias=True))
    decoder = group(conv1=conv(24, 48), bn1=bn(48), last_conv=last_conv).eval()
    state = {name: value for name, value in state.items() if name.startswith("backbone.")}
    state |= group(aspp=aspp, decoder=decoder).state_dict()

    early, last = (run_plf_trunk(features[:end], CAFFE_INPUT) for end in (4, 18))
    views = [relu(branch.bn(branch.atrous_conv(last))) for branch in branches.values()]
    context = relu(aspp.bn1(aspp.conv1(torch.cat([*views, enlarged(pooled(last), last)], 1))))
    detail = relu(decoder.bn1(decoder.conv1(early)))
    expected = enlarged(last_conv(torch.cat([enlarged(context, early), detail], 1)), IMAGES)
    found = read_published(saved(state, tmp_path), "plf").network(IMAGES).logits
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-5)


def gated_head(channels):
    branches = nn.ModuleList(
        nn.Sequential(conv(channels, 256, rate, bias=True), nn.GroupNorm(32, 256), nn.ReLU())
        for rate in (0, *RATES)
    )
    gate = nn.Sequential(nn.Linear(1280, 80), nn.ReLU(), nn.Linear(80, 1280), nn.Sigmoid())
    merge = nn.Sequential(group(se=gate), conv(1280, 512, 1, bias=True), nn.GroupNorm(32, 512))
    head = nn.Sequential(nn.Identity(), conv(512, 19))

    def run(maps):
        views = torch.cat([branch(maps) for branch in branches], 1)
        return head(merge[1:](views * gate(views.mean((2, 3))).view(1, -1, 1, 1)))

    return group(conv2d_list=branches, bottleneck=merge, head=head), run


@pytest.mark.slow
@torch.no_grad()
def test_seg_uncertainty_keeps_the_blend_of_its_heads(caffe_resnet, tmp_path):
    (aux, run_aux), (main, run_main) = gated_head(1024), gated_head(3072)
    state = caffe_resnet.state_dict(prefix="module.")
    state |= group(layer5=aux, layer6=main).state_dict(prefix="module.")
    network = read_published(saved(state, tmp_path), "seg-uncertainty").network
    third = caffe_resnet[:-1](CAFFE_INPUT)
    expected = run_main(torch.cat([caffe_resnet.layer4(third), third], 1)) + run_aux(third) / 2
    torch.testing.assert_close(network.score(network.coarse(IMAGES)), expected, rtol=0, atol=1e-4)


@pytest.mark.slow
@torch.no_grad()
def test_adaptsegnets_vgg_keeps_its_logits(tmp_path):
    torch.manual_seed(0)
    first, relu, head = torchvision.models.vgg16().features[:23], nn.ReLU(), v2_head(1024)
    shapes = [(512, 512, 2)] * 3 + [(512, 1024, 4), (1024, 1024, 4)]
    rest = (part for shape in shapes for part in (conv(*shape, bias=True), relu))
    features = nn.Sequential(*first, *rest)
    state = group(features=features, classifier=group(conv2d_list=head)).state_dict()
    network = read_published(saved(state, tmp_path), "adaptsegnet").network
    maps = features(CAFFE_INPUT)
    expected = head[0](maps) + head[1](maps)
    torch.testing.assert_close(network.coarse(IMAGES).logits, expected, rtol=0, atol=1e-5)


def marks(*layers):
    return {f"{layer}.weight": torch.zeros(19, 1) for layer in layers}


ONE_HEAD = marks("layer5.conv2d_list.0")


@pytest.mark.parametrize(
    ("content", "origin", "message"),
    [
        (ONE_HEAD, "dacs", "could be from crst or adaptsegnet"),
        ({"model": ONE_HEAD, "config": {}}, "crst", "could be from dacs"),
        (ONE_HEAD | marks("layer6.conv2d_list.0"), "crst", "could be from adaptsegnet or advent"),
        (marks("layer6.conv2d_list.0"), "adaptsegnet", "could be from advent"),
        (marks("module.layer6.conv2d_list.0.0"), "advent", "could be from seg-uncertainty"),
        (marks("classifier.conv2d_list.0"), "plf", "could be from adaptsegnet"),
        (marks("aspp.aspp1.atrous_conv"), "seg-uncertainty", "could be from plf"),
        (marks("Scale.conv1", "Scale.layer5.conv2d_list.0"), "crst", "--weights"),
        (ONE_HEAD, "crst", "no tensor for 'backbone.conv1.weight'"),
        ({"head.conv2d_list.0.weight": torch.zeros(9, 1)}, "plf", "9 classes"),
        (ONE_HEAD, "dac", "Did you mean 'dacs'"),
    ],
)
def test_a_checkpoint_that_is_not_the_origins_is_refused(content, origin, message, tmp_path):
    with pytest.raises(InputError, match=message):
        import_checkpoint(saved(content, tmp_path), origin, tmp_path / "model.safetensors")
    assert not (tmp_path / "model.safetensors").exists()


def test_only_a_model_is_overwritten(tmp_path):
    checkpoint, out = saved(plf_student()[2], tmp_path), tmp_path / "out.safetensors"
    out.write_text("mine")
    for target in (out, checkpoint):
        before = target.read_bytes()
        with pytest.raises(InputError, match=target.name):
            import_checkpoint(checkpoint, "plf", target)
        assert target.read_bytes() == before
    out.unlink()
    import_checkpoint(checkpoint, "plf", out)
    import_checkpoint(saved(plf_student(classes=19)[2], tmp_path), "plf", out)
    assert len(load_model(out).card.classes) == 19
