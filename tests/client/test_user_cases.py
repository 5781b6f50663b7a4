"""Faults that users of the existing operators reported."""

import math
import subprocess
import sys

import pytest
import torch

import outboard.torch as ops

A = [[[[1.0, 2.0], [3.0, 5.0]]]]
B = [[[[1.0, 2.0], [3.0, 4.0]]]]
CENTRE = [[[[0.0, 0.0]]]]


@pytest.fixture(autouse=True)
def _on_the_engines_device(engine, device):
    with torch.device(device):
        yield


@pytest.fixture
def blur(device):
    return ops.setup_filter([1, 3, 3, 1], device)


def assert_values(tensor, expected, tolerance=1e-6):
    flat = torch.tensor(expected, dtype=torch.float64).flatten()
    torch.testing.assert_close(tensor.double().flatten(), flat, rtol=tolerance, atol=tolerance)


def test_r1_penalty():
    image = torch.tensor(A, requires_grad=True)
    sample = ops.grid_sample(image, torch.tensor(CENTRE))
    (gradient,) = torch.autograd.grad(sample.square().sum(), image, create_graph=True)
    penalty = gradient.square().sum()
    assert (sample.item(), penalty.item()) == (2.75, 7.5625)
    assert_values(gradient, [1.375] * 4)
    assert_values(torch.autograd.grad(penalty, image)[0], [1.375] * 4)


def test_eikonal_loss():
    image, grid = torch.tensor(A, requires_grad=True), torch.tensor(CENTRE, requires_grad=True)
    (slope,) = torch.autograd.grad(ops.grid_sample(image, grid).sum(), grid, create_graph=True)
    slope.square().sum().backward()
    assert_values(slope, [1.5, 2.5])
    assert_values(image.grad, [-4, -1, 1, 4])
    assert_values(grid.grad, [5, 3])


def test_slope_at_a_sample_is_the_right_hand_one():
    data = torch.tensor([[0.0, 1.0, 4.0]] * 2)[None, :, :, None]
    warp = torch.tensor([[[1.0, 0.0]]], requires_grad=True)
    value = ops.resample(data, warp, order="reversed", edge="open")
    value.backward(torch.ones_like(value))
    assert (value.item(), warp.grad[0, 0, 0].item()) == (1, 3)


def test_float32_bias_with_float16_data():
    bias = torch.tensor([0.5, 0.5], requires_grad=True)
    y = ops.bias_act(torch.tensor([[-1, 2]], dtype=torch.float16), bias, act="lrelu")
    y.sum().backward()
    assert (y.dtype, bias.grad.dtype) == (torch.float16, torch.float32)
    assert_values(y, [-0.1414, 3.535], 1e-3)
    assert_values(bias.grad, [0.2 * math.sqrt(2), math.sqrt(2)])


@pytest.mark.parametrize("filter_type", [torch.float32, torch.float16])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_upsampling_in_16_bits(blur, dtype, filter_type):
    y = ops.upsample2d(torch.tensor(B, dtype=dtype), blur.to(filter_type))
    assert y.dtype == dtype
    assert y[0, 0, 0].tolist() == [0.5625, 0.9375, 1.3125, 1.125]


def test_float32_grid_is_not_rounded_to_the_datas_type():
    row = (torch.arange(4096) % 2).half()[None, None, None]
    assert ops.grid_sample(row, torch.tensor([[[[0.953857421875, 0.0]]]])).item() == 1


def test_transposed_input_and_gradient_with_zero_strides():
    view = torch.tensor(B).transpose(2, 3).requires_grad_()
    y = ops.upfirdn2d(view, torch.tensor([[1.0, 2.0]]))
    y.sum().backward()
    assert y[0, 0].tolist() == [[5], [8]]
    assert view.grad[0, 0].tolist() == [[2, 1], [2, 1]]


