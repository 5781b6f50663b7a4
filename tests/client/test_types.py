"""Integers and bool on every path, carried by the one built-in operator that takes them all."""

import numpy as np
import pytest
import torch

import outboard
from outboard._adapters import any_array
from outboard._core import dlpack
from outboard._core.call import Call
from support.integers import INTEGERS_AND_BOOL, any_bits


def copied(x, out=None):
    return any_array.apply(Call("copy", {}, {"x": x}), out)[0]


def test_every_bit_survives_strided_copies(engine, device):
    for dtype in INTEGERS_AND_BOOL:
        x = any_bits(dtype)
        for view in x, x.T, x[::2, 1::3], x[::-1]:
            np.testing.assert_array_equal(copied(view), view, strict=True)
        np.testing.assert_array_equal(copied(x.T, np.empty_like(x)), x.T, strict=True)
        np.testing.assert_array_equal(outboard.resident(x).numpy(), x, strict=True)
        if hasattr(torch, dtype):  # The wider unsigned types came with PyTorch 2.3.
            result = copied(torch.from_numpy(x).to(device).T[1:, ::2])
            np.testing.assert_array_equal(result.cpu().numpy(), x.T[1:, ::2], strict=True)


def test_dlpack_names_each_type():
    for dtype in INTEGERS_AND_BOOL:
        assert dlpack.view_of("x", any_bits(dtype)).spec.dtype == dtype


def test_operators_on_floats_name_the_remedy(engine):
    for dtype in INTEGERS_AND_BOOL:
        with pytest.raises(outboard.InvalidArgumentError, match=f"^x: is {dtype}; .* float32"):
            outboard.bias_act(np.ones((2, 2), dtype))
    with pytest.raises(outboard.InvalidArgumentError, match=r"^x: is complex64; .* float32"):
        outboard.bias_act(np.ones((2, 2), np.complex64))
    with pytest.raises(outboard.InvalidArgumentError, match=r"^up: is the floats \[2, 2.5\]; give"):
        outboard.upfirdn2d(np.ones((1, 1, 2, 2)), None, up=[2, 2.5])


def test_server_of_the_first_revision_is_sent_nothing_newer(server):
    engine = outboard._dispatch.connection.current()._engine()
    assert engine.info.protocol_revision > 0
    engine.info.ClearField("protocol_revision")
    with pytest.raises(outboard.InvalidArgumentError, match=r"^x: is int64, .* upgrade the server"):
        copied(np.int64([1]))
    with pytest.raises(outboard.InvalidArgumentError, match=r"^up: .* no lists of floats"):
        outboard.upfirdn2d(np.ones((1, 1, 2, 2)), None, up=[2, 2.5])
    assert copied(np.uint8([7])) == 7
