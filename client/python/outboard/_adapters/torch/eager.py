"""The fast way into PyTorch's autograd graph: plain tensors, with nothing watching them.

The kernels get the tensors' addresses, so no mode, transform or tracer would learn of the call.
A call that was seen before takes a shortcut.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch

from outboard._adapters.torch import private
from outboard._adapters.torch.pruning import wanted_gradients
from outboard._adapters.torch.shared import Record, Tensors, normalized
from outboard._core.arrays import view_of
from outboard._core.call import Apply, Call
from outboard._dispatch import connection
from outboard._dispatch.execute import Plan
from outboard._dispatch.repeated_calls import Recipe, Shortcut
from outboard._engines.interface import Prepared
from outboard._ops.rules import rule_of

_PLAIN_TYPES = frozenset((torch.Tensor, torch.nn.Parameter))
_is_grad_enabled, _version_of = torch.is_grad_enabled, private.version_of
_USES_BEFORE_STEADY = 64
_FILTERS_COUNTED = 1024


def _allocating(prepared: Prepared, device: torch.device) -> Callable[[Tensors], Tensors]:
    empty_like, empty_strided = torch.empty_like, torch.empty_strided
    _, first = prepared.signature.inputs[0]
    if prepared.outputs == (first,) == (first.densified(),):
        return lambda inputs: (empty_like(inputs[0]),)
    layouts = [(spec.shape, spec.strides, getattr(torch, spec.dtype)) for spec in prepared.outputs]
    if len(layouts) == 1:
        shape, steps, dtype = layouts[0]
        if dtype == getattr(torch, first.dtype):  # Fewer arguments for PyTorch to parse.
            return lambda inputs: (inputs[0].new_empty_strided(shape, steps),)
    return lambda _: tuple(
        [empty_strided(shape, steps, dtype=dtype, device=device) for shape, steps, dtype in layouts]
    )


class TorchShortcut(Shortcut):
    """Also holds what autograd needs of such calls, apart from their tensors."""

    def __init__(self, call: Call, derive: Apply, residuals: tuple[str, ...] = ()) -> None:
        super().__init__(full := call._replace(outputs=call.outputs + residuals))
        rule, names = rule_of(call.operator), [*full.inputs, *full.outputs]
        self.record = Record(full, derive)
        self.results = len(call.outputs)
        self._device = next(iter(call.inputs.values())).device
        self.shape_unless = rule.shape_unless and tuple(map(names.index, rule.shape_unless))
        # For when gradients are recorded, if that is another call.
        self.recorded = (
            None if rule.residuals == residuals else TorchShortcut(call, derive, rule.residuals)
        )
        self._filter_uses: dict[tuple[int, int], int] = {}

    def apply(self, inputs: Tensors) -> Tensors | None:
        """None if an input wants a gradient that must be refused."""
        if _is_grad_enabled():
            for place in self.record.withheld:
                if inputs[place].requires_grad:
                    return None
            for tensor in inputs:
                if tensor.requires_grad:
                    return _apply_recorded(self.recorded or self, *inputs)  # type: ignore[no-any-return]
        return self.run(inputs)

    def is_steady(self, f: torch.Tensor) -> bool:
        """DistributedDataParallel rewrites every buffer before each forward pass.

        So backward gets a copy of a filter that has changed lately. One that has long been steady
        is spared the copy: should it change before backward after all, PyTorch raises its error.
        """
        try:
            key = f.data_ptr(), _version_of(f)
        except (AttributeError, RuntimeError):
            return False
        uses = self._filter_uses.get(key, 0)
        if uses >= _USES_BEFORE_STEADY:
            return True
        if len(self._filter_uses) >= _FILTERS_COUNTED:
            self._filter_uses.clear()
        self._filter_uses[key] = uses + 1
        return False

    def _recipe(self, prepared: Prepared) -> Recipe:
        device, gpu, size = self._device, prepared.signature.gpu, prepared.workspace_bytes
        return Recipe(
            _allocating(prepared, device),
            (lambda: torch.empty(size, dtype=torch.uint8, device=device)) if size else None,
            (lambda: 0) if gpu is None else functools.partial(private.current_stream, gpu),
            torch.Tensor.data_ptr,
        )


def _without_unneeded_values(tensors: Tensors, index: int, unless: int) -> Tensors:
    tensor = tensors[index]
    if tensors[unless].requires_grad or not tensor.is_contiguous():
        return tensors
    return *tensors[:index], tensor.new_empty(()).expand_as(tensor), *tensors[index + 1 :]


class OutboardOperator(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shortcut: TorchShortcut, *inputs: torch.Tensor) -> Tensors:
        outputs = shortcut.run(inputs)
        tensors = inputs + outputs
        if shortcut.shape_unless:
            tensors = _without_unneeded_values(tensors, *shortcut.shape_unless)
        ctx.record = record = shortcut.record
        for i in record.filters:
            if not shortcut.is_steady(tensors[i]):
                tensors = *tensors[:i], tensors[i].clone(), *tensors[i + 1 :]
        if record.is_sparse:
            ctx.set_materialize_grads(False)
        saved: Any = record.to_save(tensors)
        if record.unread:  # Autograd would refuse those once they have changed.
            ctx.unread, saved = {}, [*saved]
            for i in record.unread:
                ctx.unread[i], saved[i] = saved[i], None
        ctx.save_for_backward(*saved)
        return outputs[: shortcut.results]

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        record, needs = ctx.record, ctx.needs_input_grad[1:]
        if record.weights is not None:
            needs = wanted_gradients(ctx, needs, record.weights)
        saved = [*ctx.saved_tensors]
        for i in record.unread:
            saved[i] = ctx.unread[i]
        return None, *record.gradients(saved, cotangents, needs)


_apply_recorded = private.eager_apply(OutboardOperator)


def key_of(key: list[Any], values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Tells apart all that `is_plain` does, or raises an error. Each item costs every call time."""
    for v in values:
        if (kind := type(v)) in _PLAIN_TYPES:
            key += kind, v.shape, v.stride(), v.dtype, v.device, v.is_neg(), not v.data_ptr()
        else:
            key.append(tuple(v) if kind is list else v)
    return tuple(key)


