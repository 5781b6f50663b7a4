"""deform_conv2d from PyTorch, against a composition of PyTorch's own functions."""

import functools
import math

import pytest
import torch

import outboard
import outboard.torch as ops
from support import deformable
from support.deformable import assert_within, operands, results

pytestmark = pytest.mark.timeout(120)

LIMITS = {torch.float16: 1e-3, torch.bfloat16: 8e-3, torch.float32: 1e-6, torch.float64: 1e-13}
LAYERS = {
    "plain": {"shape": (2, 8, 9, 11), "outputs": 12},
    "groups that do not nest": {"shape": (2, 12, 9, 8), "outputs": 10, "groups": 2}
    | {"offset_groups": 3},
    "unequal axes": {"shape": (3, 5, 12, 9), "outputs": 7, "taps": (2, 3), "stride": (2, 1)}
    | {"padding": (0, 2), "dilation": (1, 2)},
}


def expected(arguments, **options):
    return results(functools.partial(deformable.deform_conv2d, **options), arguments, torch.float64)


@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize("layer", LAYERS)
def test_values_and_gradients(engine, device, layer, dtype):
    arguments = operands(**LAYERS[layer], device=device, dtype=dtype)
    assert_within(LIMITS[dtype], results(ops.deform_conv2d, arguments), expected(arguments))


@pytest.mark.parametrize("edge", ["taps", "open"])
def test_whole_offsets_without_mask_or_bias(engine, device, edge):
    arguments = operands(**LAYERS["plain"], device=device) | {"mask": None, "bias": None}
    arguments["offset"].round_()
    got = results(functools.partial(ops.deform_conv2d, edge=edge), arguments)
    assert_within(1e-6, got, expected(arguments, edge=edge))


def test_zero_offsets_give_an_ordinary_convolution(engine, device):
    arguments = operands(**LAYERS["unequal axes"], device=device, dtype=torch.float64)
    offset, _mask = arguments.pop("offset"), arguments.pop("mask")
    y = ops.deform_conv2d(offset=0 * offset, **arguments)
    torch.testing.assert_close(y, torch.nn.functional.conv2d(**arguments))


def test_channels_last_float16_with_float32_beside_it(engine, device):
    arguments = operands(**LAYERS["plain"], device=device)
    for name in "input", "offset", "weight", "mask":
        arguments[name] = arguments[name].contiguous(memory_format=torch.channels_last)
    arguments["input"] = arguments["input"].half()
    got = results(ops.deform_conv2d, arguments)
    assert got["y"].is_contiguous(memory_format=torch.channels_last)
    assert [t.dtype for t in got.values()] == [torch.float16] * 2 + [torch.float32] * 4
    assert_within(1e-3, got, expected(arguments))


def one_moved_tap(device, offset, **options):
    """The first pixel of y, and its gradients for that pixel's offset and for the whole input."""
    x = (2.0 ** torch.arange(9, device=device)).view(1, 1, 3, 3).requires_grad_()
    offsets = torch.zeros(1, 2, 3, 3, device=device)
    offsets[0, :, 0, 0] = torch.tensor(offset)
    y = ops.deform_conv2d(x, offsets.requires_grad_(), x.new_ones(1, 1, 1, 1), **options).flatten()
    assert y[1:].tolist() == x.flatten()[1:].tolist()
    doffset, dx = torch.autograd.grad(y[0], (offsets, x))
    return [y[0].item(), *doffset[0, :, 0, 0].tolist(), dx.sum().item()]


