"""All of a call except its data, in a form that can key a cache."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

from outboard._core.call import Call
from outboard._core.errors import invalid
from outboard._core.view import Spec


class Attribute(NamedTuple):
    name: str
    kind: str  # The protocol's name for it.
    value: Any


def _int64(value: Any) -> int:
    if not -(2**63) <= (number := operator.index(value)) < 2**63:
        raise ValueError
    return number


def _text(value: str) -> str:
    return value.encode().decode()


def _attribute(name: str, value: Any) -> Attribute:
    value = value.tolist() if hasattr(value, "tolist") else value
    try:
        if isinstance(value, bool):
            return Attribute(name, "bool_value", value)
        if isinstance(value, str):
            return Attribute(name, "string_value", _text(value))
        if isinstance(value, int | numbers.Integral):
            return Attribute(name, "int_value", _int64(value))
        if isinstance(value, float | numbers.Real):
            return Attribute(name, "float_value", float(value))
        if len(value) > 0 and all(isinstance(item, str) for item in value):
            return Attribute(name, "strings", tuple(map(_text, value)))
        reals = [item for item in value if isinstance(item, numbers.Real)]
        if len(reals) == len(value) and not all(isinstance(x, numbers.Integral) for x in reals):
            return Attribute(name, "floats", tuple(map(float, reals)))
        return Attribute(name, "ints", tuple(map(_int64, value)))
    except TypeError:
        remedy = "give a number, a string, or a list of numbers or of strings"
        raise invalid(name, f"is {value!r}; {remedy}") from None
    except (ValueError, OverflowError):
        remedy = "give integers that fit in 64 bits, and valid text"
        raise invalid(name, f"is {value!r}; {remedy}", "OUT_OF_RANGE") from None


class Signature(NamedTuple):
    operator: str
    attributes: tuple[Attribute, ...]
    inputs: tuple[tuple[str, Spec], ...]
    outputs: tuple[str, ...]
    gpu: int | None  # Where its tensors are.
    layouts: tuple[Spec, ...] = ()  # Of the outputs, unless the plan is to choose them.
    in_place: bool = False  # Whether an output overlaps an input.

    @staticmethod
    def of(call: Call, specs: Iterable[Spec], gpu: int | None) -> Signature:
        attributes = [_attribute(*item) for item in call.attributes.items() if item[1] is not None]
        inputs = zip(call.inputs, specs, strict=True)
        return Signature(call.operator, tuple(attributes), tuple(inputs), call.outputs, gpu)
