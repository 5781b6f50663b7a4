"""What the ways into PyTorch have in common."""

import itertools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import torch

from outboard._adapters.torch import graphs, private
from outboard._core.arrays import as_array
from outboard._core.call import Apply, Call, frozen, present
from outboard._core.errors import invalid
from outboard._dispatch import capture
from outboard._ops.rules import Step, no_gradient_for, rule_of, withheld

Tensors = tuple[torch.Tensor, ...]


def _as_tensor(operator: str, name: str, value: Any, data: Any) -> torch.Tensor:
    device = data.device if torch.is_tensor(data) else torch.device("cpu")
    if isinstance(value, torch.Tensor):
        # The compiler keeps a copy that it can see out of its CUDA graphs.
        moves = device.type == "cuda" and value.is_cpu and torch.compiler.is_compiling()
        return value.to(device) if moves else value
    array = as_array(name, value, data)
    if not isinstance(array, np.ndarray):
        raise invalid(name, f"is a {type(array).__name__}; pass a torch.Tensor")
    if device.type != "cuda" or not graphs.is_capturing(device):
        return torch.as_tensor(array.copy(), device=device)
    if isinstance(value, np.ndarray) and not capture.is_constant(operator, name, value):
        raise capture.cannot_copy(name)
    return graphs.constant_tensor(array, device)


def has_tangent(tensor: torch.Tensor) -> bool:
    return torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None


def constant(name: str, value: Any) -> Any:
    """An attribute. It is a plain number in the kernels, so nothing could train it."""
    if isinstance(value, (list, tuple)):
        return tuple([constant(name, item) for item in value])
    if isinstance(value, torch.Tensor) and (
        (value.requires_grad and torch.is_grad_enabled()) or has_tangent(value)
    ):
        raise no_gradient_for(name)
    return frozen(value)


def check_unwatched(call: Call) -> None:
    """For a call that PyTorch learns nothing of: no derivative or trace may silently lack it."""
    for name, value in call.attributes.items():
        constant(name, value)
    remedy = "call outboard.torch's function"
    for name, value in call.inputs.items():
        if isinstance(value, torch.Tensor) and has_tangent(value):
            raise invalid(name, f"has a tangent; {remedy}")
    if private.is_being_recorded():
        raise invalid(next(iter(call.inputs)), f"is being traced; {remedy}")


def normalized(call: Call) -> Call:
    data = next(iter(call.inputs.values()))
    attributes = {name: constant(name, value) for name, value in call.attributes.items()}
    inputs = {name: _as_tensor(call.operator, name, v, data) for name, v in call.inputs.items()}
    return Call(call.operator, attributes, inputs, call.outputs)


def picking(places: list[int]) -> Callable[[Tensors], Tensors]:
    """Without a Python frame. For fewer than two places, itemgetter would give no tuple."""
    first = places[0] if places else 0
    return itemgetter(*places) if len(places) > 1 else itemgetter(slice(first, first + len(places)))


class Record:
    """What backward needs of a call, apart from the saved tensors.

    Attributes:
        withheld: By the input's place, the error that takes the place of its gradient.
        to_save: Picks what backward needs, from the inputs followed by the outputs.
        filters: The places of the inputs that are filters.
        unread: The places of the rule's `unread` inputs, among what is saved.
        weights: The place of the rule's `weights`, if it has any.
    """

    def __init__(self, call: Call, apply: Apply) -> None:
        self._call = call._replace(inputs={})
        self._apply = apply
        self._shapes = {name: tuple(tensor.shape) for name, tensor in call.inputs.items()}
        self._devices = [tensor.device for tensor in call.inputs.values()]
        rule, names = rule_of(call.operator), [*call.inputs, *call.outputs]
        self._names = [n for n in rule.saves(call.attributes) if n in names]
        self.withheld = {names.index(name): error for name, error in withheld(call).items()}
        self.filters = [i for i, name in enumerate(call.inputs) if name in rule.filters]
        self.unread = [i for i, n in enumerate(self._names) if n in rule.unread(call.attributes)]
        self.weights = names.index(rule.weights) if rule.weights in names else None
        self.is_sparse = rule.sparse(call.attributes)
        self.to_save = picking([names.index(name) for name in self._names])

    def gradients(
        self, saved: Sequence[torch.Tensor], cotangents: Sequence[Any], needs: Sequence[bool]
    ) -> list[torch.Tensor | None]:
        call = self._call
        rule = rule_of(call.operator)
        given = dict(zip(call.outputs, cotangents, strict=False))
        if self.is_sparse and not (given := present(**given)):
            return [None] * len(needs)
        needed = frozenset(itertools.compress(self._shapes, needs))
        tensors = dict(zip(self._names, saved, strict=True))
        found = rule.backward(
            Step(self._apply, call.attributes, self._shapes, tensors, given, needed)
        )
        return [
            found[name].to(device) if name in needed and name in found else None
            for name, device in zip(self._shapes, self._devices, strict=True)
        ]
