"""Integers and bool through JAX and TensorFlow, carried by the operator that takes them all."""

import contextlib

import numpy as np
import pytest

import outboard
from outboard._adapters import any_array
from outboard._core.call import Call
from support.integers import INTEGERS_AND_BOOL, any_bits
from support.jax_setup import jax

ARRAYS = [any_bits(dtype)[:8] for dtype in INTEGERS_AND_BOOL]


@pytest.fixture(autouse=True)
def _embedded():
    with contextlib.closing(outboard.connect("embedded")):
        yield


def copies(arrays):
    return [any_array.apply(Call("copy", {}, {"x": x}))[0] for x in arrays]


def assert_unchanged(results):
    for result, x in zip(results, ARRAYS, strict=True):
        np.testing.assert_array_equal(np.asarray(result), x, strict=True)


def test_jax():
    jax.config.update("jax_enable_x64", True)
    try:
        assert_unchanged(jax.jit(copies)(ARRAYS))
    finally:
        jax.config.update("jax_enable_x64", False)


@pytest.mark.parametrize("way", ["eager", "graph", "xla", "callbacks"])
def test_tensorflow(way, monkeypatch):
    tf = pytest.importorskip("tensorflow")
    calls = pytest.importorskip("outboard._adapters.tensorflow.calls")
    if way == "xla" and not calls.xla._REGISTERED:
        pytest.skip("this TensorFlow's XLA is too old")
    if way == "callbacks":
        monkeypatch.setattr(calls.operations, "AVAILABLE", False)
    function = tf.function(copies, autograph=False, jit_compile=way == "xla")
    assert_unchanged((function if way in ("graph", "xla") else copies)([*map(tf.constant, ARRAYS)]))
