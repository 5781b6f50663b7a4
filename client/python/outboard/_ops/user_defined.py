"""Signatures and gradient rules for users' own operators, made from their manifests."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from outboard._core.call import Apply, Call, Declaration, frozen, plain_name
from outboard._ops.rules import RULES, Rule, by_adjoint, by_names, refusing


def _rule_for(operator: Declaration, gradient: Declaration | None) -> Rule:
    if gradient is None:
        name = plain_name(operator.name)
        return refusing(f"{name} has no gradient; name one as `gradient` in {name}.toml")
    if gradient.name == operator.name:
        data, result = operator.inputs[0], operator.outputs[0]
        return by_adjoint(data, result, (operator.name, data, result))
    unknown = [name for name in operator.attributes if name not in gradient.attributes]
    return by_names(gradient.name, gradient.inputs, gradient.outputs, unknown)


def enter_rules(names: Iterable[str], known: Mapping[str, Declaration]) -> None:
    RULES.update({name: _rule_for(known[name], known.get(known[name].gradient)) for name in names})


def _usage_of(operator: Declaration) -> str:
    keywords = [f"{key}=..." for key in operator.attributes]
    return (
        f"{plain_name(operator.name)}({', '.join([*operator.inputs, '*', *keywords, 'out=None'])})"
    )


def function_for(
    first: Declaration, latest: Callable[[str], Declaration], apply: Apply
) -> Callable[..., Any]:
    """The function goes on to follow the `latest` declaration of that name."""

    def call(*arrays: Any, out: Any = None, **named: Any) -> Any:
        now = latest(first.name)
        # This comparison is also what has torch.compile trace again after an edit.
        operator = first if now.fingerprint == first.fingerprint else now
        inputs, outputs = operator.inputs, operator.outputs
        arrays += tuple([named.pop(key) for key in inputs[len(arrays) :] if key in named])
        attributes = {key: frozen(named.pop(key, None)) for key in operator.attributes}
        if named or len(arrays) != len(inputs):
            problem = f"the argument {next(iter(named))}" if named else f"{len(arrays)} inputs"
            raise TypeError(f"{_usage_of(operator)} cannot be called with {problem}")
        tensors = dict(zip(inputs, arrays, strict=True))
        results = apply(Call(operator.name, attributes, tensors, outputs), out)
        return results if len(outputs) > 1 else results[0]

    call.__name__, call.__doc__ = plain_name(first.name), _usage_of(first)
    return call
