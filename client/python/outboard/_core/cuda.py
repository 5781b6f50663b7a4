"""The few CUDA driver calls that the client makes itself. The driver is loaded on first use."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from typing import NamedTuple

from outboard._core import native
from outboard._core.built_files import ON_WINDOWS
from outboard._core.errors import error_for

PER_THREAD_STREAM = 2
POSIX_DESCRIPTOR = 1
_OUT_OF_MEMORY = 2
_COMPUTE_MODE, _MPS_ENABLED = 20, 133
_COMPUTE_CAPABILITY_MAJOR, _COMPUTE_CAPABILITY_MINOR = 75, 76
_EXCLUSIVE_PROCESS = 3
_RELAXED_CAPTURE = 2
_NON_BLOCKING = 1


class Gpu(NamedTuple):
    uuid: bytes
    generation: int  # The first number of its compute capability.
    exclusive: bool  # Whether only one process can open it.


class Piece(NamedTuple):
    """One allocation, or one mapping of the virtual memory API."""

    identity: int
    base: int
    size: int
    range_base: int
    range_size: int
    has_ipc_handle: int


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if ON_WINDOWS else "libcuda.so.1")


def call(function: str, *arguments: object) -> None:
    if result := getattr(_driver(), function)(*arguments):
        text = ctypes.c_char_p()
        _driver().cuGetErrorString(result, byref(text))
        code = "RESOURCE_EXHAUSTED" if result == _OUT_OF_MEMORY else "INTERNAL"
        raise error_for(code, f"{function} failed: {(text.value or b'').decode()}")


def _attribute(gpu: int, attribute: int) -> int | None:
    """None if the driver cannot say."""
    value = c_int()
    return None if _driver().cuDeviceGetAttribute(byref(value), attribute, gpu) else value.value


def check_driver() -> None:
    """Raises an Error that says which driver the kernels need, unless there is such a one."""
    native.finished(native.library().outboard_check_driver())


def visible_gpus() -> list[Gpu]:
    """Opens none. Raises OSError without a driver, and an Error if it is too old or finds none."""
    _driver()
    check_driver()
    call("cuInit", 0)
    call("cuDeviceGetCount", byref(count := c_int()))
    return [
        Gpu(
            uuid_of(gpu),
            _attribute(gpu, _COMPUTE_CAPABILITY_MAJOR) or 0,
            _attribute(gpu, _COMPUTE_MODE) == _EXCLUSIVE_PROCESS,
        )
        for gpu in range(count.value)
    ]


def capability_of(gpu: int) -> int:
    """Such as 75 for Turing."""
    major = _attribute(gpu, _COMPUTE_CAPABILITY_MAJOR) or 0
    return 10 * major + (_attribute(gpu, _COMPUTE_CAPABILITY_MINOR) or 0)


def name_of(gpu: int) -> str:
    call("cuDeviceGetName", name := ctypes.create_string_buffer(256), len(name), gpu)
    return name.value.decode(errors="replace")


def is_outside_mps(gpu: int) -> bool:
    """Whether the driver says so of this process. An old one cannot."""
    with using(gpu):
        return _attribute(gpu, _MPS_ENABLED) == 0


@functools.cache
def _primary_context(gpu: int) -> c_void_p:
    call("cuDevicePrimaryCtxRetain", byref(context := c_void_p()), gpu)
    return context


@contextlib.contextmanager
def using(gpu: int) -> Iterator[None]:
    call("cuCtxPushCurrent_v2", _primary_context(gpu))
    try:
        yield
    finally:
        call("cuCtxPopCurrent_v2", byref(c_void_p()))


@functools.cache
def uuid_of(gpu: int) -> bytes:
    call("cuDeviceGetUuid_v2", uuid := ctypes.create_string_buffer(16), gpu)
    return uuid.raw


def synchronize(gpu: int, stream: int | None = None) -> None:
    """Waits for the stream, or for all of them."""
    with using(gpu):
        if stream is None:
            call("cuCtxSynchronize")
        else:
            call("cuStreamSynchronize", c_void_p(stream))


def is_capturing(gpu: int, stream: int) -> bool:
    with using(gpu):
        call("cuStreamIsCapturing", c_void_p(stream), byref(status := c_int()))
    return bool(status.value)


def ipc_handle(gpu: int, piece: Piece) -> bytes:
    with using(gpu):
        call("cuIpcGetMemHandle", handle := ctypes.create_string_buffer(64), c_uint64(piece.base))
    return handle.raw


def export_descriptor(gpu: int, piece: Piece) -> int:
    handle, descriptor = c_uint64(), c_int()
    with using(gpu):
        call("cuMemRetainAllocationHandle", byref(handle), c_void_p(piece.base))
        try:
            call(
                "cuMemExportToShareableHandle",
                byref(descriptor),
                handle,
                POSIX_DESCRIPTOR,
                c_uint64(),
            )
        finally:
            call("cuMemRelease", handle)
    return descriptor.value


def copy_on(gpu: int, stream: int, target: int, source: int, size: int) -> None:
    """Enqueues a copy. One from ordinary host memory has read its source when this returns."""
    with using(gpu):
        call("cuMemcpyAsync", c_uint64(target), c_uint64(source), c_size_t(size), c_void_p(stream))


def copy(gpu: int, stream: int, target: int, source: int, size: int) -> None:
    copy_on(gpu, stream, target, source, size)
    synchronize(gpu, stream)


@contextlib.contextmanager
def private_stream(gpu: int) -> Iterator[int]:
    """Within, this thread may allocate and wait even while a graph is captured."""
    mode, stream = c_int(_RELAXED_CAPTURE), c_void_p()
    with using(gpu), contextlib.ExitStack() as undo:
        call("cuThreadExchangeStreamCaptureMode", byref(mode))
        undo.callback(call, "cuThreadExchangeStreamCaptureMode", byref(mode))
        call("cuStreamCreate", byref(stream), _NON_BLOCKING)
        undo.callback(call, "cuStreamDestroy_v2", stream)
        yield stream.value or 0


@contextlib.contextmanager
def allocated(gpu: int, size: int) -> Iterator[int]:
    """The address of memory for work that is complete when the block ends."""
    with using(gpu):
        call("cuMemAlloc_v2", byref(address := c_uint64()), c_size_t(size))
        try:
            yield address.value
        finally:
            call("cuMemFree_v2", address)


@functools.cache
def lasting_copy(gpu: int, data: bytes) -> int:
    """The address of these bytes on the GPU, where they stay. It works while a graph is captured.

    The copy is made at once, on a stream of its own, so it is no part of that graph.
    """
    with private_stream(gpu) as stream:
        call("cuMemAlloc_v2", byref(address := c_uint64()), c_size_t(len(data)))
        call("cuMemcpyAsync", address, data, c_size_t(len(data)), c_void_p(stream))
        call("cuStreamSynchronize", c_void_p(stream))
    return address.value


def _free(gpu: int, address: int) -> None:
    with using(gpu):
        call("cuCtxSynchronize")
        call("cuMemFree_v2", c_uint64(address))


class Buffer:
    """A plain allocation. `free`, or the end of this object, waits for the GPU."""

    def __init__(self, gpu: int, size: int) -> None:
        with using(gpu):
            call("cuMemAlloc_v2", byref(address := c_uint64()), c_size_t(size))
        self.address, self.size = address.value, size
        self.free = native.finalize(self, _free, gpu, self.address)
