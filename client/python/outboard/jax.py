"""Outboard's operators for JAX arrays, differentiable twice."""

from outboard import _jax_adapter
from outboard._filters import setup_filter
from outboard._operators import Operators as _Operators

_operators = _Operators(_jax_adapter.apply)
bias_act = _operators.bias_act
upfirdn2d = _operators.upfirdn2d
filter2d = _operators.filter2d
upsample2d = _operators.upsample2d
downsample2d = _operators.downsample2d
filtered_lrelu = _operators.filtered_lrelu
resample = _operators.resample
grid_sample = _operators.grid_sample

__all__ = [
    "bias_act",
    "downsample2d",
    "filter2d",
    "filtered_lrelu",
    "grid_sample",
    "resample",
    "setup_filter",
    "upfirdn2d",
    "upsample2d",
]
