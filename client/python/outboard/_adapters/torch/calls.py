"""Chooses how a call enters PyTorch.

Only plain tensors, with nothing watching them, go straight to the kernels. Everything else goes
through a registered operator. The calls of a backward pass choose anew.
"""

import sys
from typing import Any

import torch

from outboard._adapters.torch import batching, differentiation, eager, onnx, registered, third_order
from outboard._adapters.torch.private import is_autocasting, is_profiling, may_be_watched
from outboard._adapters.torch.shapes import as_promised, outputs_without_data
from outboard._adapters.torch.shared import Tensors, has_tangent, normalized
from outboard._core.call import Apply, Call
from outboard._core.description import call_of
from outboard._core.errors import invalid
from outboard._dispatch.array_calls import run_on_arrays


def _widened(call: Call) -> Call:
    """Autocast may have made a bias or a grid narrower than the data. float32 suits any data."""
    (first, data), *others = call.inputs.items()
    if not isinstance(data, torch.Tensor):
        return call
    inputs = {first: data}
    for name, other in others:
        narrow = isinstance(other, torch.Tensor) and other.dtype in (torch.half, torch.bfloat16)
        inputs[name] = other.float() if narrow and other.dtype != data.dtype else other
    return Call(call.operator, call.attributes, inputs, call.outputs)


def _profiled(call: Call, inputs: Tensors, derive: Apply) -> Tensors | None:
    with torch.profiler.record_function(f"outboard::{call.operator}"):
        return eager.apply(call, inputs, derive)


def _apply_into(call: Call, out: Any) -> Tensors:
    inputs = tuple(call.inputs.values())
    if any((t.requires_grad and torch.is_grad_enabled()) or has_tangent(t) for t in inputs):
        raise invalid("out", "cannot be given while gradients are recorded; leave it out")
    tensors = (*inputs, out) if isinstance(out, torch.Tensor) else inputs
    if not may_be_watched(tensors) and all(map(eager.is_plain, tensors)):
        return run_on_arrays(call, out)[0]
    first, *others = apply(call)
    if not isinstance(out, torch.Tensor) or (out.dtype, out.shape) != (first.dtype, first.shape):
        raise invalid("out", f"does not fit the result; pass a {first.dtype} {list(first.shape)}")
    return out.copy_(first), *others


def apply(call: Call, out: Any = None) -> Tensors:
    if "deterministic" in call.attributes and torch.are_deterministic_algorithms_enabled():
        attributes = {**call.attributes, "deterministic": True}
        call = Call(call.operator, attributes, call.inputs, call.outputs)
    if is_autocasting():
        call = _widened(call)
    if out is not None:
        return _apply_into(normalized(call), out)
    inputs = tuple(call.inputs.values())
    if not may_be_watched(inputs):
        if outputs := (_profiled if is_profiling() else eager.apply)(call, inputs, apply):
            return outputs
        if torch.is_grad_enabled() and third_order.takes(call):
            return third_order.apply(call, apply)
    elif torch.onnx.is_in_onnx_export():
        return (onnx.composed(normalized(call)),)
    return differentiation.apply(normalized(call))


def _on_memory(tensors: list[torch.Tensor], description: str) -> list[torch.Tensor]:
    """What is left when every mode, transform and subclass has had its turn."""
    with torch.no_grad():
        call = call_of(tensors, description)
        outputs = (_profiled if is_profiling() else eager.apply)(call, tuple(tensors), apply)
        return [as_promised(y, tensors[0]) for y in outputs or run_on_arrays(call)[0]]


def _outside_the_compiler(tensors: list[torch.Tensor], description: str) -> list[torch.Tensor]:
    """torch.compile would trace a kernel that eager code calls. Asking costs importing it."""
    loaded = "torch._dynamo" in sys.modules
    run: Any = torch.compiler.disable(_on_memory) if loaded else _on_memory  # type: ignore[no-untyped-call]
    return list(run(tensors, description))


def _register_kernels(library: Any) -> None:
    library.impl("call", _outside_the_compiler, "CompositeExplicitAutograd")
    library.impl("call", lambda *given: list(differentiation.recorded(call_of(*given))), "Autograd")
    library.impl("call", batching.in_pytorchs_loop, "Batched")
    torch.library.register_fake(
        registered.NAME, lambda *given: outputs_without_data(call_of(*given)), lib=library
    )
    if hasattr(torch.library, "register_vmap"):  # Since PyTorch 2.5.
        torch.library.register_vmap(registered.NAME, batching.under_vmap, lib=library)
    else:
        library.impl("call", batching.in_pytorchs_loop, "FuncTorchBatched")


_register_kernels(registered.library)
