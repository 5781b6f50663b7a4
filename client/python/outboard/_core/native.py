"""The native library's C interface, which client/native/outboard.h describes."""

import ctypes
import functools
import os
import weakref
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_double, c_int, c_uint8, c_uint32, c_uint64, c_void_p
from typing import Any

from outboard._core.built_files import (
    NATIVE_LIBRARY,
    built_file,
    has_server,
    point_to_nvidia_wheels,
)
from outboard._core.cleanup import when_dropped
from outboard._core.errors import error_for

NOT_YET = -1

_FUNCTIONS: dict[str, tuple[Any, ...]] = {  # The result, then the arguments.
    "error_message": (c_char_p,),
    "error_field": (c_char_p,),
    "operator": (c_char_p, c_int, c_void_p),
    "check_driver": (c_int,),
    "raise_interruption": (None,),
    "call_free": (None, c_void_p),
    "signature_new": (None, c_char_p, c_void_p),
    "signature_free": (None, c_void_p),
    "signature_attribute": (None, c_void_p, c_char_p, c_uint8, c_char_p, c_uint64),
    "signature_tensor": (None, c_void_p, c_char_p, c_bool, c_char_p),
    "prepare": (c_int, c_void_p, c_int, c_bool, c_void_p, c_void_p),
    "slow_kernel": (c_char_p, c_void_p),
    "user_ops_load": (c_int, c_char_p, c_void_p),
    "user_ops_check": (c_int, c_char_p, c_int, c_void_p),
}
_LANE_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "ring_version": (c_int,),
    "ring_file": (c_int, c_void_p),
    "host_lane_new": (c_int, c_int, c_int, c_void_p),
    "host_lane_run": (c_int, c_void_p, c_char_p),
    "host_lane_free": (None, c_void_p),
    "link_new": (c_int, c_int, c_int, c_void_p),
    "link_call": (c_void_p, c_void_p, c_uint64, c_char_p, c_uint32),
    "link_staged_call": (c_void_p, c_void_p, c_uint64, c_char_p, c_uint32, c_uint32, c_double),
    "link_add_staging_lane": (c_int, c_void_p, c_int, c_int, c_uint64, c_void_p, c_uint64),
    "link_drop_staging_lane": (c_int, c_void_p, c_uint64),
    "link_wants_lane": (c_int, c_void_p, c_int, c_void_p, c_void_p),
    "link_add_gpu_lane": (c_int, c_void_p, c_int, c_int, c_int),
    "link_locate": (c_int, c_void_p, c_uint64, c_uint64, c_void_p),
    "link_remember": (None, c_void_p, c_uint64, c_uint64, c_uint64),
    "link_sweep": (c_int, c_void_p),
    "driver_reports_failures": (c_bool,),
    "watch_pytorchs_allocator": (c_bool, c_bool),
    "link_lost": (c_bool, c_void_p),
    "link_close": (None, c_void_p),
    "link_free": (None, c_void_p),
}


@functools.cache
def library() -> ctypes.CDLL:
    point_to_nvidia_wheels()
    loaded = ctypes.CDLL(str(built_file(NATIVE_LIBRARY)))
    functions = _FUNCTIONS | _LANE_FUNCTIONS if has_server() else _FUNCTIONS
    for name, (result, *arguments) in functions.items():
        function = getattr(loaded, f"outboard_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


def finished(status: int) -> bool:
    """Raises the status's error. False stands for OUTBOARD_NOT_YET."""
    if status > 0:
        message, field = library().outboard_error_message(), library().outboard_error_field()
        raise error_for(status, message.decode(errors="replace"), field.decode() or None)
    return status == 0


def made(function: Callable[..., int], *arguments: Any, kind: Any = c_void_p) -> Any:
    """Calls a function whose last argument receives its result."""
    result = kind()
    finished(function(*arguments, ctypes.byref(result)))
    return result.value


def texts_of(function: Callable[..., int], *arguments: Any) -> list[str]:
    """Calls a function whose last argument receives an OutboardTexts."""
    finished(function(*arguments, texts := (c_uint64 * 2)()))
    return ctypes.string_at(*texts).decode(errors="replace").split("\0")[:-1]


class Owned:
    """A native object that is freed after this is dropped, however soon that is.

    A function writes its result straight into `pointer`, so no interrupt can come between.
    """

    def __init__(self, free: Callable[[c_void_p], object]) -> None:
        self.pointer = c_void_p()
        when_dropped(self, free, self.pointer)


def finalize(owner: object, function: Callable[..., object], *arguments: Any) -> Callable[[], Any]:
    """As `weakref.finalize`, but not at exit, nor in a forked child, which lacks the threads."""
    maker = os.getpid()
    finalizer = weakref.finalize(owner, lambda: os.getpid() == maker and function(*arguments))
    finalizer.atexit = False
    return finalizer