def _key(call: Call, inputs: Tensors) -> tuple[Any, ...]:
    return key_of([call.operator, call.outputs, *call.attributes.values(), *call.inputs], inputs)


def known_shortcut(call: Call, inputs: Tensors) -> TorchShortcut | None:
    try:
        return connection.shortcuts.get(_key(call, inputs))
    except (TypeError, RuntimeError):
        return None


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether its values are what its memory holds. Wrappers and efficient zeros have none."""
    if type(tensor) not in _PLAIN_TYPES or tensor.is_neg() or not (tensor.is_cpu or tensor.is_cuda):
        return False
    try:
        tensor.stride()
        return bool(tensor.data_ptr()) or tensor.numel() == 0
    except RuntimeError:
        return False


def _shortcut_for(call: Call, inputs: Tensors, derive: Apply) -> TorchShortcut:
    key = _key(call, inputs)
    with contextlib.suppress(KeyError, TypeError):
        return connection.shortcuts[key]  # type: ignore[no-any-return]
    # A refused call leaves no shortcut: up=2.0 has the key of up=2.
    Plan(call, [view_of(name, tensor.detach()) for name, tensor in call.inputs.items()])
    return connection.current()._cache.shortcut(key, lambda: TorchShortcut(call, derive))


def apply(call: Call, inputs: Tensors, derive: Apply) -> Tensors | None:
    """None if the call cannot go this way. `derive` makes the calls of its backward pass."""
    if (shortcut := known_shortcut(call, inputs)) is None:
        call = normalized(call)
        if not all(map(is_plain, inputs := tuple(call.inputs.values()))):
            return None
        shortcut = _shortcut_for(call, inputs, derive)
    return shortcut.apply(inputs)


# Freed memory returns to the GPU only once the server unmaps it. That happens by itself within a
# fraction of a second, but whoever empties the cache expects it at once.
private.after_empty_cache(connection.release_freed)
