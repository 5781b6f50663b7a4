"""How derivatives are composed from operators, written once for every framework.

A rule's `backward` makes further calls. Those have rules too, which is where second derivatives
come from.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from outboard._call import Call
from outboard._gradients import (
    bias_act,
    deformable_psroi_pooling,
    filtered_lrelu,
    resample,
    resampled_conv,
)
from outboard._gradients.rule import Rule, Step, Tensors, by_adjoint

__all__ = ["RULES", "Step", "linear", "rule_of", "to_save", "with_residuals"]

Function = TypeVar("Function", bound=Callable[..., Any])

RULES = {
    **bias_act.RULES,
    **deformable_psroi_pooling.RULES,
    **filtered_lrelu.RULES,
    **resample.RULES,
    **resampled_conv.RULES,
}
_OF_INTEGERS = Rule(lambda _: (), lambda _: {})


def rule_of(operator: str) -> Rule:
    return RULES.get(operator, _OF_INTEGERS)


def linear(
    data: str, constants: tuple[str, ...] = (), resizes: bool = False
) -> Callable[[Function], Function]:
    """Marks a signature whose operator NAME is linear in `data`, and has the adjoint NAME_grad.

    If it `resizes` images, the adjoint is told their `size`.
    """

    def size(step: Step) -> Any:
        return step.shapes[data][2:] if resizes else None

    def mark(function: Function) -> Function:
        name, adjoint = function.__name__, f"{function.__name__}_grad"
        RULES[name] = by_adjoint(data, "y", (adjoint, "dy", f"d{data}"), constants, size)
        RULES[adjoint] = by_adjoint("dy", f"d{data}", (name, data, "y"), constants)
        return function

    return mark


def with_residuals(call: Call) -> Call:
    """The call to make when its gradients will be wanted."""
    missing = [name for name in rule_of(call.operator).residuals if name not in call.outputs]
    return call._replace(outputs=(*call.outputs, *missing))


def to_save(call: Call, outputs: Sequence[Any]) -> Tensors:
    tensors = {**call.inputs, **dict(zip(call.outputs, outputs, strict=True))}
    names = rule_of(call.operator).saves(call.attributes)
    return {name: tensors[name] for name in names if name in tensors}
