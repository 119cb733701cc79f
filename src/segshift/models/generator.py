"""CycleGAN's generator (Zhu et al., 2017), made to predict a change to its input."""

from torch import Tensor, nn


def _normed(layer: nn.Module, channels: int) -> list[nn.Module]:
    # Normalising each channel apart would hide the image's tint, which decides the change.
    return [layer, nn.GroupNorm(1, channels), nn.ReLU()]


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, padding_mode="reflect")


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        first, second = (_normed(_conv(channels, channels, 3), channels) for _ in range(2))
        self.layers = nn.Sequential(*first, *second[:-1])

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.layers(maps)


class Generator(nn.Module):
    """It starts as the identity, so that a short training leaves the scene in place."""

    def __init__(self, bands: int, width: int, blocks: int) -> None:
        super().__init__()
        layers = _normed(_conv(bands, width, 7), width)
        for narrow in (width, 2 * width):
            layers += _normed(_conv(narrow, 2 * narrow, 3, 2), 2 * narrow)
        layers += [_Residual(4 * width) for _ in range(blocks)]
        for narrow in (2 * width, width):
            layers += _normed(nn.ConvTranspose2d(2 * narrow, narrow, 4, 2, 1), narrow)
        self.layers, self.change = nn.Sequential(*layers), _conv(width, bands, 7)
        for parameter in self.change.parameters():
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor) -> Tensor:
        """N×bands×H×W from 0 to 1, of at least 8 pixels a side. The result is not clipped."""
        height, width = images.shape[-2:]
        change = self.change(self.layers(2 * images - 1))[..., :height, :width]
        return images + change.float().tanh()
