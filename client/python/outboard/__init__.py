"""GPU operators that live outside the framework.

The functions here take NumPy, CuPy or other DLPack arrays, run on an Outboard server, and return
the same kind of array. `outboard.torch` has the same functions, differentiable twice.
"""

from outboard import compat
from outboard._connection import Connection, connect
from outboard._errors import (
    CopyWarning,
    DeadlineExceededError,
    Error,
    InvalidArgumentError,
    ResourceExhaustedError,
    ServerUnavailableError,
    SlowKernelWarning,
)
from outboard._filters import setup_filter
from outboard._operators import Operators as _Operators
from outboard._program import apply as _apply
from outboard._program import program, resident
from outboard._resident import ResidentArray
from outboard._shared_memory import shared_empty

_operators = _Operators(_apply)
bias_act = _operators.bias_act
upfirdn2d = _operators.upfirdn2d
filter2d = _operators.filter2d
upsample2d = _operators.upsample2d
downsample2d = _operators.downsample2d
filtered_lrelu = _operators.filtered_lrelu
resample = _operators.resample
grid_sample = _operators.grid_sample

__all__ = [
    "Connection",
    "CopyWarning",
    "DeadlineExceededError",
    "Error",
    "InvalidArgumentError",
    "ResidentArray",
    "ResourceExhaustedError",
    "ServerUnavailableError",
    "SlowKernelWarning",
    "bias_act",
    "compat",
    "connect",
    "downsample2d",
    "filter2d",
    "filtered_lrelu",
    "grid_sample",
    "program",
    "resample",
    "resident",
    "setup_filter",
    "shared_empty",
    "upfirdn2d",
    "upsample2d",
]
