"""Puts eager calls into PyTorch's autograd graph.

A training step makes hundreds of small calls, so a call that has been seen before takes a
shortcut: one dictionary look-up, its outputs' allocation, and one call of the native library.
"""

from typing import Any

import torch

from outboard import _arrays, _connection, _execute, _native
from outboard._call import Call
from outboard._engine import CALLS_KEPT, Prepared
from outboard._errors import invalid
from outboard._gradients import Step, rule_of
from outboard._pytorch.shared import Tensors, normalized

_empty_like, _empty_strided, _address_of = (
    torch.empty_like,
    torch.empty_strided,
    torch.Tensor.data_ptr,
)
_current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)


class _Shortcut:
    """What is the same for all calls with these attributes, layouts and devices."""

    def __init__(self, call: Call, residuals: tuple[str, ...] = ()) -> None:
        rule = rule_of(call.operator)
        self.call = call._replace(inputs={}, outputs=call.outputs + residuals)
        self.results = len(call.outputs)
        self.shapes = {name: tuple(tensor.shape) for name, tensor in call.inputs.items()}
        self.devices = [tensor.device for tensor in call.inputs.values()]
        names = [*call.inputs, *self.call.outputs]
        self.saved_names = [name for name in rule.saves(call.attributes) if name in names]
        self.saved = [names.index(name) for name in self.saved_names]
        self.shape_unless = rule.shape_unless and tuple(map(names.index, rule.shape_unless))
        # For when gradients are recorded, if that is another call.
        self.recorded = _Shortcut(call, rule.residuals) if rule.residuals != residuals else None
        self._prepared: Prepared | None = None

    def run(self, inputs: Tensors) -> Tensors:
        if prepared := self._prepared:
            device = self.devices[0]
            if self._one_output_like_input:
                outputs: Tensors = (_empty_like(inputs[0]),)
            else:
                outputs = tuple(
                    [
                        _empty_strided(a, b, dtype=dtype, device=device)
                        for a, b, dtype in self._outputs
                    ]
                )
            # The allocator reuses memory in stream order, so this may be dropped once enqueued.
            size = prepared.workspace_bytes
            workspace = torch.empty(size, dtype=torch.uint8, device=device) if size else None
            words = prepared.pack(
                prepared.handle,
                0 if self._gpu is None else _current_stream(self._gpu),  # type: ignore[misc]
                0,
                *map(_address_of, inputs + outputs),
                0 if workspace is None else workspace.data_ptr(),
            )
            if not self._launch(words):
                return outputs
            del outputs, workspace
        return self._run_in_full(inputs)

    def _run_in_full(self, inputs: Tensors) -> Tensors:
        """Also does whatever kept the native library from running the call, or raises its error."""
        call = self.call._replace(inputs=dict(zip(self.shapes, inputs, strict=True)))
        outputs, prepared = _execute.execute(call)
        if prepared and not any(tensor.is_neg() for tensor in inputs):
            self._outputs = [
                (s.shape, s.strides, getattr(torch, s.dtype)) for s in prepared.outputs
            ]
            first = prepared.signature.inputs[0][1]
            self._one_output_like_input = prepared.outputs == (first,) == (first.densified(),)
            self._gpu = prepared.signature.gpu
            self._launch = _native.library().outboard_run
            self._prepared = prepared
        return outputs


def _without_unneeded_values(tensors: Tensors, index: int, unless: int) -> Tensors:
    tensor = tensors[index]
    if tensors[unless].requires_grad or not tensor.is_contiguous():
        return tensors
    return *tensors[:index], tensor.new_empty(()).expand_as(tensor), *tensors[index + 1 :]


class OutboardOperator(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shortcut: _Shortcut, *inputs: torch.Tensor) -> Tensors:
        outputs = shortcut.run(inputs)
        tensors = inputs + outputs
        if shortcut.shape_unless:
            tensors = _without_unneeded_values(tensors, *shortcut.shape_unless)
        ctx.to_save = tuple(map(tensors.__getitem__, shortcut.saved))
        ctx.shortcut = shortcut
        return outputs[: shortcut.results]

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        shortcut: _Shortcut = ctx.shortcut
        call, needs = shortcut.call, ctx.needs_input_grad[1:]
        step = Step(
            apply,
            call.attributes,
            shortcut.shapes,
            dict(zip(shortcut.saved_names, ctx.saved_tensors, strict=True)),
            dict(zip(call.outputs, cotangents, strict=False)),
            frozenset(
                [name for name, needed in zip(shortcut.shapes, needs, strict=True) if needed]
            ),
        )
        gradients = rule_of(call.operator).backward(step)
        return None, *[
            gradients[name].to(device) if needed and name in gradients else None
            for name, needed, device in zip(shortcut.shapes, needs, shortcut.devices, strict=True)
        ]


# Function.apply spends microseconds on what only torch.func needs.
_record: Any = super(torch.autograd.Function, OutboardOperator).apply


def _key(call: Call) -> tuple[Any, ...]:
    operator, attributes, inputs, outputs, _ = call
    key = [operator, outputs, *attributes.values()]
    for name, t in inputs.items():
        key += name, t.shape, t.stride(), t.dtype, t.device, t.is_neg()
    return tuple(key)


def _normalized(call: Call) -> Call:
    call = normalized(call)
    for name, tensor in call.inputs.items():
        _arrays.view_of(name, tensor.detach())  # Refuses what has no plain memory.
    return call


def _new_shortcut(call: Call) -> _Shortcut:
    shortcuts = _connection.current()._shortcuts
    if len(shortcuts) >= CALLS_KEPT:
        shortcuts.clear()
    try:
        return shortcuts.get(key := _key(call)) or shortcuts.setdefault(key, _Shortcut(call))  # type: ignore[no-any-return]
    except TypeError:  # A bad attribute, which running the call will name.
        _execute.execute(call._replace(inputs={k: v.detach() for k, v in call.inputs.items()}))
        raise


def _apply_into(call: Call, out: Any) -> Tensors:
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in call.inputs.values()):
        raise invalid("out", "cannot be given while gradients are recorded; leave it out")
    outputs, _ = _execute.execute(call, out)
    if isinstance(out, torch.Tensor):
        torch.autograd.graph.increment_version(out)
    return outputs


def apply(call: Call, out: Any = None) -> Tensors:
    if out is not None:
        return _apply_into(_normalized(call), out)
    try:
        shortcut: _Shortcut = _connection.shortcuts[_key(call)]
    except (KeyError, AttributeError, TypeError, RuntimeError):
        call = _normalized(call)
        shortcut = _new_shortcut(call)
    inputs = tuple(call.inputs.values())
    if torch.is_grad_enabled():
        for tensor in inputs:
            if tensor.requires_grad:
                return _record(shortcut.recorded or shortcut, *inputs)  # type: ignore[no-any-return]
    return shortcut.run(inputs)


def _release_on_empty_cache() -> None:
    """Freed memory returns to the GPU only once the server unmaps it.

    That happens by itself within a fraction of a second, but whoever empties the cache expects it
    at once. PyTorch has no hook for this that leaves its allocator in place.
    """
    if original := getattr(torch._C, "_cuda_emptyCache", None):

        def empty_cache() -> None:
            original()
            _connection.release_freed()

        torch._C._cuda_emptyCache = empty_cache


_release_on_empty_cache()
