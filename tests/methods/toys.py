"""A toy shift, and a network small enough to learn it in a few dozen steps."""

import numpy as np
from torch import nn

import segshift
from segshift.models.segmenter import Prediction, Segmenter
from tests.data.samples import save

SIDE = 32
COLOURS = np.array([[170, 70, 70], [70, 170, 70], [70, 70, 170]])
SHIFT = np.array([35, 15, -25])


class Speck(Segmenter):
    """It has BatchNorm and dropout, whose state and draws a resumed run must get right."""

    def __init__(self, settings, num_classes, bands, weights):
        super().__init__(num_classes, bands)
        self.backbone = nn.Sequential(nn.Conv2d(bands, 8, 2, 2), nn.BatchNorm2d(8), nn.ReLU())
        self.head = nn.Sequential(nn.Dropout(0.05), nn.Conv2d(8, num_classes, 1))
        self.aux_head = nn.Conv2d(8, num_classes, 1) if settings.aux_head else None

    def decode(self, normalised):
        features = self.backbone(normalised)
        aux = self.aux_head(features) if self.aux_head else None
        return Prediction(self.head(features), aux, features)


def draw_folder(root, seed, shift=0, count=4):
    """Squares of three colours, with noise; `shift` tints them all."""
    random = np.random.default_rng(seed)
    for index in range(count):
        labels = (random.permutation(16) % 3).reshape(4, 4).repeat(8, 0).repeat(8, 1)
        image = COLOURS[labels] + shift + random.normal(0, 4, (SIDE, SIDE, 3))
        save(root / "images" / f"{index}.png", image.clip(0, 255).astype(np.uint8))
        save(root / "masks" / f"{index}.png", labels.astype(np.uint8))
    (root / "classes.yaml").write_text("classes: {red: 0, green: 1, blue: 2}\n")
    return root


def train_toy(toy, out, method, steps, *, target=None, test=None, **settings):
    """`settings` are spelt with __ for the dot. Distillation is given the labels in `toy`."""
    chosen = {"lr": 0.05} | {key.replace("__", "."): value for key, value in settings.items()}
    target = target or toy / "target"
    options = {"out": out, "model": "speck", "crop": SIDE, "batch": 2, "device": "cpu"}
    options |= {"weights": "none", "set": chosen, "steps": steps}
    if method == "distill":
        return segshift.distill(toy / "labels", target, toy / "source", test, **options)
    return segshift.train(toy / "source", target, test, method=method, **options)


def weights(folder):
    return (folder / "model.safetensors").read_bytes()
