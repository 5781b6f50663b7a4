"""Arguments as users give them have their obvious meaning, or are refused."""

import inspect
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
import torch

import outboard
import outboard.torch
from support import running_python

pytestmark = pytest.mark.usefixtures("engine")
ONES = np.ones((1, 1, 6, 6), np.float32)
BLUR = outboard.setup_filter([1, 3, 3, 1])


@pytest.mark.parametrize(
    ("gain", "inside"),
    [
        (None, 1),
        (Fraction(1, 2), 0.5),
        (np.uint8(100), 100),
        (np.array(3.0), 3),
        (torch.tensor(3.0), 3),
    ],
)
@pytest.mark.parametrize("module", [outboard, outboard.torch])
def test_upsampling_keeps_the_magnitude_with_any_number_for_gain(module, gain, inside):
    assert float(module.upsample2d(ONES, BLUR, gain=gain)[0, 0, 5, 5]) == pytest.approx(inside)


@pytest.mark.parametrize("gain", ["2", [2], np.array([2.0]), Decimal(2), 2j])
def test_upsampling_refuses_any_other_gain(gain):
    with pytest.raises(outboard.InvalidArgumentError, match=r"^gain: "):
        outboard.upsample2d(ONES, BLUR, gain=gain)


RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(1, 3, 8, 3)).astype(np.float32)
POINTS = RANDOM.uniform(-1.5, 1.5, size=(1, 4, 4, 2)).astype(np.float32)
WEIGHTS = RANDOM.normal(size=(3, 3, 3, 2)).astype(np.float32)
PLACES = RANDOM.uniform(size=(1, 2, 8, 1, 2, 2)).astype(np.float32)
OPERANDS = {
    "adaptive_avg_pool2d": (X,),
    "adjust_hsv_in_yiq": (X,),
    "bias_act": (X, [1, 2, 3]),
    "conv2d_resample": (X, WEIGHTS.T),
    "conv_downsample_2d": (X, WEIGHTS),
    "correlation": (X, X),
    "deform_conv2d": (X, X[:, :2], WEIGHTS[:1, :1].T),
    "deformable_psroi_pooling": (X, [[0, 0, 0, 2, 5]], np.ones((1, 2, 1, 1), np.float32)),
    "downsample2d": (X, BLUR),
    "filter2d": (X, BLUR),
    "filtered_lrelu": (X,),
    "filtered_snake": (X[..., 0], [1, 2, 3], [3, 2, 1], BLUR[0], BLUR[1]),
    "grid_sample": (X, POINTS),
    "modulated_conv2d": (X, WEIGHTS.T, X[:, :, 0, 0]),
    "ms_deform_attn": (X, [[1, 3]], [0], PLACES, PLACES[..., 0]),
    "resample": (X, POINTS),
    "upfirdn2d": (X, BLUR[:2, :2]),
    "upsample2d": (X, BLUR),
    "upsample_conv_2d": (X, WEIGHTS),
}


@pytest.mark.parametrize("name", OPERANDS)
def test_none_is_the_default_or_is_refused(name):
    function, operands = getattr(outboard, name), OPERANDS[name]
    expected = function(*operands)
    for parameter in list(inspect.signature(function).parameters)[len(operands) :]:
        try:
            result = function(*operands, **{parameter: None})
        except outboard.InvalidArgumentError:
            continue
        assert np.array_equal(result, expected), parameter


MASKED = np.ma.array([1.0, 2.0], mask=[False, True])


@pytest.mark.parametrize(
    "x",
    [MASKED, [MASKED], [1.0, np.ma.masked], [[1.0, None]], ["1.5"], [np.array([None])]],
    ids=["masked", "masked in a list", "masked element", "None", "text", "objects"],
)
@pytest.mark.parametrize("module", [outboard, outboard.torch])
def test_what_is_not_all_numbers_is_refused(module, x):
    with pytest.raises(outboard.InvalidArgumentError, match=r"^x: "):
        module.bias_act(x)
    with pytest.raises(outboard.InvalidArgumentError, match=r"^f: "):
        module.setup_filter(x)


def test_masks():
    with pytest.raises(outboard.InvalidArgumentError, match=r"^out: has masked"):
        outboard.bias_act(np.ones(2), out=MASKED.copy())
    assert outboard.bias_act(np.ma.array([1.0, 2.0]), gain=2).tolist() == [2, 4]


def test_integers_do_not_wrap():
    steps = np.zeros((1, 1, 1), np.int32)
    with pytest.raises(outboard.InvalidArgumentError, match=r"^max_sequence_lengths: "):
        outboard.gather_tree(steps, steps, [np.int64(2**32)], 0)


RESIDENT = """
import sys, torch, outboard
outboard.connect(sys.argv[1])
kept = outboard.resident(torch.tensor([[1.5, -3], [2**-20, 7]], dtype=torch.bfloat16).T)
assert kept.numpy().tolist() == [[1.5, 2**-20], [-3, 7]]
sys.modules["ml_dtypes"] = None
assert kept.numpy().tolist() == [[1.5, 2**-20], [-3, 7]]
assert kept.numpy().dtype == kept.dtype == "float32"
"""


def test_resident_bfloat16_comes_back(engine):
    with running_python(RESIDENT, engine.address) as process:
        output = process.communicate(timeout=100)[0]
    assert process.returncode == 0, output
