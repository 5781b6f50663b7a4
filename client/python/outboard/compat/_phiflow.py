"""PhiFlow's and PhiML's TensorFlow kernel."""

from typing import Any

import tensorflow as tf

import outboard.tensorflow as ops
from outboard.compat._phiml import BOUNDARIES

_NAMES = {**BOUNDARIES, "zero": "constant", "wrap": "circular"}


def use_cuda(inputs: Any) -> bool:
    return bool(3 <= len(inputs.shape) <= 5 and tf.as_dtype(inputs.dtype).is_floating)


def _renamed(boundary: Any) -> Any:
    if isinstance(boundary, str):
        return _NAMES.get(boundary.lower(), boundary.lower())
    return [_renamed(part) for part in boundary]


def resample_cuda(
    inputs: Any, sample_coords: Any, boundary: Any = None, extrapolation: Any = None
) -> Any:
    modes = _renamed(extrapolation or boundary)
    # Like the original, it reads as many entries as there are spatial axes.
    modes = modes if isinstance(modes, str) else modes[: len(inputs.shape) - 2]
    return ops.resample(inputs, sample_coords, boundary=modes)
