"""ms_deform_attn as a user meets it. The kernels' own tests are in kernels/attention_test.cc."""

import math

import numpy as np
import pytest
import torch

import outboard
import outboard.torch as ops
from support.attention import Problem, by_grid_sample, with_gradients

pytestmark = [pytest.mark.usefixtures("engine"), pytest.mark.timeout(120)]

ENCODER = Problem(2, ((19, 27), (10, 14), (5, 7)), heads=3, channels=32, points=4)
IMAGE = [[[[1.0]], [[2.0]], [[3.0]], [[5.0]]]]  # One level of 2 × 2.


def sample(device, u, v, shapes=((2, 2),), starts=(0,)):
    """y and the three gradients, for one sample with a weight of 2."""
    inputs = IMAGE, shapes, starts, [[[[[[u, v]]]]]], [[[[[2.0]]]]]
    found = with_gradients(ops.ms_deform_attn, [torch.tensor(i, device=device) for i in inputs])
    return [tensor.flatten().tolist() for tensor in found]


def test_worked_example(device):
    assert sample(device, 0.5, 0.25) == [[3], [1, 1, 0, 0], [4, 10], [1.5]]
    assert sample(device, 1.0, 0.75) == [[5], [0, 0, 0, 1], [-20, -10], [2.5]]


@pytest.mark.parametrize("far", [-0.3, 1.25, 2.0**31, -(2.0**32), 3e38, math.inf, -math.inf])
def test_outside_is_zero(device, far):
    assert sample(device, far, 0.5) == sample(device, 0.5, far) == [[0], [0] * 4, [0, 0], [0]]


def test_nan_location_shows_and_spares_the_values_gradient(device):
    y, for_value, for_location, for_weight = sample(device, 0.5, math.nan)
    assert np.isnan([*y, *for_location, *for_weight]).all()
    assert for_value == [0] * 4


@pytest.mark.parametrize(
    ("shapes", "starts"),
    [
        ([[2, 3]], [0]),
        ([[2, 2]], [1]),
        ([[-2, -2]], [0]),
        ([[2**32, 2**32]], [0]),
        ([[1, 1]], [-1]),
    ],
)
def test_level_that_does_not_fit(device, shapes, starts):
    if device == "cpu":
        with pytest.raises(outboard.InvalidArgumentError, match="within value's 4 pixels"):
            sample(device, 0.5, 0.5, shapes, starts)
    else:
        assert np.isnan([found[0] for found in sample(device, 0.5, 0.5, shapes, starts)]).all()
    assert sample(device, 0.5, 0.25)[0] == [3]


@pytest.mark.parametrize(
    ("place", "change", "field"),
    [
        (0, lambda value: value[0], "value"),
        (1, lambda shapes: shapes.float(), "spatial_shapes"),
        (1, lambda _: [[19, 27], [10, 14], [5, 7.5]], "spatial_shapes"),
        (2, lambda starts: starts[:2], "level_start_index"),
        (3, lambda locations: locations[:, :, :2], "sampling_locations"),
        (3, lambda locations: locations.double(), "sampling_locations"),
        (4, lambda weights: weights[:, 1:], "attention_weights"),
    ],
)
def test_refusal_names_the_argument(device, place, change, field):
    inputs = ENCODER.inputs(device)
    inputs[place] = change(inputs[place])
    with pytest.raises(outboard.InvalidArgumentError, match=f"^{field}: "):
        ops.ms_deform_attn(*inputs)


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(
    ("dtype", "limit"),
    [(torch.float16, 5e-4), (torch.bfloat16, 4e-3), (torch.float32, 2e-6), (torch.float64, 1e-9)],
)
def test_encoder_agrees_with_grid_sample(device, dtype, limit, deterministic):
    inputs = ENCODER._replace(dtype=dtype).inputs(device)
    inputs[1:3] = [table.int() for table in inputs[1:3]] if deterministic else inputs[1:3]

    def ours(*tensors):
        return ops.ms_deform_attn(*tensors, deterministic=deterministic)

    found = with_gradients(ours, inputs)
    wide = [t.double() if t.is_floating_point() else t for t in inputs]
    truths = with_gradients(by_grid_sample, wide)
    for got, truth, like in zip(found, truths, (inputs[0], inputs[0], *inputs[3:]), strict=True):
        assert got.dtype == like.dtype
        assert (got - truth).norm() < limit * truth.norm()
    if deterministic:
        assert all(map(torch.equal, found, with_gradients(ours, inputs)))


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_tables_may_stay_on_the_host(device):
    value, shapes, starts, *samples = ENCODER.inputs(device)
    y = ops.ms_deform_attn(value, shapes.cpu(), starts.tolist(), *samples)
    assert torch.equal(y, ops.ms_deform_attn(value, shapes, starts, *samples))
