"""DRN-D-54 (Yu et al., 2017), with the tensor names of its authors' weights files."""

from timm.models.resnet import Bottleneck, downsample_conv
from torch import Tensor, nn

from segshift.models.layers import conv_norm_relu


def _stage(before: int, width: int, blocks: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    after = width * Bottleneck.expansion
    projection = downsample_conv(before, after, kernel_size=1, stride=stride)
    first = Bottleneck(before, width, stride, projection, dilation=dilation)
    rest = (Bottleneck(after, width, dilation=dilation) for _ in range(blocks - 1))
    return nn.Sequential(first, *rest)


class Drn54(nn.Module):
    """Stride 8, with no pooling. Gives three maps, of `channels` channels."""

    channels = (256, 1024, 512)

    def __init__(self, bands: int) -> None:
        super().__init__()
        self.layer0 = conv_norm_relu(bands, 16, 7)
        self.layer1 = conv_norm_relu(16, 16, 3)
        self.layer2 = conv_norm_relu(16, 32, 3, stride=2)
        self.layer3 = _stage(32, 64, blocks=3, stride=2)
        self.layer4 = _stage(256, 128, blocks=4, stride=2)
        self.layer5 = _stage(512, 256, blocks=6, dilation=2)
        self.layer6 = _stage(1024, 512, blocks=3, dilation=4)
        self.layer7 = conv_norm_relu(2048, 512, 3, dilation=2)
        self.layer8 = conv_norm_relu(512, 512, 3)

    def forward(self, images: Tensor) -> list[Tensor]:
        early = self.layer3(self.layer2(self.layer1(self.layer0(images))))
        middle = self.layer5(self.layer4(early))
        return [early, middle, self.layer8(self.layer7(self.layer6(middle)))]
