"""Every use of a name that TensorFlow does not promise to keep. It imports TensorFlow late."""

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Collection, Iterable
from typing import Any

Unary = Callable[[Any], Any]


def hide_from_autograph(functions: Iterable[Any]) -> None:
    """They branch on no tensor. Should the mark lose its meaning, converting them takes seconds."""
    for function in functions:
        function.autograph_info__ = None


def device_holding(tensor: Any) -> str:
    """An eager tensor of a GPU's operation may be in host memory. DLPack would tell that too."""
    return str(getattr(tensor, "backing_device", None) or tensor.device)


def is_compiled_by_xla(graph: Any) -> bool:
    """If that cannot be told, XLA refuses the operation itself, though in obscure words."""
    try:
        from tensorflow.python.ops.control_flow_util import GraphOrParentsInXlaContext
    except ImportError:
        return False
    return bool(GraphOrParentsInXlaContext(graph))


def is_being_saved() -> bool:
    """Whether functions are being traced for a SavedModel. False if that cannot be told."""
    try:
        from tensorflow.python.saved_model.save_context import in_save_context
    except ImportError:
        return False
    return bool(in_save_context())


def python_functions_for(*operations: str) -> dict[str, Any] | None:
    """As tf.load_op_library makes them, which sees only what is defined while a library loads."""
    try:
        from tensorflow.core.framework.op_def_pb2 import OpList
        from tensorflow.python.framework import _pywrap_python_op_gen, op_def_registry

        definitions = OpList(op=list(map(op_def_registry.get, operations)))
        source = _pywrap_python_op_gen.GetPythonWrappers(definitions.SerializeToString())
    except (ImportError, AttributeError):
        return None
    functions: dict[str, Any] = {"__name__": "outboard_operations", "_IS_TENSORFLOW_PLUGIN": True}
    exec(source, functions)
    return functions


def test_for_recording() -> Callable[[], bool]:
    """Whether any tape is open. Without the test, eager calls also prepare for gradients."""
    try:
        from tensorflow.python.pywrap_tfe import TFE_Py_TapeSetIsEmpty
    except ImportError:
        return lambda: True
    return lambda: not TFE_Py_TapeSetIsEmpty()


def _recording_module() -> Any:
    """Older releases have these functions in `tape`."""
    found = (sys.modules.get(f"tensorflow.python.eager.{name}") for name in ("record", "tape"))
    needed = {"stop_recording", "record_operation"}
    return next((module for module in found if module and needed <= vars(module).keys()), None)


def with_derivatives(
    function: Unary, tensor: Any, backward: Unary = lambda dy: dy, forward: Unary = lambda dx: dx
) -> Any:
    """Tapes and accumulators take these for the function's derivatives. The graph is unchanged."""
    if (tapes := _recording_module()) is None:
        return function(tensor)
    with tapes.stop_recording():
        result = function(tensor)
    derivatives = (lambda dy: [backward(dy)]), (lambda dx: [forward(dx)])
    tapes.record_operation("Outboard", [result], [tensor], *derivatives)
    return result


@functools.cache
def before_each_function_call(replace: Callable[[Any, list[Any]], list[Any]]) -> None:
    """From now on, `replace` gets a tf.function's graph and inputs, and gives the inputs to use."""
    try:
        from tensorflow.python.eager.function import ConcreteFunction

        original = ConcreteFunction._call_flat
    except (ImportError, AttributeError):
        return

    def call(self: Any, arguments: Any, captured_inputs: Any, *more: Any, **options: Any) -> Any:
        inputs, count = replace(self.graph, [*arguments, *captured_inputs]), len(arguments)
        return original(self, inputs[:count], inputs[count:], *more, **options)

    ConcreteFunction._call_flat = call


def unwanted_gradients(operation: Any) -> Collection[int]:
    """The inputs that a tape has not watched. Where that is not told, all gradients are made."""
    return getattr(operation, "skip_input_indices", None) or ()


def trainable_variables_of(graph: Any) -> list[Any]:
    """Those that a function has read. The public list is filled only when its tracing ends."""
    so_far = [v for v in getattr(graph, "_watched_variables", ()) if v.trainable]
    return [*graph.trainable_variables, *so_far]


def forbid_saving(graph: Any, why: str) -> None:
    """Without the mark, the saved model fails when it runs."""
    while hasattr(graph, "mark_as_unsaveable"):
        graph.mark_as_unsaveable(why)
        if not getattr(graph, "is_control_flow_graph", False):
            break
        graph = graph.outer_graph


def xla_interface() -> int | None:
    """The address of XLA's foreign function interface, if this TensorFlow has one."""
    try:  # Windows lacks the flag, and its TensorFlow the interface.
        library = ctypes.CDLL("libtensorflow_cc.so.2", os.RTLD_NOLOAD)
        find = library["_ZN3xla3ffi12GetXlaFfiApiEv"]
    except (OSError, AttributeError):
        return None
    find.restype = ctypes.c_void_p
    return int(find())


def call_xla_module(module: str, inputs: list[Any], outputs: list[Any]) -> list[Any]:
    """Runs StableHLO on any platform. Raises ImportError or TypeError if this TensorFlow cannot."""
    from tensorflow.compiler.tf2xla.ops.gen_xla_ops import xla_call_module

    results = xla_call_module(
        inputs,
        version=9,
        module=module,
        Sout=[spec.shape for spec in outputs],
        Tout=[spec.dtype for spec in outputs],
        platforms=["CPU"],
        disabled_checks=["platform"],
    )
    return list(results)
