"""GPU operators that live outside the framework.

The functions here take NumPy, CuPy or other DLPack arrays, run on an Outboard server, and return
the same kind of array. `outboard.torch` has the same functions, differentiable twice.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from outboard import _frameworks, compat, ops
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
from outboard._program import apply as _apply
from outboard._program import program, resident
from outboard._resident import ResidentArray
from outboard._shared_memory import shared_empty

if _TYPE_CHECKING:
    from outboard._operators import *  # noqa: F403

_signatures = _frameworks.operators_for("arrays", _apply)
globals().update(_frameworks.functions_of(_signatures))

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
    "compat",
    "connect",
    "ops",
    "program",
    "resident",
    "setup_filter",
    "shared_empty",
]
__all__ += _frameworks.functions_of(_signatures)
