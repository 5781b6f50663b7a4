"""The JAX primitive for a call, and the types of its results. Other files add its rules.

Its parameters are `call_json`, the call's description, and `loops`: the vmaps around it that
could not be joined into one call, the outermost first.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
from jax.export import is_symbolic_dim
from jax.extend.core import Primitive
from jax.interpreters import xla
from jax.sharding import PartitionSpec

from outboard._adapters.jax import private
from outboard._core.call import Call
from outboard._core.description import call_of, described
from outboard._core.errors import invalid
from outboard._core.view import Spec, checked_dtype
from outboard._dispatch.execute import Plan
from outboard._dispatch.row_major_calls import plan_row_major
from outboard._ops.folding import folds_of
from outboard._ops.rules import Fold

_TRIAL_BATCH = 2  # For a symbolic one. A batch of one may broadcast.


class Loop(NamedTuple):
    """Each result, and each mapped operand, has a leading axis for its members."""

    members: int
    mapped: tuple[bool, ...]  # By operand.


Loops = tuple[Loop, ...]


def new_primitive(name: str) -> Any:
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_impl(functools.partial(xla.apply_primitive, primitive))
    return primitive


call_p = new_primitive("outboard_call")


def bind(call: Call, loops: Loops = ()) -> tuple[Any, ...]:
    arrays = call.inputs.values()
    axes = frozenset().union(*(private.varying_axes(jax.typeof(array)) for array in arrays))
    alike = [private.as_varying(array, axes) for array in arrays]
    return tuple(call_p.bind(*alike, call_json=described(call), loops=loops))


def members_of(loops: Loops) -> tuple[int, ...]:
    return tuple(loop.members for loop in loops)


def one_member(arrays: Sequence[Any], loops: Loops) -> list[Any]:
    """The operands' shapes and types, without the axes of the loops."""
    return [
        jax.ShapeDtypeStruct(array.shape[sum(loop.mapped[i] for loop in loops) :], array.dtype)
        for i, array in enumerate(arrays)
    ]


def by_shapes(call: Call) -> Call:
    return call._replace(inputs={name: tuple(array.shape) for name, array in call.inputs.items()})


def typed_like(aval: Any, shape: Sequence[int], dtype: Any) -> Any:
    """On the same mesh, and varying along the same axes of shard_map."""
    sharding = aval.sharding.update(spec=PartitionSpec(*[None] * len(shape)))
    return aval.update(shape=tuple(shape), dtype=dtype, weak_type=False, sharding=sharding)


def plan_for(call: Call) -> Plan:
    """On the device that will most likely run it, so that the engine prepares it only once."""
    specs = [
        Spec.contiguous(checked_dtype(name, array.dtype.name), tuple(array.shape))
        for name, array in call.inputs.items()
    ]
    gpu = jax.local_devices()[0].local_hardware_id if jax.default_backend() == "gpu" else None
    return plan_row_major(call, specs, gpu)


def _resized(array: Any, axis: int | None, size: Any) -> Any:
    shape = [size if index == axis else old for index, old in enumerate(array.shape)]
    return jax.ShapeDtypeStruct(shape, array.dtype)


def _symbolic_inputs(call: Call) -> list[str]:
    shapes = by_shapes(call).inputs
    return [name for name, shape in shapes.items() if any(map(is_symbolic_dim, shape))]


def pieces_for(size: int, devices: int) -> int:
    """Any even sharding of `size` over some of the devices is one of that many whole pieces."""
    pieces = math.gcd(size, devices) if size else 1
    return pieces if private.splits_uneven_shards or pieces in (size, devices) else 1


def _with_batch(call: Call, fold: Fold, size: int) -> Call:
    return call._replace(inputs={n: _resized(a, fold.get(n), size) for n, a in call.inputs.items()})


def _by_trial(trial: Call, fold: Fold, batch: Any) -> list[Any]:
    outputs = zip(trial.outputs, outputs_of(trial), strict=True)
    return [_resized(output, fold.get(name), batch) for name, output in outputs]


def _result_like(name: str, spec: Spec) -> Any:
    if jax.dtypes.canonicalize_dtype(spec.dtype).name != spec.dtype:
        remedy = "turn on jax_enable_x64, or give the output a type of 32 bits"
        raise invalid(name, f"is {spec.dtype}, which JAX now lacks; {remedy}")
    return jax.ShapeDtypeStruct(spec.shape, spec.dtype)


def outputs_of(call: Call, mesh: Any = None) -> list[Any]:
    """Their shapes and types. Raises the error of any bad argument.

    On a mesh it plans for a piece of the batch, since the whole may be too much for one device.
    """
    folds = folds_of(by_shapes(call))
    if symbolic := _symbolic_inputs(call):
        for fold, batch in folds:
            if not _symbolic_inputs(trial := _with_batch(call, fold, _TRIAL_BATCH)):
                return _by_trial(trial, fold, batch)
        shape, remedy = call.inputs[symbolic[0]].shape, "only the size of a batch may be symbolic"
        raise invalid(symbolic[0], f"has shape {shape}; {remedy}")
    if mesh is not None and (first := next(folds, None)):
        fold, batch = first
        devices = math.prod(n for name, n in mesh.shape.items() if name not in mesh.manual_axes)
        return _by_trial(_with_batch(call, fold, batch // pieces_for(batch, devices)), fold, batch)
    return list(map(_result_like, call.outputs, plan_for(call).prepared.outputs))


def _result_types(*avals: Any, call_json: str, loops: Loops) -> list[Any]:
    outputs = outputs_of(call_of(one_member(avals, loops), call_json), avals[0].sharding.mesh)
    return [typed_like(avals[0], members_of(loops) + y.shape, y.dtype) for y in outputs]


call_p.def_abstract_eval(_result_types)
