"""The interface that every network has."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Prediction:
    logits: Tensor
    aux_logits: Tensor | None = None
    features: Tensor | None = None
    """The backbone's last map."""


class Segmenter(nn.Module):
    """A network from N×bands×H×W images, with values from 0 to 1, to class scores.

    Subclasses set `backbone`, the pretrained part that learns more slowly, and write `decode`.
    """

    backbone: nn.Module
    mean: Tensor
    std: Tensor
    align_corners = False
    backbone_rate = 0.3
    """The backbone's usual learning rate, as a multiple of the head's."""

    def __init__(self, num_classes: int, bands: int) -> None:
        super().__init__()
        self.num_classes = num_classes
        for name, colour in (("mean", IMAGENET_MEAN), ("std", IMAGENET_STD)):
            values = colour if bands == 3 else (sum(colour) / 3,) * bands
            self.register_buffer(name, torch.tensor(values).view(1, bands, 1, 1))

    def decode(self, normalised: Tensor) -> Prediction:
        """Scores at the network's own stride."""
        raise NotImplementedError

    def backbone_layers(self) -> list[list[nn.Parameter]]:
        """The backbone's parameters from input to output, for freezing and layer-wise rates."""
        return [list(self.backbone.parameters())]

    def coarse(self, images: Tensor) -> Prediction:
        """Like calling the network, without enlarging the scores to the images' size."""
        return self.decode((images - self.mean) / self.std)

    def enlarge(self, scores: Tensor, size: tuple[int, ...]) -> Tensor:
        # Losses want a plane for each class, and rearranging is cheapest while scores are small.
        planes = scores.contiguous().float()
        return F.interpolate(planes, size=size, mode="bilinear", align_corners=self.align_corners)

    def score(self, prediction: Prediction) -> Tensor:
        """The logits to predict with; a network with two heads may combine them."""
        return prediction.logits

    def forward(self, images: Tensor) -> Prediction:
        """Float32 logits at the images' size."""
        return self.at_size(self.coarse(images), images.shape[-2:])

    def at_size(self, coarse: Prediction, size: tuple[int, ...]) -> Prediction:
        aux = None if coarse.aux_logits is None else self.enlarge(coarse.aux_logits, size)
        return Prediction(self.enlarge(coarse.logits, size), aux, coarse.features)
