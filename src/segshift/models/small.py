"""The default student: a mobile backbone under a light decoder."""

from torch import Tensor, nn

from segshift.models.card import NetworkSettings
from segshift.models.pretrained import Weights, timm_backbone
from segshift.models.pyramid import PyramidDecoder
from segshift.models.segmenter import Prediction, Segmenter

BACKBONE = "mobilenetv2_100.ra_in1k"


class Small(Segmenter):
    def __init__(
        self, settings: NetworkSettings, num_classes: int, bands: int, weights: Weights
    ) -> None:
        super().__init__(num_classes, bands)
        backbone = timm_backbone(settings.backbone or BACKBONE, bands, weights, features_only=True)
        channels = backbone.feature_info.channels()
        self.backbone = backbone
        self.decoder = PyramidDecoder(channels, backbone.feature_info.reduction(), num_classes)
        self.aux_head = nn.Conv2d(channels[-2], num_classes, 1) if settings.aux_head else None

    def backbone_layers(self) -> list[list[nn.Parameter]]:
        layers = (list(module.parameters(recurse=False)) for module in self.backbone.modules())
        return [layer for layer in layers if layer]

    def decode(self, normalised: Tensor) -> Prediction:
        maps = self.backbone(normalised)
        aux = self.aux_head(maps[-2]) if self.aux_head else None
        return Prediction(self.decoder(maps), aux, maps[-1])