# The finite ones are what torchvision gives, or with the open edge what mmcv and DCNv2 do.
@pytest.mark.parametrize(
    ("offset", "edge", "truth"),
    [
        ((0, 0), "taps", [1, 7, 1, 1]),
        ((-1, 0.5), "taps", [0, 1.5, 0, 0]),
        ((0.5, -1), "taps", [0, 0, 4.5, 0]),
        ((-1, 0.5), "open", [0, 0, 0, 0]),
        ((0.5, -1), "open", [0, 0, 0, 0]),
        ((-0.5, 0), "open", [0.5, 1, 0.5, 0.5]),
        ((2.5, 0.5), "taps", [48, -96, 32, 0.5]),
        ((3, 0.5), "taps", [0, 0, 0, 0]),
        ((2.0**32, 0.5), "taps", [0, 0, 0, 0]),
        ((0.5, -math.inf), "taps", [0, 0, 0, 0]),
        ((0.5, math.nan), "taps", [math.nan, math.nan, math.nan, 0]),
    ],
)
def test_edges(server, device, offset, edge, truth):
    assert one_moved_tap(device, offset, edge=edge) == pytest.approx(truth, nan_ok=True)


def test_empty_batch_gives_zero_gradients(engine, device):
    got = results(ops.deform_conv2d, operands((0, 4, 5, 5), 6, device=device))
    assert got["y"].shape == (0, 6, 5, 5)
    assert got["weight"].shape == (6, 4, 3, 3)
    assert got["weight"].abs().sum() == got["bias"].abs().sum() == 0


@pytest.mark.parametrize(
    ("name", "value", "problem"),
    [
        ("input", torch.ones(4, 5, 5), r"has shape \[4, 5, 5\]"),
        ("weight", torch.ones(6, 3, 3, 3), r"pass \[outputs, 4 / groups"),
        ("weight", torch.ones(5, 2, 3, 3), "groups divide the outputs"),
        ("weight", torch.ones(6, 4, 3, 3).double(), "convert it to float32"),
        ("offset", torch.ones(2, 18, 4, 5), r"pass \[2, 18 \* groups, 5, 5\]"),
        ("offset", torch.ones(2, 54, 5, 5), "divide the input's 4 channels"),
        ("mask", torch.ones(2, 18, 5, 5), r"pass float32 \[2, 9, 5, 5\]"),
        ("bias", torch.ones(4), r"pass float32 \[6\]"),
        ("stride", 0, "from 1 to"),
        ("padding", (1, 1, 1), "two for height and width"),
        ("edge", "closed", "taps, open"),
    ],
)
@pytest.mark.parametrize("device", ["cpu"])
def test_bad_argument_is_named(server, name, value, problem):
    with pytest.raises(outboard.InvalidArgumentError, match=f"^{name}: .*{problem}"):
        ops.deform_conv2d(**operands((2, 4, 5, 5), 6) | {name: value})


@pytest.mark.parametrize("device", ["cpu"])
def test_several_slabs_on_the_cpu(server):
    arguments = operands((3, 64, 37, 41), 4, offset_groups=2)
    assert_within(1e-6, results(ops.deform_conv2d, arguments), expected(arguments))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize(
    "layer",
    [
        {"shape": (2, 48, 90, 77), "groups": 2, "offset_groups": 3},
        {"shape": (5, 100, 61, 58), "taps": 5, "stride": 2, "dilation": 2},
        {"shape": (2, 8, 30000, 1)},
    ],
)
def test_layers_whose_terms_are_sorted(gpu_server, layer, dtype):
    arguments = operands(**layer, outputs=6, device="cuda", dtype=dtype)
    assert_within(LIMITS[dtype], results(ops.deform_conv2d, arguments), expected(arguments))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("device", ["cuda"])
def test_several_slabs_on_a_gpu_are_repeatable(engine, dtype):
    arguments = operands((3, 128, 211, 197), 72, offset_groups=2, device="cuda", dtype=dtype)
    truth = expected(arguments)
    assert_within(LIMITS[dtype], results(ops.deform_conv2d, arguments), truth)
    torch.use_deterministic_algorithms(True)
    try:
        first, second = (results(ops.deform_conv2d, arguments) for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(False)
    assert_within(LIMITS[dtype], first, truth)
    assert all(map(torch.equal, first.values(), second.values()))
