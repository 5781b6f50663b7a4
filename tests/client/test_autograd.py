"""outboard.torch's derivatives against finite differences and PyTorch's own operators."""

import functools

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import outboard
import outboard.torch as ops

ACTS = ["linear", "relu", "lrelu", "tanh", "sigmoid", "elu", "selu", "softplus", "swish"]
BOUNDARIES = ["constant", "replicate", "circular", "symmetric", "reflect"]


@pytest.fixture
def leaf(engine, device):
    return lambda *shape: torch.randn(shape, dtype=torch.float64).to(device).requires_grad_()


def assert_twice_differentiable(function, *inputs):
    assert gradcheck(function, inputs, fast_mode=True, nondet_tol=1e-12)
    assert gradgradcheck(function, inputs, fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize("clamp", [None, 0.9])
@pytest.mark.parametrize(("act", "alpha"), [*((act, None) for act in ACTS), ("lrelu", -0.3)])
def test_bias_act(leaf, act, alpha, clamp):
    function = functools.partial(ops.bias_act, act=act, alpha=alpha, gain=-1.3, clamp=clamp)
    assert_twice_differentiable(function, leaf(2, 3, 4), leaf(3))


@pytest.mark.parametrize("act", ["lrelu", "swish"])
def test_bias_act_with_one_input_constant(leaf, act):
    x, b = leaf(2, 3), leaf(3)
    assert_twice_differentiable(lambda x: ops.bias_act(x, b.detach(), act=act), x)
    assert_twice_differentiable(lambda b: ops.bias_act(x.detach(), b, act=act), b)


@pytest.mark.parametrize(
    ("filter_shape", "arguments"),
    [
        ((4, 4), {"up": 2, "padding": [2, 1, 2, 1], "gain": 4}),
        ((5,), {"down": [2, 3], "padding": 2, "flip_filter": True}),
        ((2, 3), {"up": [3, 2], "down": 2, "padding": [-1, 4, 0, -2]}),
    ],
)
def test_upfirdn2d(leaf, filter_shape, arguments):
    f = leaf(*filter_shape).detach()
    assert_twice_differentiable(lambda x: ops.upfirdn2d(x, f, **arguments), leaf(2, 2, 5, 4))


@pytest.mark.parametrize("constant", [None, "x", "b"])
@pytest.mark.parametrize(("up", "down", "clamp"), [(2, 2, None), (3, 1, 2.0), (1, 3, 0.5)])
def test_filtered_lrelu(leaf, up, down, clamp, constant):
    fu, fd = leaf(4).detach(), leaf(2, 3).detach()
    x, b = leaf(2, 3, 5, 4), leaf(3)
    x, b = x.detach() if constant == "x" else x, b.detach() if constant == "b" else b

    def function(x, b):
        return ops.filtered_lrelu(x, fu, fd, b, up, down, [3, 1, 0, 2], clamp=clamp)

    def penalty_gradient(x, b):
        leaves = [tensor for tensor in (x, b) if tensor.requires_grad]
        return torch.autograd.grad(function(x, b).square().sum(), leaves, create_graph=True)

    assert_twice_differentiable(function, x, b)
    assert_twice_differentiable(penalty_gradient, x, b)


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("interp", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(("axes", "x_batch", "coords_batch"), [(1, 2, 1), (2, 2, 2), (3, 1, 2)])
def test_resample(leaf, axes, x_batch, coords_batch, interp, boundary):
    function = functools.partial(
        ops.resample, interp=interp, boundary=boundary, cval=0.5, units="edges"
    )
    assert_twice_differentiable(
        function, leaf(x_batch, *[3] * axes, 2), leaf(coords_batch, 5, axes)
    )


def test_resample_with_one_input_constant(leaf):
    x, coords = leaf(2, 3, 4, 2), leaf(2, 5, 2)
    assert_twice_differentiable(lambda x: ops.resample(x, coords.detach(), cval=2), x)
    assert_twice_differentiable(lambda coords: ops.resample(x.detach(), coords, cval=2), coords)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_grid_sample_matches_pytorch(leaf, mode, padding_mode, align_corners):
    inputs, dy = (leaf(2, 3, 9, 7), leaf(2, 6, 8, 2)), leaf(2, 3, 6, 8)

    def run(function):
        y = function(*inputs, mode, padding_mode, align_corners)
        return y, *torch.autograd.grad(y, inputs, dy)

    torch.testing.assert_close(run(ops.grid_sample), run(torch.nn.functional.grid_sample))


@pytest.mark.parametrize("name", ["bias_act", "filtered_lrelu"])
def test_a_bias_may_change_before_the_backward_pass_as_with_the_plugins(leaf, name):
    leaves = leaf(2, 3, 4, 4), leaf(3)
    options = {"act": "lrelu"} if name == "bias_act" else {}
    loss = getattr(ops, name)(leaves[0], b=leaves[1], **options).square().sum()
    truths = torch.autograd.grad(loss, leaves, retain_graph=True)
    with torch.no_grad():
        leaves[1].add_(1)
    torch.testing.assert_close(torch.autograd.grad(loss, leaves), truths)


def test_a_bias_that_the_slope_depends_on_may_not(leaf):
    y = ops.bias_act(leaf(2, 3), b := leaf(3), act="swish")
    with torch.no_grad():
        b.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_third_derivative_is_an_error_not_a_wrong_number(leaf):
    x = leaf(2, 3)
    (first,) = torch.autograd.grad(ops.bias_act(x, act="tanh").sum(), x, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), x, create_graph=True)
    with pytest.raises(outboard.Error, match="differentiable twice"):
        second.sum().backward()


def test_result_that_backward_does_not_need_can_change_in_place(leaf):
    x = leaf(2, 3)
    ops.bias_act(x, gain=0.5).add_(1).sum().backward()
    assert torch.all(x.grad == 0.5)


def test_writing_to_out_invalidates_saved_tensors(leaf):
    x, scale = leaf(3), leaf(3).detach()
    product = (x * scale).sum()
    ops.bias_act(scale, gain=2, out=scale)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_gradients_are_never_dropped_silently(leaf):
    x = leaf(3)
    with pytest.raises(ValueError, match=r"outboard\.torch"):
        outboard.bias_act(x)
    with pytest.raises(ValueError, match=r"^out: "):
        ops.bias_act(x, out=torch.empty_like(x))
