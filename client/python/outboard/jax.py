"""Outboard's operators for JAX arrays, with derivatives. They refuse `out`."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from outboard._adapters.jax.calls import apply as _apply
from outboard._core.former_names import answer_to_former_names as _answer_to_former_names
from outboard._ops import signatures as _signatures
from outboard._ops.filters import setup_filter

if _TYPE_CHECKING:
    from outboard._ops.signatures import *  # noqa: F403
globals().update(_signatures.functions_for(_apply, __name__))
_answer_to_former_names(__name__)

__all__ = ["setup_filter"]
__all__ += _signatures.__all__
