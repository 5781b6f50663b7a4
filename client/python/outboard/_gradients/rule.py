"""What a rule is, and the kinds that many operators share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from outboard._call import Apply, Call
from outboard._errors import error_for

Tensors = dict[str, Any]


class Step(NamedTuple):
    """What is known of a call when its gradients are wanted."""

    apply: Apply
    attributes: Mapping[str, Any]
    shapes: Mapping[str, tuple[int, ...]]  # Of the inputs.
    saved: Tensors
    cotangents: Tensors  # By output.
    needed: frozenset[str]  # The inputs that need a gradient.

    def call(
        self, operator: str, inputs: Tensors, gradients: dict[str, str], **attributes: Any
    ) -> Tensors:
        """Calls for those of `gradients`, a map from input to output, that are needed."""
        wanted = {name: output for name, output in gradients.items() if name in self.needed}
        if not wanted:
            return {}
        attributes = {**self.attributes, **attributes}
        call = Call(operator, attributes, inputs, tuple(wanted.values()), tuple(wanted))
        return dict(zip(wanted, self.apply(call, None), strict=True))

    def also_needing(self, name: str) -> "Step":
        """A gradient makes dx on its way to db, and the next derivative starts from both."""
        return self._replace(needed=self.needed | {name})


class Rule(NamedTuple):
    saves: Callable[[Mapping[str, Any]], tuple[str, ...]]  # Inputs and outputs, where present.
    backward: Callable[[Step], Tensors]
    residuals: tuple[str, ...] = ()  # Outputs that are asked for only to be saved.
    # A saved input of which only the shape matters, unless the second one needs a gradient.
    shape_unless: tuple[str, str] | None = None


def no_third_order(step: Step) -> Tensors:
    message = "this operator is differentiable twice; a third derivative was asked for"
    raise error_for("UNIMPLEMENTED", message)


LAST_ORDER = Rule(lambda _: (), no_third_order)


def by_adjoint(
    data: str,
    result: str,
    adjoint: tuple[str, str, str],
    constants: tuple[str, ...] = (),
    size: Callable[[Step], Any] = lambda _: None,
) -> Rule:
    """For an operator that is linear in `data`. `adjoint` is an operator, its input and output."""
    operator, taken, given = adjoint

    def backward(step: Step) -> Tensors:
        inputs = {taken: step.cotangents[result], **step.saved}
        return step.call(operator, inputs, {data: given}, size=size(step))

    return Rule(lambda _: constants, backward)


def by_names(
    operator: str, inputs: Sequence[str], outputs: Sequence[str], unknown: Sequence[str] = ()
) -> Rule:
    """For a gradient whose tensors are named as the call's, with a d in front for gradients.

    It is given the call's attributes, apart from the `unknown` ones.
    """

    def backward(step: Step) -> Tensors:
        known = step.saved | {f"d{name}": given for name, given in step.cotangents.items()}
        tensors = {name: known[name] for name in inputs if name in known}
        gradients = {name.removeprefix("d"): name for name in outputs}
        return step.call(operator, tensors, gradients, **dict.fromkeys(unknown))

    return Rule(lambda _: tuple(inputs), backward)
