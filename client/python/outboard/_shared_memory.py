"""Host memory that a local server can map: sealed memfds."""

import ctypes
import functools
import math
import mmap
import operator
import os
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from outboard._errors import error_for, invalid

_blocks: "weakref.WeakSet[Block]" = weakref.WeakSet()
_blocks_lock = threading.Lock()


@functools.cache
def _libc() -> ctypes.CDLL:
    # The mmap module would hold a second descriptor for every array.
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_ssize_t
    libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)
    libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
    return libc


class Block:
    """One mapping. Arrays made from it keep it alive."""

    def __init__(self, size: int) -> None:
        import fcntl

        self.size = max(size, 1)
        try:
            # A memfd is sparse: too large a one would fail only when touched, by killing someone.
            if size > os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE:
                raise OSError("that is more than this machine has")
            self.descriptor = os.memfd_create("outboard", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
            weakref.finalize(self, os.close, self.descriptor).atexit = False
            os.ftruncate(self.descriptor, self.size)
            fcntl.fcntl(self.descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
            access = mmap.PROT_READ | mmap.PROT_WRITE
            self.address: int = _libc().mmap(
                None, self.size, access, mmap.MAP_SHARED, self.descriptor, 0
            )
            if self.address == -1:
                raise OSError(os.strerror(ctypes.get_errno()))
        except OSError as error:
            message = f"cannot allocate {size} bytes of shared memory: {error}"
            raise error_for("RESOURCE_EXHAUSTED", message) from None
        weakref.finalize(self, _libc().munmap, self.address, self.size).atexit = False
        self.__array_interface__ = {
            "version": 3,
            "data": (self.address, False),
            "typestr": "|u1",
            "shape": (self.size,),
        }
        with _blocks_lock:
            _blocks.add(self)


def block_at(address: int) -> Block | None:
    with _blocks_lock:
        return next((block for block in _blocks if 0 <= address - block.address < block.size), None)


def shared_empty(shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Like `numpy.empty`, in memory that a local server reads and writes in place.

    Views of the array are shared too, and so are results computed from it. Each such array holds
    one file descriptor, and forked children share its contents.
    """
    sizes = [operator.index(size) for size in np.atleast_1d(np.array(shape, object))]
    dtype = np.dtype(dtype)
    if min(sizes, default=0) < 0:
        raise invalid("shape", f"is {shape}; give sizes from 0 up")
    if dtype.hasobject:
        raise invalid("dtype", f"is {dtype}; give a numeric type")
    return np.ndarray(sizes, dtype, np.asarray(Block(math.prod(sizes) * dtype.itemsize)))
