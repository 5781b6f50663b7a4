"""Applies an operator's gradient rule to TensorFlow's tensors.

A graph does not say which gradients will be used. It drops the operations that lead nowhere, but
cannot drop one output of an operation. So in a graph the rule is applied for each input by itself,
and a call that an earlier one has covered is not made again.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import tensorflow as tf

from outboard._adapters.tensorflow.nodes import Node, Way
from outboard._adapters.tensorflow.withholding import Mark, marked_inputs, withheld_gradient
from outboard._core.call import Call
from outboard._dispatch import user_ops
from outboard._dispatch.connection import is_built_in
from outboard._ops.rules import RULES, Rule, Step, rule_of, to_save, with_residuals, withheld


class _Sizes:
    """A tensor's shape. A part of it is plain numbers if it is known, and else a tensor."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self._parts: dict[str, Any] = {}

    def __getitem__(self, axes: slice) -> Any:
        if (known := self._tensor.shape[axes]).is_fully_defined():
            return tuple(known.as_list())
        if str(axes) not in self._parts:
            self._parts[str(axes)] = tf.shape(self._tensor)[axes]
        return self._parts[str(axes)]


class _Derivatives:
    """Makes the calls of one node's rule."""

    def __init__(self, forward: Node, way: Way, mark: Mark) -> None:
        self._forward, self._way, self._mark = forward, way, mark
        self._made: dict[Hashable, dict[str, Any]] = {}
        self._calls: list[Call] = []  # Their tensors' ids stay in use.

    def __call__(self, call: Call, _out: Any) -> tuple[Any, ...]:
        late = {name: value for name, value in call.attributes.items() if tf.is_tensor(value)}
        plain = {name: value for name, value in call.attributes.items() if name not in late}
        tensors = tuple((name, id(tensor)) for name, tensor in {**call.inputs, **late}.items())
        made = self._made.setdefault((call.operator, repr(plain), tensors), {})
        if not made.keys() >= set(call.outputs):
            self._calls.append(call)
            call = call._replace(attributes=plain)
            if not is_built_in(call.operator):
                _rule_of(call.operator)
                call = marked_inputs(call, call.inputs, self._mark)
            originals = [self._forward.call.inputs[name] for name in call.gradient_for]
            expected = tuple(tf.TensorSpec(t.shape, t.dtype.base_dtype) for t in originals)
            results = self._way(Node(call, late, self._forward.watched, expected))
            made.update(zip(call.outputs, results, strict=True))
        return tuple(made[name] for name in call.outputs)


def _rule_of(operator: str) -> Rule:
    """A loaded model may hold a user's operator that this process has not asked for."""
    if operator not in RULES:
        user_ops.offer()  # Which enters the rules.
    return rule_of(operator)


def input_gradients(
    node: Node,
    outputs: Sequence[Any],
    cotangents: Sequence[Any],
    way: Way,
    mark: Mark,
    *,
    prunable: bool,
    unwanted: Collection[int] = (),
) -> list[Any]:
    """One for each of the node's tensors. `unwanted` are indices of those."""
    call, rule = node.call, _rule_of(node.call.operator)
    wanted = [t.dtype.is_floating and i not in unwanted for i, t in enumerate(node.tensors)]
    needed = [name for name, is_wanted in zip(call.inputs, wanted, strict=False) if is_wanted]
    dense = {
        name: tf.zeros_like(output) if given is None else tf.convert_to_tensor(given)
        for name, output, given in zip(call.outputs, outputs, cotangents, strict=False)
        if output.dtype.is_floating and name not in rule.residuals
    }
    shapes: Any = {name: _Sizes(tensor) for name, tensor in call.inputs.items()}
    attributes, saved = {**call.attributes, **node.late}, to_save(call, outputs)
    step = Step(_Derivatives(node, way, mark), attributes, shapes, saved, dense, frozenset(needed))
    # A user's kernel makes all its outputs anyway.
    if prunable and is_built_in(call.operator):
        # From the last, since the call for a bias's gradient also gives that of the data.
        found = {
            name: rule.backward(step._replace(needed=frozenset([name]))).get(name)
            for name in reversed(needed)
        }
    else:
        found = rule.backward(step) if needed else {}
    constants = withheld(call)
    names = [*call.inputs, *[None] * (len(wanted) - len(call.inputs))]

    def gradient(name: str | None, tensor: Any) -> Any:
        if name is None or name in constants:
            return withheld_gradient(tensor, dense.values())
        return found.get(name)

    return [
        gradient(name, tensor) if is_wanted else None
        for name, tensor, is_wanted in zip(names, node.tensors, wanted, strict=True)
    ]


def with_custom_gradient(
    node: Node, make: Callable[[Node], list[Any]], way: Way, mark: Mark, *, prunable: bool
) -> list[Any]:
    """The node's outputs, for a way whose operation has no gradient of its own."""

    def forward(*tensors: Any) -> tuple[Any, Any]:
        full = node.with_tensors(tensors)
        full = full._replace(call=with_residuals(full.call))
        outputs = make(full)

        def backward(*cotangents: Any) -> list[Any]:
            return input_gradients(full, outputs, cotangents, way, mark, prunable=prunable)

        return outputs[: len(node.call.outputs)], backward

    unconverted = tf.autograph.experimental.do_not_convert(forward)
    return list(tf.nest.flatten(tf.custom_gradient(unconverted)(*node.tensors)))
