"""Tells a graph what is known of a call's outputs, and which errors need not wait for the run."""

import functools
import math
from collections.abc import Sequence

from outboard._adapters.tensorflow.shape_trials import by_trials
from outboard._core.call import Call
from outboard._core.errors import Error, InvalidArgumentError, ResourceExhaustedError, error_for
from outboard._core.signature import Signature
from outboard._core.view import Spec
from outboard._dispatch import connection, user_ops
from outboard._engines.interface import Engine
from outboard._ops.partial_shapes import Known, by_rule, has_rule

_TRIALS = ((4, 120), (5, 240), (4, 1))  # Each is for all the unknown ranks and sizes.
_MOST_ELEMENTS = 1 << 62


@functools.cache
def _local_planner() -> Engine:
    """With it, tracing a built-in operator needs no server."""
    return connection.Connection(connection.EMBEDDED)._engine()


def _planned(engine: Engine, call: Call) -> tuple[Known, ...]:
    specs = [Spec.contiguous(given.dtype, given.shape) for given in call.inputs.values()]
    outputs = engine.prepare(Signature.of(call, specs, None)).outputs
    return tuple(Known(spec.dtype, spec.shape) for spec in outputs)


def _tried(engine: Engine, call: Call) -> tuple[Known, ...] | Error:
    if any(math.prod(filter(None, x.shape)) > _MOST_ELEMENTS for x in call.inputs.values()):
        return error_for("OUT_OF_RANGE", "the sizes that were tried are too large")
    try:
        return _planned(engine, call)
    except (InvalidArgumentError, ResourceExhaustedError) as refusal:
        return refusal


def _refusals(engine: Engine, call: Call, fillings: Sequence[tuple[int, int]]) -> list[Error]:
    """One for each rank and size, or else none at all."""
    refusals = []
    for rank, size in fillings:
        shapes = ((None,) * rank if x.shape is None else x.shape for x in call.inputs.values())
        inputs = {
            name: Known(x.dtype, tuple(size if n is None else n for n in shape))
            for (name, x), shape in zip(call.inputs.items(), shapes, strict=True)
        }
        answer = _tried(engine, call._replace(inputs=inputs))
        if not (isinstance(answer, Error) and answer.code == "INVALID_ARGUMENT"):
            return []
        refusals.append(answer)
    return refusals


def _raise_if_hopeless(engine: Engine, call: Call) -> None:
    if not (refusals := _refusals(engine, call, _TRIALS)):
        return
    # An error gives the values at fault. If it stays the same, none of them is an unknown one.
    if len(set(map(str, refusals))) == 1:
        raise refusals[0]
    shapes = [given.shape for given in call.inputs.values()]
    if None in shapes or not has_rule(call.operator):
        return
    # A batch is free, or else equal to another of the call's sizes.
    first, *others = (size for shape in shapes for size in shape)
    if first is None and None not in others:
        batches = dict.fromkeys([1, *others])
        if refusals := _refusals(engine, call, [(0, batch) for batch in batches]):
            error = refusals[0]
            raise error_for(error.code, f"{error} (1 stands for the unknown batch)", error.field)


def outputs_of(call: Call, inputs: Sequence[Known]) -> tuple[Known, ...]:
    """Raises the error of any argument that is sure to be refused."""
    local = _local_planner() if connection.is_built_in(call.operator) else None
    engine = local or user_ops.engine_for(call.operator, None, captured=False)
    call = call._replace(inputs=dict(zip(call.inputs, inputs, strict=True)))
    if all(given.shape is not None and None not in given.shape for given in inputs):
        return _planned(engine, call)
    _raise_if_hopeless(engine, call)

    def try_plan(trial: Call) -> tuple[Known, ...] | None:
        return None if isinstance(answer := _tried(engine, trial), Error) else answer

    return (by_rule if has_rule(call.operator) else by_trials)(call, try_plan)
