"""Each method's losses against NumPy, with networks whose answers are fixed in advance."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from segshift.core.limits import IGNORE
from segshift.methods.base import Batch, Context
from segshift.methods.catalogue import METHODS
from segshift.methods.cyclegan import CycleGan
from segshift.models.card import NetworkSettings
from segshift.models.segmenter import Prediction, Segmenter
from segshift.models.zoo import build_network
from segshift.ops.discriminator import Discriminator, Sample

SIDE, STEPS = 8, 100
PLAIN = {"jitter": 0, "hue": 0}


class Echo(Segmenter):
    """Its logits are a multiple of the image's bands, and its second head's are their reverse."""

    def __init__(self, classes, gain):
        super().__init__(classes, classes)
        self.gain, self.shown = nn.Parameter(torch.tensor(gain)), []

    def coarse(self, images):
        self.shown.append(images)
        return Prediction(self.gain * images, images.flip(1))


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(1, keepdims=True)


def entropy(p):
    return -(p * np.log(p)).sum(1)


def kl(p, q):
    return (p * np.log(p / q)).sum(1)


def ce(logits, labels):
    picked = np.take_along_axis(softmax(logits), labels[:, None] % len(logits[0]), 1)[:, 0]
    return np.where(labels == IGNORE, 0, -np.log(picked))


class Case:
    """One step, with the student's gain at 2 and the teacher's at 9. The last row is padding."""

    def __init__(self, name, classes=3, step=50, **options):
        torch.manual_seed(0)
        random, kind = np.random.default_rng(0), METHODS.get(name, CycleGan)
        self.source, self.target = random.random((2, 2, classes, SIDE, SIDE), np.float32)
        self.labels, self.pseudo = random.integers(classes, size=(2, 2, SIDE, SIDE))
        self.valid = np.ones((2, SIDE, SIDE), bool)
        self.valid[:, -1], self.labels[:, -1], self.pseudo[:, -2:] = False, IGNORE, IGNORE
        context = Context(STEPS, torch.ones(classes), torch.ones(classes))
        self.method = kind(kind.Config(**options), Echo(classes, 2.0), context)
        if hasattr(self.method, "teacher"):
            self.method.teacher.gain.fill_(9)
        self.taught, self.learnt = softmax(9 * self.target), softmax(2 * self.target)
        self.source_loss = ce(2 * self.source, self.labels)[self.valid].mean()
        self.step = torch.tensor(float(step))

    def run(self):
        arrays = self.source, self.labels, self.valid, self.target, self.valid, self.pseudo
        self.output = self.method(Batch(*map(torch.from_numpy, arrays)), self.step)
        self.maps = {name: value.numpy() for name, value in self.output.maps.items()}
        return {name: loss.item() for name, loss in self.output.losses.items()}


def close(expected):
    return pytest.approx(expected, rel=1e-4, abs=1e-9)


def test_source_only():
    case = Case("source-only")
    assert case.run() == close({"source": case.source_loss})


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("reading", ["image-max", "log-classes", "as-printed"])
def test_uacr(classes, reading):
    case = Case("uacr", classes, reading=reading, noise=0, appearance=PLAIN, alpha=0.4, beta=-2)
    losses, doubt, ramp = case.run(), entropy(case.taught), math.exp(-2 * 0.25)
    bar = {
        "image-max": (0.4 + 0.6 * ramp) * doubt[:, :-1].max((1, 2), keepdims=True),
        "log-classes": (0.4 + 0.6 * ramp) * math.log(classes),
        "as-printed": 0.4 + 0.6 * ramp * math.log(classes),
    }[reading]
    shown = case.maps["classdrop_mask"]
    kept = (doubt < bar) & shown & case.valid
    assert 0 < kept.sum() < shown.sum() < case.valid.sum()
    distance = np.square(case.learnt - case.taught).sum(1)[kept].mean()
    consistency = 0.1 * math.exp(-5 * 0.25) * distance
    assert losses == close({"source": case.source_loss, "consistency": consistency})

    student = case.method.student
    blanked = np.where(shown[:, None], case.target, student.mean.numpy())
    assert np.array_equal(student.shown[1], blanked)
    assert np.array_equal(case.method.teacher.shown[0], np.tile(case.target, (9, 1, 1, 1)))


def test_uacr_learns_from_one_noisy_pass_and_doubts_by_the_mean_of_others():
    case = Case("uacr", noise=0.5, passes=4, class_out=False, appearance=PLAIN, step=STEPS)
    losses = case.run()
    passes = softmax(9 * case.method.teacher.shown[0].numpy()).reshape(5, *case.taught.shape)
    doubt = entropy(passes[1:].mean(0)) * case.valid
    assert case.maps["entropy"] == pytest.approx(doubt / math.log(3), abs=1e-5)
    kept = (doubt < doubt.max((1, 2), keepdims=True)) & case.valid
    assert losses["consistency"] == close(
        0.1 * np.square(case.learnt - passes[0]).sum(1)[kept].mean()
    )


@pytest.mark.parametrize("name", ["mean-teacher", "ua-mt"])
def test_uacrs_relatives(name):
    case = Case(name, noise=0, appearance=PLAIN, step=0)
    bar = (0.75 + 0.25 * math.exp(-5)) * math.log(3) if name == "ua-mt" else math.inf
    distance = np.square(case.learnt - case.taught).sum(1)
    kept = case.valid & (entropy(case.taught) < bar)
    assert case.run()["consistency"] == close(0.1 * math.exp(-5) * distance[kept].mean())


@pytest.mark.parametrize("name", ["dacs", "cutmix", "cowmix", "mic"])
def test_mixing(name):
    case = Case(name, appearance=PLAIN, threshold=0.968)
    losses, paste, pseudo = case.run(), case.maps["mix_mask"], case.taught.argmax(1)
    trust = (case.taught.max(1) > 0.968)[case.valid].mean()
    assert 0 < trust < 1
    assert 0 < paste.mean() < 1
    mixed = np.where(paste, ce(2 * case.source, case.labels), trust * ce(2 * case.target, pseudo))
    expected = {"source": case.source_loss, "mixed": mixed[case.valid].mean()}
    if name == "mic":
        grey = case.method.student.mean.numpy()
        masked = np.where(case.maps["visible_mask"][:, None], case.target, grey)
        expected["masked"] = trust * ce(2 * masked, pseudo)[case.valid].mean()
    assert losses == close(expected)


def test_distilling_from_the_target_alone():
    case = Case("distill", source_weight=0, paste=0, appearance=PLAIN)
    assert case.run() == close({"target": ce(2 * case.target, case.pseudo)[:, :-2].mean()})
    assert "source" not in case.method.needs(case.method.config)


@pytest.mark.parametrize("name", ["cbst", "mrkld"])
def test_self_training(name):
    case = Case(name)
    target = ce(2 * case.target, case.pseudo)[:, :-2].mean()
    expected = {"source": 0.25 * case.source_loss, "target": target}
    if name == "mrkld":
        expected["smoothing"] = -0.01 * np.log(case.learnt)[:, :, :-2].mean()
    assert case.run() == close(expected)


def test_r_mrnet():
    case = Case("r-mrnet", appearance=PLAIN)

    def rectified(logits, other):
        doubt = kl(softmax(other), softmax(logits))
        return (ce(logits, case.pseudo) * np.exp(-doubt))[:, :-2].mean() + doubt[case.valid].mean()

    main, aux = 2 * case.target, case.target[:, ::-1]
    assert case.run() == close({"target": rectified(main, aux), "aux": rectified(aux, main) / 2})


def say_always(discriminator, verdict):
    for judge in discriminator.judges:
        nn.init.zeros_(judge[-1].weight)
        nn.init.constant_(judge[-1].bias, verdict)


@pytest.mark.parametrize(
    ("name", "step"), [("adaptsegnet", 0), ("advent", 0), ("mrnet", 59), ("mrnet", 60)]
)
def test_adversarial(name, step):
    options = {"balancing": {}} if name == "mrnet" else {}
    case, seen = Case(name, step=step, discriminator_width=2, **options), []
    for discriminator, verdict in zip(case.method.judges, (0.2, 0.7), strict=True):
        say_always(discriminator, verdict)
    first = case.method.judges[0].judges[0]
    first.register_forward_pre_hook(lambda _, given: seen.append(given[0].detach().numpy()))

    verdicts, aux_weight = np.array([0.2, 0.7]), 0.1
    as_source, as_target = np.log1p(np.exp(-verdicts)), np.log1p(np.exp(verdicts))
    expected = {}
    if name == "mrnet":
        as_source, as_target, aux_weight = 3 * (verdicts - 1) ** 2, 3 * verdicts**2, 0.5
        joint = softmax(2 * case.target + case.target[:, ::-1] / 2)
        gaps = kl(joint, case.learnt) + kl(joint, softmax(case.target[:, ::-1]))
        expected["memory"] = 0.1 * gaps[case.valid].mean() * (step == 60)
    aux = ce(case.source[:, ::-1], case.labels)[case.valid].mean()
    expected["source"] = case.source_loss + aux_weight * aux
    expected["adversarial"] = as_source @ [0.001, 0.0002]
    expected["discriminator"] = (as_source + as_target).sum() / 2
    assert case.run() == close(expected)

    p = case.learnt
    evidence = -p * np.log(p) / math.log(3) if name == "advent" else p
    assert seen[0][..., :SIDE, :SIDE] == pytest.approx(evidence * case.valid[:, None], abs=1e-6)


def test_each_side_of_the_game_trains_only_itself():
    torch.manual_seed(0)
    discriminator, valid = Discriminator(2, "bce", width=2), torch.ones(1, 40, 33, dtype=torch.bool)
    fake = Sample(torch.rand(1, 2, 40, 33, requires_grad=True), valid)
    discriminator.fooling_loss(fake).backward()
    assert fake.maps.grad.ne(0).all()
    assert all(parameter.grad is None for parameter in discriminator.parameters())
    fake.maps.grad = None
    discriminator.telling_loss(Sample(fake.maps * 2, valid), fake).backward()
    assert fake.maps.grad is None
    assert all(parameter.grad.any() for parameter in discriminator.parameters())


@pytest.mark.parametrize(
    ("network", "backbone"),
    [
        ("small", "test_resnet"),
        ("deeplabv2-mobilenetv2", None),
        ("deeplabv3plus-mobilenetv2", None),
    ],
)
def test_two_heads_work_on_real_networks(network, backbone):
    student = build_network(
        NetworkSettings(name=network, backbone=backbone, aux_head=True), 3, 3, "none"
    )
    kind, images = METHODS["mrnet"], torch.rand(2, 3, 32, 32)
    method = kind(
        kind.Config(discriminator_width=2), student, Context(1, torch.ones(3), torch.ones(3))
    )
    labels = images.argmax(1)
    batch = Batch(images, labels, labels >= 0, images.flip(3), labels >= 0, labels)
    sum(method(batch, torch.ones(())).losses.values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in method.parameters())


def test_cyclegan():
    case = Case("cyclegan", width=2, blocks=1)
    gan = case.method
    gan.to_target.forward = lambda images: images.square()
    gan.to_source.forward = lambda images: images + 0.1
    say_always(gan.target_judge, 0.2)
    say_always(gan.source_judge, 0.7)

    def l1(a, b):
        return 2 * np.abs(a - b)[:, :, :-1].mean()

    def per(a, b):
        a, b = ((x - x.mean((2, 3), keepdims=True)) / x.std((2, 3), keepdims=True) for x in (a, b))
        return np.square(a - b)[:, :, :-1].mean()

    s, t = case.source, case.target
    perceptual = 0.1 * per(s, s**2) + 10 * (per(s, s**2 + 0.1) + per(t, (t + 0.1) ** 2))
    assert case.run() == close(
        {
            "adversarial": 0.8**2 + 0.3**2,
            "cycle": 10 * (l1(s, s**2 + 0.1) + l1(t, (t + 0.1) ** 2)),
            "identity": 5 * (l1(s, s + 0.1) + l1(t, t**2)),
            "perceptual": perceptual,
            "discriminator": (0.8**2 + 0.2**2 + 0.3**2 + 0.7**2) / 2,
        }
    )
    assert not gan.train().student.training
