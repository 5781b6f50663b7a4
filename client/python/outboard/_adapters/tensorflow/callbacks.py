"""The way that needs nothing of TensorFlow but Python: DLPack, and in a graph tf.py_function."""

import uuid
from typing import Any

import tensorflow as tf

from outboard._adapters.tensorflow import private
from outboard._adapters.tensorflow.gradients import with_custom_gradient
from outboard._adapters.tensorflow.nodes import Node
from outboard._adapters.tensorflow.withholding import mark_by_custom_gradient as mark
from outboard._core.errors import error_for
from outboard._core.view import Spec
from outboard._dispatch.row_major_calls import carried, run_by_dlpack

_CANNOT_BE_SAVED = (
    "Outboard's operators are Python callbacks here, which cannot be saved with a model. "
    "Saving needs Outboard's Linux wheel, and a TensorFlow that it can add operations to"
)
# TensorFlow's Empty lacks these types, in some releases or on a GPU.
_ALLOCATED_AS = {
    "bfloat16": "float16",
    "int8": "uint8",
    "int16": "float16",
    "uint16": "float16",
    "uint32": "float32",
    "uint64": "int64",
}


def _empty(spec: Spec) -> Any:
    if other := _ALLOCATED_AS.get(spec.dtype):
        return tf.bitcast(_empty(spec._replace(dtype=other)), spec.dtype)
    return tf.raw_ops.Empty(shape=tf.constant(spec.shape, tf.int32), dtype=spec.dtype)


def _run_eagerly(node: Node) -> list[Any]:
    late = {name: tensor.numpy() for name, tensor in node.late.items()}
    device = private.device_holding(node.tensors[0])
    with tf.device(device):
        inputs = {
            name: tensor if private.device_holding(tensor) == device else tf.identity(tensor)
            for name, tensor in node.call.inputs.items()
        }
        call = node.call._replace(inputs=inputs, attributes={**node.call.attributes, **late})
        return run_by_dlpack(call, tf.experimental.dlpack.to_dlpack, _empty)


def _add_to_graph(node: Node) -> list[Any]:
    private.forbid_saving(tf.compat.v1.get_default_graph(), _CANNOT_BE_SAVED)
    specs = node.output_specs()
    # The graph keeps the callback, so that must not keep the graph's tensors.
    bare = node.with_tensors([None] * len(node.tensors))
    # A graph names its callbacks by number. In another process, that number is another call's.
    identity = uuid.uuid4().int >> 65

    def run(claimed: Any, *tensors: Any) -> list[Any]:
        if int(claimed) != identity:
            raise error_for("FAILED_PRECONDITION", _CANNOT_BE_SAVED)
        return _run_eagerly(bare.with_tensors(tensors))

    outputs = tf.py_function(
        tf.autograph.experimental.do_not_convert(run),
        [tf.constant(identity, tf.int64), *node.tensors],
        [
            carried(name, Spec(spec.dtype.name, (), ())).dtype
            for name, spec in zip(node.call.outputs, specs, strict=True)
        ],
        name=f"outboard_{node.call.operator}",
    )
    return [tf.ensure_shape(t, spec.shape) for t, spec in zip(outputs, specs, strict=True)]


def _make(node: Node) -> list[Any]:
    return _run_eagerly(node) if tf.executing_eagerly() else _add_to_graph(node)


def results_of(node: Node) -> list[Any]:
    # A callback has state, so a graph runs it even if nothing uses its result.
    return with_custom_gradient(node, _make, results_of, mark, prunable=False)
