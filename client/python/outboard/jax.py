"""Outboard's operators for JAX arrays, differentiable twice."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from outboard import _frameworks, _jax_adapter
from outboard._filters import setup_filter

if _TYPE_CHECKING:
    from outboard._operators import *  # noqa: F403

_signatures = _frameworks.operators_for("jax", _jax_adapter.apply)
globals().update(_frameworks.functions_of(_signatures))

__all__ = ["setup_filter"]
__all__ += _frameworks.functions_of(_signatures)
