"""Makes functions and gradient rules of what a server says about its users' operators."""

import weakref
from collections.abc import Callable
from typing import Any

from outboard import _connection
from outboard._call import Call, frozen
from outboard._errors import error_for
from outboard._frameworks import operators_of
from outboard._gradients import RULES
from outboard._gradients.rule import Rule, Step, Tensors, by_adjoint, by_names
from outboard._link import Link


def _rule(operator: Any, gradient: Any) -> Rule:
    def refuse(_step: Step) -> Tensors:
        remedy = f"name one as `gradient` in {operator.name}.toml"
        raise error_for("UNIMPLEMENTED", f"{operator.name} has no gradient; {remedy}")

    if gradient is None:
        return Rule(lambda _: (), refuse)
    if gradient.name == operator.name:
        data, result = operator.inputs[0], operator.outputs[0]
        return by_adjoint(data, result, (operator.name, data, result))
    unknown = [name for name in operator.attributes if name not in gradient.attributes]
    return by_names(gradient.name, tuple(gradient.inputs), tuple(gradient.outputs), unknown)


def _function_of(operator: Any) -> Callable[..., Any]:
    name, inputs, outputs = operator.name, tuple(operator.inputs), tuple(operator.outputs)
    known = tuple(operator.attributes)
    usage = f"{name}({', '.join([*inputs, '*', *[f'{key}=...' for key in known], 'out=None'])})"

    def call(*arrays: Any, out: Any = None, **named: Any) -> Any:
        arrays += tuple([named.pop(key) for key in inputs[len(arrays) :] if key in named])
        attributes = {key: frozen(named.pop(key, None)) for key in known}
        if named or len(arrays) != len(inputs):
            problem = f"the argument {next(iter(named))}" if named else f"{len(arrays)} inputs"
            raise TypeError(f"{usage} cannot be called with {problem}")
        tensors = dict(zip(inputs, arrays, strict=True))
        results = operators_of(arrays[0])._apply(Call(name, attributes, tensors, outputs), out)
        return results if len(outputs) > 1 else results[0]

    # The last hides it from TensorFlow's AutoGraph.
    call.__name__, call.__doc__, vars(call)["autograph_info__"] = name, usage, None
    return call


class _Offer:
    """What one server has. That does not change while it runs."""

    def __init__(self, link: Link) -> None:
        listed = link.listing()
        operators = {operator.name: operator for operator in listed.operators}
        users = [operator for operator in listed.operators if operator.user_defined]
        RULES.update({op.name: _rule(op, operators.get(op.gradient)) for op in users})
        self.functions = {operator.name: _function_of(operator) for operator in users}
        self.broken = problems_of(listed)


_offers: "weakref.WeakKeyDictionary[Link, _Offer]" = weakref.WeakKeyDictionary()


def problems_of(listing: Any) -> dict[str, str]:
    """By the name of each operator that is not served."""
    return {name: text.decode(errors="replace") for name, text in sorted(listing.broken.items())}


def function(name: str) -> Callable[..., Any]:
    link = _connection.current()._engine()
    remedy = "pass its folder as --ops-dir to outboard run or outboard serve"
    if not isinstance(link, Link):
        raise AttributeError(f"outboard.ops.{name} needs a server; {remedy}")
    offer = _offers.get(link) or _offers.setdefault(link, _Offer(link))
    if name in offer.broken:
        raise error_for("FAILED_PRECONDITION", offer.broken[name])
    if name not in offer.functions:
        others = ", ".join(offer.functions) or "none"
        raise AttributeError(f"the server has no operator {name} (it has: {others}); {remedy}")
    return offer.functions[name]
