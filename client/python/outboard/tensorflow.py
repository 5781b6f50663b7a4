"""Outboard's operators for TensorFlow tensors, with derivatives. They refuse `out`."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from outboard._adapters.tensorflow.calls import apply as _apply
from outboard._adapters.tensorflow.keras_names import register_with_keras as _register_with_keras
from outboard._adapters.tensorflow.private import hide_from_autograph as _hide_from_autograph
from outboard._core.former_names import answer_to_former_names as _answer_to_former_names
from outboard._ops import signatures as _signatures
from outboard._ops.filters import setup_filter

if _TYPE_CHECKING:
    from outboard._ops.signatures import *  # noqa: F403
globals().update(_signatures.functions_for(_apply, __name__))
_hide_from_autograph(map(globals().get, _signatures.__all__))
_register_with_keras(map(globals().get, _signatures.__all__))
_answer_to_former_names(__name__)

__all__ = ["setup_filter"]
__all__ += _signatures.__all__
