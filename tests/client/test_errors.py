"""Bad arguments are refused with their name, their value and a remedy."""

import pickle

import numpy as np
import pytest

import outboard
from outboard import bias_act, grid_sample, resample, setup_filter, upfirdn2d, upsample2d

X = np.ones((2, 3, 4, 5), np.float32)
F = np.ones((4, 4), np.float32)
POINTS = np.ones((2, 6, 2), np.float32)

BAD_CALLS = [
    ("x", "int32", lambda: bias_act(X.astype(np.int32))),
    ("x", "str", lambda: bias_act("image.png")),
    ("x", "NoneType", lambda: bias_act(None)),
    ("b", "[4]", lambda: bias_act(X, np.ones(4, np.float32))),
    ("b", "[1, 3]", lambda: bias_act(X, np.ones((1, 3), np.float32))),
    ("b", "float64", lambda: bias_act(X, np.ones(3))),
    ("dim", "4", lambda: bias_act(X, [1, 2, 3], dim=4)),
    ("dim", "1.5", lambda: bias_act(X, [1, 2, 3], dim=1.5)),
    ("act", "'gelu'", lambda: bias_act(X, act="gelu")),
    ("act", r"'a\x0ab'", lambda: bias_act(X, act="a\nb")),
    ("act", "function", lambda: bias_act(X, act=lambda z: z)),
    ("gain", "nan", lambda: bias_act(X, gain=float("nan"))),
    ("gain", "'2'", lambda: upsample2d(X, F, gain="2")),
    ("clamp", "-1", lambda: bias_act(X, clamp=-1)),
    ("out", "[2, 3]", lambda: bias_act(X, out=np.empty((2, 3), np.float32))),
    ("out", "float64", lambda: bias_act(X, out=np.empty(X.shape))),
    ("out", "read-only", lambda: bias_act(X, out=np.broadcast_to(X, X.shape))),
    ("x", "[3, 4, 5]", lambda: upfirdn2d(X[0], F)),
    ("f", "[0]", lambda: upfirdn2d(X, [])),
    ("f", "[2, 3, 4, 5]", lambda: upsample2d(X, X)),
    ("up", "[0]", lambda: upfirdn2d(X, F, up=0)),
    ("up", "2.0", lambda: upsample2d(X, F, up=2.0)),
    ("up", str(2**40), lambda: upfirdn2d(X, F, up=2**40)),
    ("down", "[1, 2, 3]", lambda: upfirdn2d(X, F, down=[1, 2, 3])),
    ("padding", "[1, 2, 3]", lambda: upfirdn2d(X, F, padding=[1, 2, 3])),
    ("padding", "[1, 2, 3]", lambda: upsample2d(X, F, padding=[1, 2, 3])),
    ("padding", str(2**62), lambda: upfirdn2d(X, F, padding=2**62)),
    ("padding", str(2**70), lambda: upfirdn2d(X, F, padding=2**70)),
    ("padding.x", "(-1, -2)", lambda: upfirdn2d(X, F, padding=[-1, -2, 0, 0])),
    ("y", "2^48", lambda: upfirdn2d(X, F, padding=2**40)),
    ("up", "0", lambda: outboard.filtered_lrelu(X, up=0)),
    ("down", "[2, 2]", lambda: outboard.filtered_lrelu(X, down=[2, 2])),
    ("gain", "0", lambda: outboard.filtered_lrelu(X, gain=0)),
    ("slope", "-1", lambda: outboard.filtered_lrelu(X, slope=-1)),
    ("b", "[2]", lambda: outboard.filtered_lrelu(X, b=[1, 2])),
    ("fd", "[0]", lambda: outboard.filtered_lrelu(X, fd=[])),
    ("padding.x", "(0, 0)", lambda: outboard.filtered_lrelu(X, F, F)),
    ("x", "[4, 5]", lambda: resample(X[0, 0], POINTS)),
    ("x", "[2, 0, 4, 5]", lambda: resample(X[:, :0], POINTS, boundary="reflect")),
    ("coords", "[2, 6, 1]", lambda: resample(X, POINTS[..., :1])),
    ("coords", "batch 3", lambda: resample(X, np.ones((3, 6, 2), np.float32))),
    ("coords", "float64", lambda: resample(X, POINTS.astype(float))),
    ("coords", "missing", lambda: resample(X, None)),
    ("coords_axis", "0", lambda: resample(X, POINTS, coords_axis=0)),
    ("interp", "'area'", lambda: resample(X, POINTS, interp="area")),
    ("boundary", "'wrap'", lambda: resample(X, POINTS, boundary="wrap")),
    ("boundary", "3 modes", lambda: resample(X, POINTS, boundary=["reflect"] * 3)),
    ("boundary", "reflect", lambda: resample(X, POINTS, boundary=[("reflect", "constant")])),
    (
        "boundary",
        "axis 0",
        lambda: resample(X, POINTS, boundary=[("reflect", "constant"), "reflect"], edge="fold"),
    ),
    ("cval", "1", lambda: resample(X, POINTS, cval=1, edge="open")),
    ("mode", "'linear'", lambda: grid_sample(X, POINTS, mode="linear")),
    ("f", "sums to 0", lambda: setup_filter([1, -1])),
    ("separable", "[4, 4]", lambda: setup_filter(F, separable=True)),
    ("shape", "-1", lambda: outboard.shared_empty((2, -1))),
]


@pytest.mark.parametrize(("field", "value", "call"), BAD_CALLS)
def test_refusal(engine, field, value, call):
    with pytest.raises(outboard.InvalidArgumentError) as refusal:
        call()
    problem, _, remedy = str(refusal.value).partition("; ")
    assert isinstance(refusal.value, ValueError)
    assert refusal.value.code in ("INVALID_ARGUMENT", "OUT_OF_RANGE")
    assert refusal.value.field == field
    assert problem.startswith(f"{field}: ")
    assert value in problem
    assert remedy
    assert bias_act(X).sum() == X.size


def test_errors_cross_process_boundaries():
    error = pickle.loads(pickle.dumps(outboard.InvalidArgumentError("x: bad", "OUT_OF_RANGE", "x")))
    assert (str(error), error.code, error.field) == ("x: bad", "OUT_OF_RANGE", "x")


def test_shared_memory_beyond_the_machines():
    with pytest.raises(outboard.ResourceExhaustedError):
        outboard.shared_empty(2**44)
