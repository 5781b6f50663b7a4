import pytest
import torch
import torchvision
from basicsr.archs import edvr_arch

import outboard.torch
from support import deformable

TORCHVISIONS = torchvision.ops.deform_conv2d.__wrapped__


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(
    "layer",
    [
        {},
        {"groups": 2, "offset_groups": 3},
        {"taps": (2, 3), "stride": (2, 1), "padding": (0, 2), "dilation": (1, 2)},
    ],
)
def test_operator_is_torchvisions(layer, whole):
    arguments = deformable.operands((2, 12, 9, 8), 10, **layer, dtype=torch.float64)
    if whole:
        arguments["offset"].round_()
    ours, truth = (
        deformable.results(f, arguments) for f in (outboard.torch.deform_conv2d, TORCHVISIONS)
    )
    deformable.assert_within(1e-13, ours, truth)


def test_edvr(monkeypatch):
    def step(network):
        y = network(frames)
        return y, torch.autograd.grad(y.square().sum(), list(network.parameters()))

    network = edvr_arch.EDVR(
        num_feat=16, num_frame=3, num_extract_block=1, num_reconstruct_block=1
    ).double()
    for parameter in network.parameters():
        if not parameter.any():
            torch.nn.init.normal_(parameter, std=0.5)
    frames = torch.rand(1, 3, 3, 16, 16, dtype=torch.float64)
    ours = step(network)
    monkeypatch.setattr(torchvision.ops, "deform_conv2d", TORCHVISIONS)
    torch.testing.assert_close(ours, step(network))
