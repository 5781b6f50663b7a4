"""A call without its tensors, as JSON. Frameworks' saved programs hold it, so it never changes."""

import json
import math
import numbers
import operator
from collections.abc import Iterable
from typing import Any

from outboard._core.call import Call, frozen
from outboard._core.errors import invalid

Types = tuple[type, ...]

# Built in since the first release. A program may have been saved with a user's operator of such a
# name, so the plain name stays the user's, and these are written as outboard.NAME.
LATER_OPERATORS = (
    "conv2d_resample",
    "conv2d_resample_grad",
    "correlation",
    "correlation_grad",
    "deform_conv2d",
    "deform_conv2d_grad",
    "deformable_psroi_pooling_curvature",
    "filtered_snake",
    "filtered_snake_grad",
    "modulated_conv2d",
    "modulated_conv2d_curvature",
    "modulated_conv2d_grad",
    "modulated_conv2d_grad2",
    "ms_deform_attn",
    "ms_deform_attn_grad",
    "resample_curvature",
)


def _json(name: str, value: Any, integers: Types, reals: Types) -> str:
    """As json.dumps, which torch.compile cannot follow.

    The compiler passes symbolic numbers off as plain ones. `index` and `frexp` pin them down, so
    that other values compile anew.
    """
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join([_json(name, item, integers, reals) for item in value]) + "]"
    if isinstance(value, str):
        return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, integers):
        return f"{operator.index(value)}"  # type: ignore[arg-type]
    if isinstance(value, reals):
        digits = f"{math.ldexp(*math.frexp(value))}"  # type: ignore[arg-type]
        return digits.replace("inf", "Infinity").replace("nan", "NaN")
    raise invalid(name, f"is {value!r}; give a number, a string, or a list of them")


def described(
    call: Call, integers: Types = (int, numbers.Integral), reals: Types = (float, numbers.Real)
) -> str:
    """[operator, [[attribute, value], ...], [input, ...], [output, ...]]."""
    pairs = [_json(name, [name, value], integers, reals) for name, value in call.attributes.items()]
    written = f"outboard.{call.operator}" if call.operator in LATER_OPERATORS else call.operator
    operator_name, inputs, outputs = (
        _json("", v, integers, reals) for v in (written, list(call.inputs), call.outputs)
    )
    return f"[{operator_name}, [{', '.join(pairs)}], {inputs}, {outputs}]"


def call_of(tensors: Iterable[Any], description: str | bytes) -> Call:
    written, attributes, inputs, outputs = json.loads(description, strict=False)
    operator = f"ops.{written}" if written in LATER_OPERATORS else written.removeprefix("outboard.")
    named = dict(zip(inputs, tensors, strict=True))
    return Call(
        operator, {name: frozen(value) for name, value in attributes}, named, tuple(outputs)
    )
