import pytest
import torch

from segshift.models.card import NetworkSettings
from segshift.models.zoo import build_network
from segshift.training.muon import Muon, orthogonalised, suits_muon


def muon(parameters, rate=0.1):
    optimiser = Muon([{"params": parameters, "lr": rate, "weight_decay": 0.01}], torch.bfloat16)
    for parameter in parameters:
        optimiser.state[parameter] = {"momentum_buffer": torch.zeros_like(parameter)}
    return optimiser


def weights(*shape, device="cpu"):
    torch.manual_seed(0)
    return [torch.randn(shape, device=device, requires_grad=True) for _ in range(2)]


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_singular_values_come_near_1_and_directions_stay(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    uneven = left * torch.logspace(0, -2, 16) @ right
    evened = left.T @ orthogonalised(uneven[None], torch.bfloat16)[0] @ right.T
    assert (evened - torch.eye(16)).abs().max() < 0.4


def test_it_steps_as_pytorch_s_muon_does_on_matrices():
    ours, theirs = weights(24, 32, 1, 1), weights(24, 32)
    reference = torch.optim.Muon(theirs, 0.1, 0.01, adjust_lr_fn="match_rms_adamw")
    optimiser, start = muon(ours), theirs[0].detach().clone()
    for _ in range(3):
        for one, other in zip(ours, theirs, strict=True):
            other.grad = torch.randn(24, 32)
            one.grad = other.grad[..., None, None].clone()
        optimiser.step()
        reference.step()
    assert (ours[0].flatten(1) - theirs[0]).norm() < 0.05 * (theirs[0] - start).norm()


def test_a_bad_step_changes_nothing_and_a_scaled_one_is_unscaled():
    def stepped(gradient, found_inf, scale):
        parameters = weights(16, 16, 3, 3)
        optimiser = muon(parameters, torch.tensor(0.1))
        optimiser.found_inf, optimiser.grad_scale = torch.tensor(found_inf), torch.tensor(scale)
        for parameter in parameters:
            parameter.grad = gradient * torch.randn_like(parameter)
        optimiser.step()
        return torch.stack([parameters[0], optimiser.state[parameters[0]]["momentum_buffer"]])

    untouched = torch.stack([weights(16, 16, 3, 3)[0], torch.zeros(16, 16, 3, 3)])
    assert torch.equal(stepped(torch.nan, 1.0, 1.0), untouched)
    assert not torch.equal(stepped(1, 0.0, 1.0), untouched)
    assert torch.equal(stepped(8, 0.0, 8.0), stepped(1, 0.0, 1.0))


def test_a_step_reads_nothing_back():
    parameters = weights(16, 16, 3, 3, device="meta")
    optimiser = muon(parameters, torch.empty((), device="meta"))
    optimiser.found_inf = optimiser.grad_scale = torch.empty((), device="meta")
    for parameter in parameters:
        parameter.grad = torch.empty_like(parameter)
    optimiser.step()
    assert parameters[0]._version == 1


def test_first_layers_depthwise_ones_and_classifiers_are_left_to_adamw():
    network = build_network(NetworkSettings(), 19, 3, "none")
    taken = {name for name, p in network.named_parameters() if suits_muon(p, 19)}
    assert {"backbone.blocks.3.0.conv_pw.weight", "decoder.merges.0.mix.0.weight"} <= taken
    assert not [name for name in taken if any(w in name for w in ("stem", "_dw", "classify"))]
