"""filtered_snake and correlation, against PyTorch's own functions."""

import functools

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import outboard
import outboard.torch as ops
from outboard.compat._pytorch.overriding import IN_PLAIN_PYTORCH
from support import plain_torch

pytestmark = [pytest.mark.usefixtures("engine"), pytest.mark.timeout(60)]
TYPES = [(torch.float64, 1e-13), (torch.float32, 3e-6), (torch.half, 5e-4), (torch.bfloat16, 4e-3)]


@pytest.fixture
def normal(device):
    return lambda *shape, dtype=torch.float64: torch.randn(shape).to(device, dtype)


def step(function, inputs, dy=None):
    """y, dy and the gradients."""
    y = function(*(inputs := [x.detach().requires_grad_() for x in inputs]))
    dy = torch.randn_like(y) if dy is None else dy.to(y.dtype)
    return y.detach(), dy, *torch.autograd.grad(y, inputs, dy)


def assert_same_step(ours, plain, inputs, limit):
    found = step(ours, inputs)
    truths = step(plain, [x.double() for x in inputs], found[1])
    for got, truth, again in zip(found, truths, step(ours, inputs, found[1]), strict=True):
        assert got.dtype == inputs[0].dtype
        assert (got - truth).norm() <= limit * truth.norm()
        assert torch.equal(got, again)


@pytest.mark.parametrize(("dtype", "limit"), TYPES)
@pytest.mark.parametrize(("length", "taps"), [(1, 12), (3, 2), (1001, 12), (50, 22)])
def test_snake(normal, dtype, limit, length, taps):
    fu, fd = normal(2, taps, dtype=torch.float32) / taps
    ours, plain = (
        functools.partial(module.filtered_snake, fu=fu, fd=fd, logscale=True)
        for module in (ops, plain_torch)
    )
    inputs = normal(2, 9, length, dtype=dtype), *normal(2, 9, dtype=dtype) / 2
    assert_same_step(ours, plain, inputs, limit)


@pytest.mark.parametrize("taps", [2, 6, 12])
def test_snake_as_it_is_exported(normal, taps):
    inputs = normal(2, 3, 7), *normal(2, 3), *normal(2, taps)
    torch.testing.assert_close(
        IN_PLAIN_PYTORCH.filtered_snake(*inputs), ops.filtered_snake(*inputs)
    )


@pytest.mark.parametrize(("alpha", "beta"), [(1e-4, 1e-8), (3.3, 1), (1234.5, 1), (7e6, 1)])
def test_sine_keeps_its_precision_at_any_angle(normal, alpha, beta):
    """These filters make u equal to x, so that it has no error of its own."""
    x = normal(1, 1, 4096, dtype=torch.float32)
    alpha, beta, f = (x.new_tensor(values) for values in ([alpha], [beta], [0.5, 0.5]))
    truth = x.double() + (alpha.double() * x.double()).sin() ** 2 / (beta.double() + 1e-9)
    assert (
        (ops.filtered_snake(x, alpha, beta, f, f) - truth).abs() / (1 + truth.abs())
    ).max() < 1e-6


@pytest.mark.parametrize(("dtype", "limit"), TYPES)
@pytest.mark.parametrize(
    "options",
    [
        {"patch_size": 9},
        {"patch_size": (21, 3), "dilation_patch": 2},
        {"patch_size": (2, 5), "kernel_size": 3, "stride": (2, 3), "padding": 2, "dilation": 2},
    ],
)
def test_correlation(normal, dtype, limit, options):
    ours, plain = (functools.partial(m.correlation, **options) for m in (ops, plain_torch))
    a, b = normal(2, 2, 19, 13, 22, dtype=dtype)
    assert_same_step(ours, plain, [a, b.contiguous(memory_format=torch.channels_last)], limit)


def test_correlation_has_every_derivative(normal):
    inputs = [x.requires_grad_() for x in (normal(1, 2, 4, 3), normal(1, 2, 4, 3))]
    correlate = functools.partial(ops.correlation, kernel_size=2, patch_size=(3, 2), padding=1)
    assert gradcheck(correlate, inputs, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(correlate, inputs, check_fwd_over_rev=True, fast_mode=True)


def test_negative_padding_leaves_out_windows_but_not_their_neighbours(normal):
    a, b = normal(2, 1, 2, 7, 8)
    whole = ops.correlation(a, b, patch_size=5)
    torch.testing.assert_close(ops.correlation(a, b, 1, 5, 1, (-2, -1)), whole[..., 2:-2, 1:-1])


def test_sum_over_many_channels_keeps_its_digits(device):
    a = torch.full((1, 1 << 20, 1, 2), 0.1, device=device)
    assert ops.correlation(a, a).flatten().tolist() == pytest.approx([0.01 * (1 << 20)] * 2, 2e-6)


SIGNAL, PAIR, TAPS, IMAGE = np.ones((1, 2, 5)), np.ones(2), np.ones(4), np.ones((1, 2, 4, 4))


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("filtered_snake", (IMAGE, PAIR, PAIR, TAPS, TAPS), r"x: has shape \[1, 2, 4, 4\]"),
        ("filtered_snake", (SIGNAL, PAIR, TAPS, TAPS, TAPS), r"beta: has shape \[4\]; pass \[2\]"),
        ("filtered_snake", (SIGNAL, PAIR, PAIR, TAPS[:3], TAPS[:3]), "fu: .* an even number"),
        ("filtered_snake", (SIGNAL, PAIR, PAIR, np.ones(258), TAPS), "fu: .* from 2 to 256"),
        ("filtered_snake", (SIGNAL, PAIR, PAIR, TAPS, PAIR), "fd: has 2 taps"),
        ("correlation", (SIGNAL, SIGNAL), "a: has shape"),
        ("correlation", (IMAGE, IMAGE[..., :3]), r"b: is float64 \[1, 2, 4, 3\]"),
        ("correlation", (IMAGE, IMAGE, 5), "padding: is 0, which leaves 4 pixels"),
        ("correlation", (IMAGE, IMAGE, 1, (1, 2, 3)), r"patch_size: is \[1, 2, 3\]"),
        ("correlation", (IMAGE, IMAGE, 1, 1, 0), "stride: .* from 1 to 4096"),
    ],
)
def test_refusals(name, arguments, message):
    with pytest.raises(outboard.InvalidArgumentError, match=f"^{message}"):
        getattr(outboard, name)(*arguments)
