"""A private copy of a network, made quick for prediction."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from segshift.models.segmenter import Segmenter

_PROBE_SIDE = 64


class Scorer(nn.Module):
    """From images to the scores to predict with, at the network's own stride."""

    def __init__(self, network: Segmenter) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return self.network.score(self.network.coarse(images))


@torch.no_grad()
def folded_scorer(network: Segmenter, device: torch.device) -> Scorer:
    """A frozen copy on `device`, with each BatchNorm folded into the convolution before it."""
    # On the CPU, since a card's TF32 convolutions round by more than the check below allows.
    plain = Scorer(copy.deepcopy(network)).cpu().eval().requires_grad_(False)
    folded = copy.deepcopy(plain)
    shape = 1, network.mean.shape[1], _PROBE_SIDE, _PROBE_SIDE
    probe = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    with torch.autocast("cpu", enabled=False):
        expected, feeders = _find_feeders(folded, probe)
        for name, conv in feeders.items():
            _fold(folded, name, conv)
        # Something else may read a convolution's output too, which only the result shows.
        error = (folded(probe) - expected).abs().max()
    return (folded if error <= 1e-3 * expected.abs().max() else plain).to(device)


def _find_feeders(scorer: Scorer, probe: Tensor) -> tuple[Tensor, dict[str, nn.Conv2d]]:
    """The probe's scores and, by BatchNorm's name, the convolution that feeds it."""
    names = {module: name for name, module in scorer.named_modules()}
    makers: dict[Tensor, nn.Conv2d] = {}
    feeders: dict[str, nn.Conv2d] = {}

    def note(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(module, nn.Conv2d):
            makers[output] = module
        elif module.running_mean is not None and inputs[0] in makers:
            feeders[names[module]] = makers[inputs[0]]

    layers = (module for module in names if isinstance(module, nn.Conv2d | nn.BatchNorm2d))
    hooks = [layer.register_forward_hook(note) for layer in layers]
    scores = scorer(probe)
    for hook in hooks:
        hook.remove()
    return scores, feeders


def _fold(scorer: Scorer, name: str, conv: nn.Conv2d) -> None:
    norm = scorer.get_submodule(name)
    statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)  # type: ignore[arg-type]
    # timm's normalisation layers hold the activation that follows them.
    scorer.set_submodule(name, getattr(norm, "act", nn.Identity()))
