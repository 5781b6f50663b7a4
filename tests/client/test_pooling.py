"""adaptive_avg_pool2d and deformable_psroi_pooling."""

import functools

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import outboard
import outboard.torch as ops

pytestmark = pytest.mark.usefixtures("engine")

ROIS = [[0, 2, 1, 13, 11], [1, -3, 4, 9, 30], [1, 40, 40, 50, 50]]
pool = functools.partial(
    ops.deformable_psroi_pooling,
    spatial_scale=0.5,
    group_size=2,
    pooled_size=3,
    sample_per_part=2,
    trans_std=0.1,
)


@pytest.fixture
def leaf(device):
    return lambda *shape: torch.randn(shape, dtype=torch.float64).to(device).requires_grad_()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("size", [1, 7, (3, 40), (64, 61), (130, 5)])
@pytest.mark.parametrize(("dtype", "limit"), [(torch.float32, 1e-6), (torch.float16, 1e-3)])
def test_adaptive_pooling_matches_pytorch(leaf, layout, size, dtype, limit):
    def results(function, x):
        y = function(x, size)
        return y, *torch.autograd.grad(y, x, y.detach() * 100)

    x = leaf(3, 24, 64, 61).to(dtype, memory_format=layout)
    truths = results(torch.nn.functional.adaptive_avg_pool2d, x.double())
    for got, truth in zip(results(ops.adaptive_avg_pool2d, x), truths, strict=True):
        assert (got - truth).norm() < limit * truth.norm()


@pytest.mark.parametrize("size", [0, (2, -1), (1, 2, 3), 1.5])
def test_bad_output_size(leaf, size):
    with pytest.raises(outboard.InvalidArgumentError, match=r"^output_size: "):
        ops.adaptive_avg_pool2d(leaf(1, 1, 4, 4), size)


@pytest.mark.parametrize("constant", [None, "x", "trans"])
def test_boxes_have_two_derivatives(leaf, constant):
    leaves = {"x": leaf(2, 8, 9, 8), "trans": leaf(3, 4, 3, 3)}
    inputs = [t.detach() if name == constant else t for name, t in leaves.items()]
    for check in gradcheck, gradgradcheck:
        assert check(lambda x, t: pool(x, ROIS, t), inputs, fast_mode=True, nondet_tol=1e-12)


def test_boxes_get_a_zero_gradient(leaf, device):
    rois = torch.tensor(ROIS, device=device).double().requires_grad_()
    pool(leaf(2, 8, 9, 8), rois).sum().backward()
    assert rois.grad.tolist() == [[0] * 5] * 3


@pytest.mark.parametrize("index", [2, -1, 0.5, np.nan, 1e30])
def test_bad_box_index_on_the_host_is_refused(index):
    with pytest.raises(outboard.InvalidArgumentError, match=r"^rois: box 1 has batch index"):
        outboard.deformable_psroi_pooling(np.ones((2, 1, 4, 4)), [ROIS[0], [index, 0, 0, 3, 3]])
    assert outboard.deformable_psroi_pooling(np.ones((2, 1, 9, 9)), ROIS[:1]).item() == 1


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("index", [2, -1, 0.5, np.nan, 1e30])
def test_bad_box_index_on_the_gpu_gives_nan(index):
    x = torch.ones(2, 1, 9, 9, device="cuda", requires_grad=True)
    y = ops.deformable_psroi_pooling(x, [ROIS[0], [index, 0, 0, 3, 3]])
    y.backward(torch.ones_like(y))
    assert y.flatten().isnan().tolist() == [False, True]
    assert x.grad.sum() == 1


@pytest.mark.parametrize(
    ("x", "trans", "arguments", "message"),
    [
        ((2, 6, 9, 8), None, {}, r"x: has 6 channels; pass output_dim \* group_size\^2"),
        ((2, 8, 9, 8), None, {"output_dim": 3}, r"x: has 8 channels; .* 3 \* 4"),
        ((2, 8, 9, 8), None, {"group_size": 0}, "group_size: is 0"),
        ((2, 8, 9, 8), (3, 6, 3, 3), {}, "trans: .* the classes divide output_dim"),
        ((2, 8, 9, 8), (2, 2, 3, 3), {}, r"trans: .* pass \[3, 2 \* classes, 3, 3\]"),
    ],
)
def test_refusals(leaf, x, trans, arguments, message):
    with pytest.raises(outboard.InvalidArgumentError, match=message):
        pool(leaf(*x), ROIS, trans and leaf(*trans), **arguments)
