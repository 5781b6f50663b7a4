"""What the ways into PyTorch have in common."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from outboard import _arrays
from outboard._call import Apply, Call, frozen
from outboard._errors import invalid
from outboard._gradients import Step, rule_of, to_save

Tensors = tuple[torch.Tensor, ...]


def _as_tensor(name: str, value: Any, data: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value
    value = _arrays.as_array(name, value, data)
    if isinstance(value, np.ndarray):
        return torch.as_tensor(value.copy(), device=data.device if torch.is_tensor(data) else "cpu")
    raise invalid(name, f"is a {type(value).__name__}; pass a torch.Tensor")


def normalized(call: Call) -> Call:
    data = next(iter(call.inputs.values()))
    attributes = {name: frozen(value) for name, value in call.attributes.items()}
    inputs = {name: _as_tensor(name, value, data) for name, value in call.inputs.items()}
    return Call(call.operator, attributes, inputs, call.outputs)


class Record:
    """What backward needs of a call, apart from the saved tensors."""

    def __init__(self, call: Call, outputs: Sequence[torch.Tensor], apply: Apply) -> None:
        self._call = call._replace(inputs={})
        self._apply = apply
        self._shapes = {name: tuple(tensor.shape) for name, tensor in call.inputs.items()}
        self._names = list(to_save(call, outputs))

    def gradients(
        self, saved: Sequence[torch.Tensor], cotangents: Sequence[Any], needs: Sequence[bool]
    ) -> list[torch.Tensor | None]:
        call = self._call
        rule = rule_of(call.operator)
        given = dict(zip(call.outputs, cotangents, strict=False))
        needed = frozenset(name for name, need in zip(self._shapes, needs, strict=True) if need)
        tensors = dict(zip(self._names, saved, strict=True))
        found = rule.backward(
            Step(self._apply, call.attributes, self._shapes, tensors, given, needed)
        )
        return [found.get(name) if name in needed else None for name in self._shapes]
