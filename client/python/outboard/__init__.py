"""GPU operators that live outside the framework.

The functions here take NumPy, CuPy or other DLPack arrays, and return the same kind of array as
their first argument. They run on an Outboard server, or embedded in this process: see `connect`.
`outboard.torch`, `outboard.jax` and `outboard.tensorflow` have the same functions, with
derivatives.

Every operator takes `out`: an array of the result's shape and type to write into.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from outboard import compat, ops
from outboard._adapters.arrays import apply as _apply
from outboard._adapters.user_operators import load_ops
from outboard._core.errors import (
    CopyWarning,
    DeadlineExceededError,
    Error,
    InvalidArgumentError,
    ResourceExhaustedError,
    ServerUnavailableError,
    SlowKernelWarning,
)
from outboard._core.former_names import answer_to_former_names as _answer_to_former_names
from outboard._core.shared_memory import shared_empty
from outboard._dispatch.connection import Connection, connect
from outboard._dispatch.programs import program
from outboard._dispatch.resident import ResidentArray, resident
from outboard._ops import signatures as _signatures
from outboard._ops.filters import setup_filter

if _TYPE_CHECKING:
    from outboard._ops.signatures import *  # noqa: F403
globals().update(_signatures.functions_for(_apply, __name__))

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
    "load_ops",
    "ops",
    "program",
    "resident",
    "setup_filter",
    "shared_empty",
]
__all__ += _signatures.__all__

# Pickles and tracebacks then name this module, which will not move.
for _public in map(globals().get, __all__):
    if callable(_public):
        _public.__module__ = __name__
_answer_to_former_names(__name__)
