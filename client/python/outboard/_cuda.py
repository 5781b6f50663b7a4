"""The few CUDA driver calls that sharing GPU memory takes. The driver is loaded on first use."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import NamedTuple

from outboard._errors import error_for

_BUFFER_ID = 7
_IS_LEGACY_IPC_CAPABLE = 10
_RANGE_START = 11
_RANGE_SIZE = 12


class Allocation(NamedTuple):
    identity: int  # Unlike an address, never used again.
    base: int
    size: int


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(function: str, *arguments: object) -> None:
    if result := getattr(_driver(), function)(*arguments):
        text = ctypes.c_char_p()
        _driver().cuGetErrorString(result, ctypes.byref(text))
        raise error_for("INTERNAL", f"{function} failed: {(text.value or b'').decode()}")


@functools.cache
def _primary_context(gpu: int) -> ctypes.c_void_p:
    context = ctypes.c_void_p()
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), gpu)
    return context


@contextlib.contextmanager
def _using(gpu: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", _primary_context(gpu))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


@functools.cache
def uuid_of(gpu: int) -> bytes:
    uuid = ctypes.create_string_buffer(16)
    _call("cuDeviceGetUuid_v2", uuid, gpu)
    return uuid.raw


def synchronize(gpu: int, stream: int) -> None:
    with _using(gpu):
        _call("cuStreamSynchronize", ctypes.c_void_p(stream))


def shareable_allocation(address: int) -> Allocation | None:
    """The live allocation around `address`, if a legacy IPC handle can export it."""
    wanted = (_IS_LEGACY_IPC_CAPABLE, _BUFFER_ID, _RANGE_START, _RANGE_SIZE)
    values = (ctypes.c_uint64 * len(wanted))()
    slots = [ctypes.addressof(values) + 8 * i for i in range(len(wanted))]
    failed = _driver().cuPointerGetAttributes(
        len(wanted),
        (ctypes.c_int * len(wanted))(*wanted),
        (ctypes.c_void_p * len(wanted))(*slots),
        ctypes.c_uint64(address),
    )
    return None if failed or not values[0] else Allocation(*values[1:])


def ipc_handle(gpu: int, allocation: Allocation) -> bytes:
    handle = ctypes.create_string_buffer(64)
    with _using(gpu):
        _call("cuIpcGetMemHandle", handle, ctypes.c_uint64(allocation.base))
    return handle.raw


def copy(gpu: int, target: int, source: int, size: int) -> None:
    """Copies between the host and the GPU, either way, and waits."""
    with _using(gpu):
        _call("cuMemcpy", ctypes.c_uint64(target), ctypes.c_uint64(source), ctypes.c_size_t(size))
        _call("cuStreamSynchronize", None)
