"""A request for one operator, before any framework or transport is involved."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Call(NamedTuple):
    operator: str
    attributes: Mapping[str, Any]  # None stands for the default.
    inputs: Mapping[str, Any]  # Results are of the first one's kind, and on its device.
    outputs: tuple[str, ...] = ("y",)
    # In a derivative: for each output, the input of the original call that it is the gradient for.
    gradient_for: tuple[str, ...] = ()


class Declaration(NamedTuple):
    """The names that an operator takes and gives, as an engine lists them."""

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: tuple[str, ...]
    gradient: str  # The operator that a user's manifest names as such, or nothing.
    fingerprint: str = ""  # Of a user's files.


def plain_name(operator: str) -> str:
    """In calls, a user's operator has a prefix if a built-in one has its name."""
    return operator.removeprefix("ops.")


def attribute_of(value: Any, name: str, default: Any) -> Any:
    """As getattr, whose default the compiler of PyTorch 2.4 cannot follow on what it traces."""
    if value is None or type(value) in (int, float, list, tuple):
        return default
    try:
        return getattr(value, name)
    except AttributeError:
        return default


def frozen(value: Any) -> Any:
    """An attribute as plain, immutable data. A tensor would otherwise be known by identity."""
    if type(value) not in (int, float) and hasattr(value, "tolist"):
        value = value.tolist()
    return tuple([frozen(item) for item in value]) if isinstance(value, (list, tuple)) else value


def present(**inputs: Any) -> dict[str, Any]:
    return {name: value for name, value in inputs.items() if value is not None}


# Runs a call and returns its outputs in order. The second argument is an array for the first
# output, or None.
Apply = Callable[[Call, Any], tuple[Any, ...]]
