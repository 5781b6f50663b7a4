"""Derivatives of modulated_conv2d beyond the second, for plain tensors.

Its operators end at `modulated_conv2d_grad2`. So that one's backward pass writes the layer out
with conv2d_resample, which has every derivative, and leaves the rest to autograd. This is slow, but
only a third derivative pays for it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from outboard._adapters.torch.shared import Tensors
from outboard._core.call import Apply, Call
from outboard._ops import modulated_conv

_GEOMETRY = "up", "down", "padding", "flip_weight", "allow_tf32", "deterministic"
_EPSILON = 1e-8


def takes(call: Call) -> bool:
    return call.operator == "modulated_conv2d_grad2" and not any(
        call.inputs[name].requires_grad for name in ("f", "input_gain") if name in call.inputs
    )


def _before_activation(attributes: Mapping[str, Any], at: dict[str, Any], apply: Apply) -> Any:
    x, w, styles = at["x"], at["w"], at["styles"]
    dtype = torch.promote_types(x.dtype, torch.float32)
    scaled = x * (styles.to(dtype) * at.get("input_gain", 1))[:, :, None, None]
    geometry = {name: attributes[name] for name in _GEOMETRY}
    z = apply(*modulated_conv.conv2d_resample(scaled, w.to(dtype), at.get("f"), **geometry))[0]
    gain = 1 if attributes["weight_gain"] is None else attributes["weight_gain"]
    if attributes["demodulate"] is not False:
        # High powers of the root would leave float32's range.
        energy = styles.double().square() @ (w.double() * gain).square().sum((2, 3)).T
        gain = ((energy + _EPSILON).rsqrt() * gain).to(dtype)[:, :, None, None]
    z = z * gain + at.get("noise", 0)
    return z + at["b"][:, None, None] if "b" in at else z


def _gradients(results: Sequence[Any], cotangents: Sequence[Any], of: Sequence[Any]) -> list[Any]:
    pairs = zip(results, cotangents, strict=True)
    pulled = [(y, dy) for y, dy in pairs if y is not None and dy is not None and y.requires_grad]
    if not pulled:
        return [None] * len(of)
    ys, dys = zip(*pulled, strict=True)
    return list(torch.autograd.grad(ys, of, dys, create_graph=True, allow_unused=True))


def _written_out(call: Call, apply: Apply) -> list[Any]:
    """The outputs of grad2, or None for zeros. Each input is a variable of its own."""
    at, moved = dict(call.inputs), [name[1:] for name in call.inputs if name.startswith("v")]
    with torch.no_grad():
        ones = torch.ones_like(at["dy"])
        (slopes,) = apply(modulated_conv.through_activation(call.attributes, ones, at), None)
    z = _before_activation(call.attributes, at, apply)
    first = _gradients([z], [at["dy"].to(z.dtype) * slopes], [at[name] for name in moved])
    directions = [at[f"v{name}"] for name in moved]
    return _gradients(first, directions, [at[name[1:]] for name in call.outputs])


class OutboardSecondOrder(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, apply: Apply, *inputs: torch.Tensor) -> Tensors:
        ctx.call, ctx.derive = call._replace(inputs=dict.fromkeys(call.inputs)), apply
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        return apply(call, None)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        at, goes_on = (
            dict(zip(ctx.call.inputs, ctx.saved_tensors, strict=True)),
            torch.is_grad_enabled(),
        )
        with torch.enable_grad():
            # One input may have been made of another. Views keep autograd from following that.
            variables = {
                name: t.view_as(t) if t.requires_grad else t.detach().requires_grad_()
                for name, t in at.items()
                if name not in ("f", "input_gain", "y")
            }
            outputs = _written_out(ctx.call._replace(inputs=at | variables), ctx.derive)
            found = _gradients(outputs, cotangents, list(variables.values()))
        if not goes_on:
            found = [gradient if gradient is None else gradient.detach() for gradient in found]
        return None, None, *map(dict(zip(variables, found, strict=True)).get, at)


def apply(call: Call, derive: Apply) -> Tensors:
    return OutboardSecondOrder.apply(call, derive, *call.inputs.values())  # type: ignore[no-any-return,no-untyped-call]
