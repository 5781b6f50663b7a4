"""Lets native code plan and run calls. client/native/dispatch.h describes the interface."""

import atexit
import ctypes
import functools
import itertools
import threading
import weakref
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_char, c_char_p, c_int, c_int64, c_uint64, c_void_p
from typing import Any

from outboard._core import native
from outboard._core.call import Call
from outboard._core.description import call_of
from outboard._core.errors import Error, status_of
from outboard._core.view import Spec, View
from outboard._dispatch import connection
from outboard._dispatch.row_major_calls import plan_row_major, run_on_buffers

# The custom call of client/native/frameworks/xla_handler.h. Stored programs hold this name.
XLA_TARGET = "outboard_call_v1"

_LONGEST_MESSAGE = 1023


class _Outcome(ctypes.Structure):
    _fields_ = (("status", c_int), ("message", c_char * (_LONGEST_MESSAGE + 1)))


class _Plan(ctypes.Structure):
    _fields_ = (("call", c_void_p), ("layout", POINTER(c_int64)), ("generation", c_uint64))

    def __init__(self, call: Call, inputs: list[Spec], gpu: int | None) -> None:
        connection.current()  # Connecting is itself a change.
        generation = connection.generation.value  # First, so that a later change is noticed.
        plan = plan_row_major(call, inputs, gpu)
        self._call, self._gpu, self._prepared = call, gpu, plan.prepared
        self._engine = weakref.ref(plan.engine)  # Dropping a connection still ends it.
        self._specs = *inputs, *plan.prepared.outputs, plan.workspace
        outputs = plan.prepared.outputs
        words = [plan.workspace.nbytes, len(outputs), *itertools.chain(*map(Spec.encoded, outputs))]
        self._through_host = plan.gpu != gpu
        # Sharing may work later, and then needs a workspace.
        if self._through_host or not plan.lasts:
            generation = 0
        alone = (plan.prepared.direct or plan.prepared.staged_bytes) and not self._through_host
        handle = plan.prepared.handle if alone else None
        super().__init__(handle, (c_int64 * len(words))(*words), generation)

    def run(self, tried: int, stream: int, addresses: Any) -> None:
        engine = self._engine() if self.call and self._prepared.staged_bytes else None
        if engine and engine.finish_staged(self._prepared, addresses[: len(self._specs)], tried):
            return
        *views, workspace = (
            View(spec, addresses[i], None, self._gpu) for i, spec in enumerate(self._specs)
        )
        inputs = len(self._call.inputs)
        run_on_buffers(
            self._call, views[:inputs], views[inputs:], workspace, stream, self._through_host
        )


_plans: dict[int, _Plan] = {}  # By address.


def _plan(description: bytes, words: Any, gpu: int, answer: Any) -> None:
    remaining = map(words.__getitem__, itertools.count())
    inputs = [Spec.decoded(remaining) for _ in range(next(remaining))]
    plan = _Plan(call_of(inputs, description), inputs, None if gpu < 0 else gpu)
    answer[0] = address = ctypes.addressof(plan)
    _plans[address] = plan


def _run(plan: int, tried: int, stream: int | None, addresses: Any) -> None:
    _plans[plan].run(tried, stream or 0, addresses)


_failed = threading.local()


def take_error() -> BaseException | None:
    """What the dispatcher last raised on this thread. Native code passes on only its text."""
    error: BaseException | None = vars(_failed).pop("error", None)
    return error


def _with_outcome(function: Callable[..., None], *types: Any) -> Any:
    """ctypes would only print an exception."""

    def reporting(*arguments: Any) -> None:
        outcome = arguments[-1].contents
        try:
            native.library().outboard_raise_interruption()
            function(*arguments[:-1])
            outcome.status = 0
        except BaseException as error:  # noqa: BLE001
            _failed.error = error
            text = str(error) if isinstance(error, Error) else repr(error)
            outcome.message = text.encode(errors="replace")[:_LONGEST_MESSAGE]
            outcome.status = status_of(error)

    return CFUNCTYPE(None, *types, POINTER(_Outcome))(reporting)


_FUNCTIONS = (
    _with_outcome(_plan, c_char_p, POINTER(c_int64), c_int, POINTER(c_void_p)),
    _with_outcome(_run, c_void_p, c_int, c_void_p, POINTER(c_uint64)),
    CFUNCTYPE(None, c_void_p)(_plans.__delitem__),
)


@functools.cache
def dispatcher() -> "ctypes.Array[c_void_p]":
    """An OutboardDispatcher, which lasts as long as the interpreter."""
    functions = [ctypes.cast(function, c_void_p) for function in _FUNCTIONS]
    return (c_void_p * 4)(*functions, ctypes.addressof(connection.generation))


class _LastAtExit:
    """Keeps frameworks' threads out of an interpreter that is ending, which would kill them.

    Other exit handlers may still make calls. atexit drops its handlers only when all have run, so
    dropping this one is the last moment. A process that only clears them is not ending.
    """

    def __init__(self, close: Callable[[], None]) -> None:
        self._close, self._ending = close, False

    def __call__(self) -> None:
        self._ending = True

    def __del__(self) -> None:
        if self._ending:
            self._close()


@functools.cache
def library_for_frameworks() -> ctypes.CDLL:
    """The native library, ready for the operations in client/native/frameworks."""
    library = native.library()
    library.outboard_dispatch_open.restype = library.outboard_dispatch_close.restype = None
    library.outboard_xla_register.argtypes = [c_void_p]
    library.outboard_dispatch_open(dispatcher())
    atexit.register(_LastAtExit(library.outboard_dispatch_close))
    return library
