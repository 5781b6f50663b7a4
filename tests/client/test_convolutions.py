"""upsample_conv_2d and conv_downsample_2d."""

import contextlib
import functools
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.nn import functional

import outboard
import outboard.torch as ops
from support import convolutions as composed
from support import growth

BOTH = pytest.mark.parametrize("name", ["upsample_conv_2d", "conv_downsample_2d"])
BLUR = [1, 3, 3, 1]


@pytest.fixture
def leaf(engine, device):
    return lambda *shape: torch.randn(shape, dtype=torch.float64).to(device).requires_grad_()


@BOTH
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"act_gain": 3, "padding": 1},
        {"act": "lrelu", "clamp": 1.5, "data_format": "NHWC"},
        {"act": "lrelu", "alpha": -0.5, "factor": 3},
        {"act": "swish", "gain": 0.5, "data_format": "NHWC"},
    ],
    ids=str,
)
@pytest.mark.parametrize("constant", [None, "x", "w", "no bias"])
def test_two_derivatives(leaf, name, arguments, constant):
    def layer(x, w, b=None):
        return getattr(ops, name)(x, w, BLUR, b=b, **arguments)

    leaves = {"x": leaf(2, 6, 6, 6), "w": leaf(3, 3, 3, 4), "no bias": leaf(4)}
    inputs = [t.detach() if key == constant else t for key, t in leaves.items()]
    inputs = inputs[:2] if constant == "no bias" else inputs
    assert gradcheck(layer, inputs, fast_mode=True, nondet_tol=1e-10)
    assert gradgradcheck(layer, inputs, fast_mode=True, nondet_tol=1e-10)


@BOTH
@pytest.mark.parametrize(
    ("dtype", "limit"), [(torch.float32, 1e-5), (torch.float16, 2e-3), (torch.bfloat16, 1.6e-2)]
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("size", "groups"), [(3, 1), (3, 4), (1, 1)])
def test_layer_matches_pytorch(engine, device, name, dtype, limit, layout, size, groups):
    x = torch.randn(3, 32, 22, 18, device=device).to(dtype, memory_format=layout)
    w = (torch.randn(size, size, 32 // groups, 40, device=device) / 8).to(dtype)
    blur = ops.setup_filter(BLUR, device)

    def results(function, *leaves):
        y = function(*[t.requires_grad_() for t in leaves], blur)
        return y, *torch.autograd.grad(y, leaves, y.detach())

    truths = results(getattr(composed, name), x.double(), w.double())
    found = results(getattr(ops, name), x, w)
    assert found[0].is_contiguous(memory_format=layout)
    for got, truth in zip(found, truths, strict=True):
        assert got.dtype == dtype
        assert (got - truth).norm() < limit * truth.norm()


@BOTH
@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize("deterministic", [False, True])
def test_large_layer_is_right_while_its_engines_race_and_after(engine, name, deterministic):
    leaves = torch.randn(8, 72, 40, 36, device="cuda"), torch.randn(3, 3, 72, 136, device="cuda")
    blur = ops.setup_filter(BLUR, "cuda")

    def results(function, dtype, **arguments):
        x, w = (leaf.half().to(dtype).requires_grad_() for leaf in leaves)
        y = function(x, w / 64, blur, **arguments)
        return y, *torch.autograd.grad(y, (x, w), y.detach() / 64)

    truths = results(getattr(composed, name), torch.float64)
    runs = []
    for _ in range(3):
        runs.append(results(getattr(ops, name), torch.float16, deterministic=deterministic))
        for got, truth in zip(runs[-1], truths, strict=True):
            assert (got - truth).norm() < 2e-3 * truth.norm()
    if deterministic:
        torch.testing.assert_close(runs[0], runs[-1], rtol=0, atol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("warm_ups", [1, 3])
def test_graph_captures_a_layer_whatever_the_state_of_its_race(warm_ups):
    x = torch.randn(8 + warm_ups, 64, 32, 32, device="cuda")
    w = torch.randn(3, 3, 64, 64, device="cuda") / 24
    graph = torch.cuda.CUDAGraph()
    with contextlib.closing(outboard.connect("embedded")):
        for _ in range(warm_ups):
            expected = 2 * ops.upsample_conv_2d(x, w).cpu()
        with torch.cuda.graph(graph):
            y = ops.upsample_conv_2d(x, w)
        x *= 2
        graph.replay()
        torch.testing.assert_close(y.cpu(), expected, rtol=1e-4, atol=1e-4)


@BOTH
def test_fused_activation_is_a_bias_act(leaf, name):
    layer = functools.partial(getattr(ops, name), leaf(2, 3, 8, 8), leaf(3, 3, 3, 5), BLUR)
    b = leaf(5)
    expected = ops.bias_act(layer(), b, 1, "lrelu", 0.1, 2, 3)
    torch.testing.assert_close(layer(b=b, act="lrelu", alpha=0.1, act_gain=2, clamp=3), expected)


@BOTH
def test_empty_batch_gives_the_weights_no_gradient(leaf, name):
    w = leaf(3, 3, 2, 4)
    getattr(ops, name)(leaf(0, 2, 8, 8), w).sum().backward()
    assert w.grad.shape == w.shape
    assert not w.grad.any()


@BOTH
@pytest.mark.parametrize(
    ("w", "arguments", "message"),
    [
        ((3, 3, 4, 4), {}, "w: takes 4 channels a group, which do not divide x's 6"),
        ((3, 3, 2, 4), {}, "w: has 4 output channels in 3 groups"),
        ((4, 6, 3, 3), {}, r"w: .* pass \[size, size, in_channels / groups, out_channels\]"),
        ((3, 3, 6, 4), {"b": [1, 2]}, "b: .* one bias for each of the 4 output channels"),
        ((3, 3, 6, 4), {"k": [[1, 2]]}, "k: .* square"),
        ((3, 3, 6, 4), {"factor": 0}, "factor: is 0"),
        ((3, 3, 6, 4), {"padding": -9}, "padding: -9 leaves no output"),
        ((3, 3, 6, 4), {"act": "gelu"}, "act: 'gelu'"),
        ((3, 3, 6, 4), {"data_format": "CHWN"}, "data_format: "),
    ],
)
def test_refusals(leaf, name, w, arguments, message):
    with pytest.raises(outboard.InvalidArgumentError, match=message):
        getattr(ops, name)(leaf(1, 6, 8, 8), leaf(*w), **arguments)


def test_example_block_needs_no_framework_and_one_upload(server):
    example = runpy.run_path(Path(__file__).parents[2] / "examples/stylegan2_block.py")
    x, *layers = inputs = example["random_inputs"]()
    outboard.connect(server.addresses[1])
    moved = growth(server, "outboard_copied_bytes_total", reason="inline")
    results = example["block"](*inputs)
    given = sum(array.nbytes for array in (x, *results, *np.ravel(np.array(layers, object))))
    assert 0 <= moved() - given < 100  # The filters.

    x, (up, same, rgb) = torch.tensor(x), ([*map(torch.tensor, layer)] for layer in layers)
    x = composed.upsample_conv_2d(x, up[0], ops.setup_filter(BLUR)) + up[1][:, None, None]
    x = functional.leaky_relu(x, 0.2) * 2**0.5
    x = functional.conv2d(x, same[0].permute(3, 2, 0, 1), same[1], padding=1)
    x = functional.leaky_relu(x, 0.2) * 2**0.5
    image = functional.conv2d(x, rgb[0].permute(3, 2, 0, 1), rgb[1])
    torch.testing.assert_close([*map(torch.tensor, results)], [x, image], rtol=1e-4, atol=1e-4)
