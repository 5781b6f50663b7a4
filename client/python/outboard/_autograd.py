"""Puts calls into PyTorch's autograd graph. Knows no operator by name."""

from typing import Any

import numpy as np
import torch

from outboard import _arrays, _execute
from outboard._call import Call
from outboard._errors import invalid
from outboard._gradients import RULES, Step


class OutboardOperator(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results = _execute.apply(call)
        named = {**call.inputs, **dict(zip(call.outputs, results, strict=True))}
        ctx.saved_names = [n for n in RULES[call.operator].saves(call.attributes) if n in named]
        ctx.save_for_backward(*[named[name] for name in ctx.saved_names])
        ctx.shapes = {name: tuple(tensor.shape) for name, tensor in call.inputs.items()}
        ctx.devices = [tensor.device for tensor in tensors]
        ctx.call = call._replace(inputs={})
        return results

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        needs = dict(zip(ctx.shapes, ctx.needs_input_grad[1:], strict=True))
        step = Step(
            apply,
            ctx.call.attributes,
            ctx.shapes,
            saved=dict(zip(ctx.saved_names, ctx.saved_tensors, strict=True)),
            cotangents=dict(zip(ctx.call.outputs, cotangents, strict=True)),
            needed=frozenset(name for name, needed in needs.items() if needed),
        )
        gradients = RULES[ctx.call.operator].backward(step)
        return None, *(
            gradients[name].to(device) if needed and name in gradients else None
            for (name, needed), device in zip(needs.items(), ctx.devices, strict=True)
        )


def _as_tensor(name: str, value: Any, data: Any) -> torch.Tensor:
    value = _arrays.as_array(name, value, data)
    if isinstance(value, np.ndarray):
        return torch.tensor(value.copy(), device=data.device if torch.is_tensor(data) else "cpu")
    if not isinstance(value, torch.Tensor):
        raise invalid(name, f"is a {type(value).__name__}; pass a torch.Tensor")
    return value


def apply(call: Call, out: Any = None) -> tuple[torch.Tensor, ...]:
    data = next(iter(call.inputs.values()))
    inputs = {name: _as_tensor(name, value, data) for name, value in call.inputs.items()}
    call = call._replace(inputs=inputs)
    if "deterministic" in call.attributes and torch.are_deterministic_algorithms_enabled():
        call = call._replace(attributes={**call.attributes, "deterministic": True})
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs.values()):
        if out is not None:
            raise invalid("out", "cannot be given while gradients are recorded; leave it out")
        function: Any = OutboardOperator
        return tuple(function.apply(call, *inputs.values()))
    results = _execute.apply(call, out)
    if isinstance(out, torch.Tensor):
        torch.autograd.graph.increment_version(out)
    return results
