"""A toy task, where a pixel's class is its strongest colour, and a network that knows it."""

from functools import cache

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F

from segshift.models.card import Model, ModelCard, NetworkSettings
from segshift.models.segmenter import Prediction, Segmenter

CLASSES = ("red", "green", "=1+1")


class Toy(Segmenter):
    def __init__(self, settings=None, num_classes=3, bands=3, weights="none"):
        super().__init__(num_classes, bands)
        self.backbone = nn.Sequential(
            *(nn.Conv2d(bands, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU()),
            *(nn.Conv2d(8, 8, 3, 1, 1), nn.BatchNorm2d(8), nn.ReLU()),
        )
        self.head = nn.Conv2d(8, num_classes, 1)

    def decode(self, normalised):
        return Prediction(self.head(self.backbone(normalised)))


def scene(height, width, seed=0):
    """An RGB image and its labels."""
    random = np.random.default_rng(seed)
    cells = torch.from_numpy(random.random((1, 3, height // 20 + 2, width // 20 + 2)))
    colours = F.interpolate(cells, (height, width), mode="bilinear")[0].permute(1, 2, 0).numpy()
    image = 235 * colours + 20 * random.random(colours.shape)
    return image.astype(np.uint8), colours.argmax(2).astype(np.uint8)


def as_batch(*images):
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255


@cache
def _trained():
    images, labels = zip(*(scene(32, 32, seed) for seed in range(100, 108)), strict=True)
    batch, truth = as_batch(*images), torch.from_numpy(np.stack(labels)).long()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = Toy()
    optimiser = torch.optim.Adam(network.parameters(), 0.03)
    for _ in range(40):
        optimiser.zero_grad()
        F.cross_entropy(network(batch).logits, truth).backward()
        optimiser.step()
    return network.state_dict()


def toy_model(kind=Toy, **card):
    network = kind()
    network.load_state_dict(_trained())
    fields = {"network": NetworkSettings(name="toy"), "classes": CLASSES} | card
    return Model(network.eval(), ModelCard(**fields))


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def read_image(path):
    with Image.open(path) as image:
        return np.asarray(image)


def labelled_folder(root, sizes):
    for seed, size in enumerate(sizes):
        image, labels = scene(*size, seed)
        labels[:3] = 255
        save_image(root / "images" / f"{seed}.png", image)
        save_image(root / "masks" / f"{seed}.png", labels)
    lines = [f'  "{name}": {value}' for value, name in enumerate(CLASSES)]
    (root / "classes.yaml").write_text("\n".join(["classes:", *lines, "ignore: 255"]))
    return root
