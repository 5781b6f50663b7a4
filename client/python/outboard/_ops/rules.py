"""How derivatives are composed from operators, written once for every framework.

A rule's `backward` makes further calls. Those have rules too, which is where second derivatives
come from. Each family's file enters its operators' rules in `RULES`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from operator import add as _add
from typing import Any, NamedTuple, TypeVar

from outboard._core.call import Apply, Call
from outboard._core.errors import Error, error_for

Tensors = dict[str, Any]
Function = TypeVar("Function", bound=Callable[..., Any])


class Step(NamedTuple):
    """What is known of a call when its gradients are wanted."""

    apply: Apply
    attributes: Mapping[str, Any]
    shapes: Mapping[str, tuple[int, ...]]  # Of the inputs.
    saved: Tensors
    cotangents: Tensors  # By output.
    needed: frozenset[str]  # The inputs that need a gradient.
    add: Callable[[Any, Any], Any] = _add  # A rule's only arithmetic, apart from calls.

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

    def total(self, *terms: Tensors) -> Tensors:
        sums: Tensors = {}
        for term in terms:
            sums |= {n: self.add(sums[n], t) if n in sums else t for n, t in term.items()}
        return sums

    def also_needing(self, name: str) -> "Step":
        """A gradient makes dx on its way to db, and the next derivative starts from both."""
        return self._replace(needed=self.needed | {name})


Fold = Mapping[str, int]


class Rule(NamedTuple):
    """How a framework transforms one operator.

    Attributes:
        saves: The inputs and outputs that `backward` reads, where present.
        residuals: Outputs that are asked for only to be saved.
        shape_unless: A saved input of which only the shape matters, unless the second one needs a
            gradient.
        filters: Inputs that are saved and get no gradient.
        withholds: Any other inputs that get none, each with the message to raise. An input that is
            not named here, and that `backward` leaves out, has a gradient of zero.
        folds: Ways to make one call of many, for vmap. Each gives some tensors an axis, along which
            their calls' tensors can be joined. All other inputs must be the same in every call,
            and any other output of the joined call is the sum of theirs. The first is also how a
            batch is cut among devices. It is given the call with its inputs' shapes.
        weights: The input whose gradient is a convolution of its own. It is then worth finding out
            which gradients a backward pass really wants.
        sparse: Whether absent cotangents are left out, rather than given as zeros. If all are
            absent, so are the gradients. It is given the attributes.
        unread: Saved inputs that only give a gradient its shape and type, so that an optimiser may
            change them before `backward`. It is given the attributes.
    """

    saves: Callable[[Mapping[str, Any]], tuple[str, ...]]
    backward: Callable[[Step], Tensors]
    residuals: tuple[str, ...] = ()
    shape_unless: tuple[str, str] | None = None
    filters: tuple[str, ...] = ()
    withholds: Callable[[Call], Mapping[str, str]] = lambda _: {}
    folds: Callable[[Call], Sequence[Fold]] = lambda _: ()
    weights: str | None = None
    sparse: Callable[[Mapping[str, Any]], bool] = lambda _: False
    unread: Callable[[Mapping[str, Any]], tuple[str, ...]] = lambda _: ()


def along_batch(*names: str) -> Callable[[Call], Sequence[Fold]]:
    return lambda _: [dict.fromkeys(names, 0)]


RULES: dict[str, Rule] = {}  # By operator.


def rule_of(operator: str) -> Rule:
    return RULES.get(operator) or refusing(f"{operator} has no gradient rule; detach its inputs")


def no_gradient_for(name: str) -> Error:
    remedy = "keep it constant, with detach or stop_gradient"
    return error_for("UNIMPLEMENTED", f"{name}: Outboard gives no gradient for it; {remedy}", name)


def withheld(call: Call) -> dict[str, Error]:
    """The inputs whose gradients cannot be had, and what to raise if one is wanted."""
    rule = rule_of(call.operator)
    errors = {name: no_gradient_for(name) for name in rule.filters}
    errors |= {name: error_for("UNIMPLEMENTED", why) for name, why in rule.withholds(call).items()}
    return {name: error for name, error in errors.items() if name in call.inputs}


def check_derivable(call: Call, inputs: Collection[str]) -> None:
    for name, error in withheld(call).items():
        if name in inputs:
            raise error


def with_residuals(call: Call) -> Call:
    """The call to make when its gradients will be wanted."""
    missing = [name for name in rule_of(call.operator).residuals if name not in call.outputs]
    return call._replace(outputs=(*call.outputs, *missing))


def to_save(call: Call, outputs: Sequence[Any]) -> Tensors:
    tensors = {**call.inputs, **dict(zip(call.outputs, outputs, strict=True))}
    names = rule_of(call.operator).saves(call.attributes)
    return {name: tensors[name] for name in names if name in tensors}


def refusing(message: str) -> Rule:
    """The operator runs while gradients are recorded. Only differentiating it is an error."""

    def refuse(_step: Step) -> Tensors:
        raise error_for("UNIMPLEMENTED", message)

    return Rule(lambda _: (), refuse, withholds=lambda call: dict.fromkeys(call.inputs, message))


THIRD_ORDER = "this operator is differentiable twice; a third derivative was asked for"
LAST_ORDER = refusing(THIRD_ORDER)
OF_INTEGERS = Rule(lambda _: (), lambda _: {})


def first_order_only(name: str) -> Rule:
    """For NAME_grad, if it has no derivative. Forward mode would have to transpose it."""
    asked = "a second or a forward-mode derivative was asked for"
    return refusing(f"{name} is differentiable once, in reverse mode; {asked}")


def by_adjoint(
    data: str,
    result: str,
    adjoint: tuple[str, str, str],
    filters: tuple[str, ...] = (),
    size: Callable[[Step], Any] = lambda _: None,
) -> Rule:
    """For an operator that is linear in `data`. `adjoint` is an operator, its input and output."""
    operator, taken, given = adjoint

    def backward(step: Step) -> Tensors:
        inputs = {taken: step.cotangents[result], **step.saved}
        return step.call(operator, inputs, {data: given}, size=size(step))

    return Rule(lambda _: filters, backward, filters=filters)


def by_names(
    gradient: str, inputs: Sequence[str], outputs: Sequence[str], unknown: Sequence[str] = ()
) -> Rule:
    """For a gradient whose tensors are named as the call's, with a d in front for gradients.

    It is given the call's attributes, apart from the `unknown` ones.
    """

    def backward(step: Step) -> Tensors:
        known = step.saved | {f"d{name}": given for name, given in step.cotangents.items()}
        tensors = {name: known[name] for name in inputs if name in known}
        gradients = {name.removeprefix("d"): name for name in outputs}
        return step.call(gradient, tensors, gradients, **dict.fromkeys(unknown))

    def withholds(call: Call) -> dict[str, str]:
        missing = [name for name in call.inputs if f"d{name}" not in outputs]
        return {
            name: f"{name}: {gradient} has no output d{name}; keep it constant" for name in missing
        }

    return Rule(lambda _: tuple(inputs), backward, withholds=withholds)


def linear(
    data: str, filters: tuple[str, ...] = (), resizes: bool = False
) -> Callable[[Function], Function]:
    """Marks a signature whose operator NAME is linear in `data`, and has the adjoint NAME_grad.

    The first axis is a batch. If it `resizes` images, the adjoint is told their `size`.
    """

    def size(step: Step) -> Any:
        return step.shapes[data][2:] if resizes else None

    def mark(function: Function) -> Function:
        name, adjoint = function.__name__, f"{function.__name__}_grad"
        rules = {
            name: by_adjoint(data, "y", (adjoint, "dy", f"d{data}"), filters, size),
            adjoint: by_adjoint("dy", f"d{data}", (name, data, "y"), filters),
        }
        folds = along_batch(data, "y", "dy", f"d{data}")
        RULES.update({operator: rule._replace(folds=folds) for operator, rule in rules.items()})
        return function

    return mark
