"""Outboard's operators for TensorFlow tensors, differentiable twice."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from outboard import _frameworks, _tensorflow_adapter
from outboard._filters import setup_filter

if _TYPE_CHECKING:
    from outboard._operators import *  # noqa: F403

_signatures = _frameworks.operators_for("tensorflow", _tensorflow_adapter.apply)
globals().update(_frameworks.functions_of(_signatures))
_tensorflow_adapter.hide_from_autograph(_frameworks.functions_of(_signatures).values())

__all__ = ["setup_filter"]
__all__ += _frameworks.functions_of(_signatures)
