"""Import `jax` from here, before anything has run on it: that fixes its devices."""

import os
import sys

import numpy as np
import pytest

from support import running_python

os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.02")  # Other tests need the GPU too.
jax = pytest.importorskip("jax")
pytest.importorskip("jax.export")  # Which JAX 0.7 does not import by itself.
ops = pytest.importorskip("outboard.jax")
jax.config.update("jax_num_cpu_devices", 4)


def first_device(kind):
    try:
        return jax.devices(kind)[0]
    except RuntimeError:
        pytest.skip("this JAX has no CUDA plugin")


def mesh_of(kind="Auto", **sizes):
    """Of the CPU's devices."""
    devices = np.reshape(jax.devices("cpu")[: np.prod([*sizes.values()])], [*sizes.values()])
    kinds = (getattr(jax.sharding.AxisType, kind),) * len(sizes)
    return jax.sharding.Mesh(devices, tuple(sizes), axis_types=kinds)


def sharded(array, mesh, *axes):
    return jax.device_put(array, jax.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes)))


def assert_close(results, truths):
    """Trees of arrays, to the tolerance of `layers.assert_matches`."""
    # Reading a replicated array waits for only one device. The others may yet fail, or still be
    # calling when the test closes its connection.
    jax.block_until_ready((results, truths))
    assert jax.tree.structure(results) == jax.tree.structure(truths)
    assert jax.tree.leaves(truths)
    for got, truth in zip(jax.tree.leaves(results), jax.tree.leaves(truths), strict=True):
        assert (got.shape, got.dtype) == (truth.shape, truth.dtype)
        truth = np.asarray(truth)
        assert np.isfinite(truth).all()
        np.testing.assert_allclose(got, truth, rtol=0, atol=2e-5 * np.abs(truth).max())


def output_of(script, *arguments, before="", address="embedded", device="cpu"):
    """Runs the script in a new process, which has these helpers and those of `layers`."""
    code = f"""
import sys
sys.path[:] = {sys.path!r}
{before}
import outboard
from support.jax_setup import *
from support.layers import *
outboard.connect({address!r})
{script}
"""
    platforms = {"JAX_PLATFORMS": "cpu"} if device == "cpu" else {}
    with running_python(code, *arguments, env=os.environ | platforms) as process:
        output = process.communicate(timeout=100)[0]
    assert process.returncode == 0, output
    return output