@pytest.mark.filterwarnings("error::outboard.SlowKernelWarning", "error::outboard.CopyWarning")
def test_filtered_lrelu_on_channels_last():
    x = torch.arange(-4.0, 4).view(1, 2, 2, 2).contiguous(memory_format=torch.channels_last)
    f, bias = torch.tensor([0.5, 0.5]), torch.tensor([1.0, -1.0])
    y = ops.filtered_lrelu(x, f, f, bias, 2, 2, [1, 0, 1, 0], gain=1)
    assert_values(y, [-0.6, -0.4, -0.2, 0, -0.2, 0, 1, 2])


def test_empty_batch(blur):
    x, bias = torch.empty(0, 3, 8, 8), torch.ones(3, requires_grad=True)
    y = ops.bias_act(x, bias, act="lrelu")
    y.sum().backward()
    assert y.shape == x.shape
    assert bias.grad.tolist() == [0, 0, 0]
    assert ops.upsample2d(x, blur).shape == (0, 3, 16, 16)


def test_coordinates_that_are_not_finite():
    image = torch.tensor(A, requires_grad=True)
    grid = torch.tensor([[[[math.nan, 0], [math.inf, 0], [0, 0]]]], requires_grad=True)
    y = ops.grid_sample(image, grid)
    y.backward(torch.ones_like(y))
    assert y.isnan().flatten().tolist() == [True, True, False]
    assert y.flatten()[2] == 2.75
    assert grid.grad.isnan().flatten().tolist() == [True] * 4 + [False] * 2
    assert_values(image.grad, [0.25] * 4)


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
def test_largest_finite_coordinates(padding_mode):
    grid = torch.tensor([[[[3e38, -3e38]]]])
    y = ops.grid_sample(torch.ones(1, 1, 5, 7), grid, padding_mode=padding_mode)
    assert y.item() == (padding_mode != "zeros")


def test_nan_constant_spares_points_on_the_border():
    x, coords = torch.tensor([[[1.0], [2.0]]]), torch.tensor([[[0.0], [1.0], [1.5]]])
    first, last, outside = ops.resample(x, coords, cval=math.nan, edge="cut").flatten().tolist()
    assert (first, last, math.isnan(outside)) == (1, 2, True)


def test_deterministic_algorithms():
    image, grid = torch.tensor(A, requires_grad=True), torch.zeros(1, 256, 256, 2)
    dy = torch.randn(1, 1, 256, 256)
    torch.use_deterministic_algorithms(True)
    try:
        y = ops.grid_sample(image, grid)
        ones, *runs = (
            torch.autograd.grad(y, image, cotangent, retain_graph=True)[0]
            for cotangent in [torch.ones_like(y), *[dy] * 5]
        )
    finally:
        torch.use_deterministic_algorithms(False)
    assert ones.flatten().tolist() == [16384] * 4
    assert all(torch.equal(run, runs[0]) for run in runs)


def test_leaky_relu_with_zero_bias():
    y = ops.bias_act(torch.tensor([[-1.0, 2.0]]), torch.zeros(2), act="lrelu")
    assert_values(y, [-0.2828, 2.828], 1e-3)


@pytest.mark.parametrize(
    "act", ["linear", "relu", "lrelu", "tanh", "sigmoid", "elu", "selu", "softplus", "swish"]
)
def test_clamp_lets_nan_through(act):
    assert ops.bias_act(torch.tensor([math.nan]), act=act, clamp=256).isnan().item()


@pytest.mark.parametrize(("dtype", "clamp"), [(torch.float32, 256), (torch.float16, 181.0193)])
def test_clamped_elements_get_no_gradient(dtype, clamp):
    x = torch.tensor([1, 300], dtype=dtype, requires_grad=True)
    ops.bias_act(x, clamp=clamp).sum().backward()
    assert x.grad.tolist() == [1, 0]


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_tensors_on_the_second_gpu():
    code = """
import torch, outboard.torch as ops
y = ops.bias_act(torch.ones(2, device="cuda:1"), gain=3)
print(y.device, y.tolist(), torch.cuda.current_device(), torch.cuda.memory_allocated(0))
"""
    command = sys.executable, "-m", "outboard", "run", "--", sys.executable, "-c", code
    assert subprocess.check_output(command, text=True, timeout=120) == "cuda:1 [3.0, 3.0] 0 0\n"
