"""MXNet's operators in `outboard.compat`. Their values for PyTorch are in the golden tests."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

import outboard
from outboard import compat
from support import shipping

MXNET = Path(sys.prefix, "mxnet")


@pytest.mark.skipif(not MXNET.exists(), reason="./dev test installs MXNet")
def test_ndarrays_get_mxnets_own_values_and_gradients(server_on, tmp_path):
    install = "install", "--no-deps", "--target", tmp_path, shipping.wheel("linux")
    shipping.output_of(sys.executable, "-m", "pip", *install)
    script = Path(__file__).with_name("mxnet_script.py")
    for address in server_on("cpu").address, "embedded":
        environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
        said = shipping.output_of(MXNET / "bin/python", script, address, env=environment)
        assert "x: is a Symbol; pass a dense NDArray" in said


@pytest.mark.parametrize(
    "library", ["numpy", "torch", "jax.numpy", "tensorflow.experimental.numpy"]
)
@pytest.mark.parametrize("device", ["cpu"])
def test_other_arrays_come_back_as_their_kind(server, library):
    x = pytest.importorskip(library).asarray(np.float32([[[[1, 2], [3, 6]]]]))
    y = compat.AdaptiveAvgPooling2D(x, (2, 1))
    assert type(y) is type(x)
    assert np.asarray(y).ravel().tolist() == [1.5, 4.5]


def test_missing_arguments_are_named():
    x, rois = np.ones((1, 1, 4, 4)), np.zeros((1, 5))
    with pytest.raises(outboard.InvalidArgumentError, match=r"^output_dim: is missing"):
        compat.DeformablePSROIPooling(x, rois, spatial_scale=1, no_trans=True)
    with pytest.raises(outboard.InvalidArgumentError, match=r"^trans: is missing"):
        compat.DeformablePSROIPooling(x, rois, None, 1, 1, 1, 1)
