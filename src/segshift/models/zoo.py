"""The networks, by name."""

from collections.abc import Callable

from segshift.core.errors import look_up
from segshift.models.card import NetworkSettings
from segshift.models.dinov2 import Dinov2
from segshift.models.pretrained import Weights
from segshift.models.segmenter import Segmenter
from segshift.models.small import Small

NetworkFactory = Callable[[NetworkSettings, int, int, Weights], Segmenter]
"""From settings, the number of classes, the number of bands and the weights to start from."""

NETWORKS: dict[str, NetworkFactory] = {
    "small": Small,
    "dinov2-small": Dinov2,
    "dinov2-base": Dinov2,
    "dinov2-large": Dinov2,
}
"""Add an entry to use a network of your own by name."""


def build_network(
    settings: NetworkSettings, num_classes: int, bands: int = 3, weights: Weights = "pretrained"
) -> Segmenter:
    return look_up("model", settings.name, NETWORKS)(settings, num_classes, bands, weights)
