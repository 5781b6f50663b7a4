"""A tensor's memory, described without any framework."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from outboard._core.errors import invalid

ITEM_BYTES = {
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
    "int32": 4,
    "uint8": 1,
    "int64": 8,
    "bool": 1,
    "int8": 1,
    "int16": 2,
    "uint16": 2,
    "uint32": 4,
    "uint64": 8,
}
DTYPES = tuple(ITEM_BYTES)  # In the kernel library's order.


def aligned(size: int, multiple: int = 256) -> int:
    return -(-size // multiple) * multiple


def checked_dtype(name: str, dtype: str) -> str:
    if dtype not in ITEM_BYTES:
        usual = "float32 or int32" if "int" in dtype else "float32"
        raise invalid(
            name, f"is {dtype}; convert it to a type that the operator takes, such as {usual}"
        )
    return dtype


class Spec(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In elements.

    @staticmethod
    @functools.lru_cache(4096)
    def contiguous(dtype: str, shape: tuple[int, ...]) -> Spec:
        return Spec(dtype, shape, tuple(math.prod(shape[i + 1 :]) for i in range(len(shape))))

    @staticmethod
    def decoded(words: Iterator[int]) -> Spec:
        dtype, rank = DTYPES[next(words)], next(words)
        shape, strides = (tuple(next(words) for _ in range(rank)) for _ in range(2))
        return Spec(dtype, shape, strides)

    def encoded(self) -> tuple[int, ...]:
        """As the native library reads it."""
        return DTYPES.index(self.dtype), len(self.shape), *self.shape, *self.strides

    @property
    def item_bytes(self) -> int:
        return ITEM_BYTES[self.dtype]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.item_bytes

    @property
    def byte_strides(self) -> tuple[int, ...]:
        return tuple(stride * self.item_bytes for stride in self.strides)

    @property
    def runs_forwards(self) -> bool:
        return min(self.strides, default=0) >= 0

    @property
    def extent(self) -> int:
        """The bytes that the tensor covers, gaps included."""
        low, high = self.span()
        return high - low if self.nbytes else 0

    def as_floats(self) -> Spec:
        """Room for the elements, in a type and layout that every framework can allocate."""
        return Spec("float32", (-(-self.nbytes // 4),), (1,))

    def span(self) -> tuple[int, int]:
        """The bytes that a tensor with elements covers, relative to its first element."""
        reaches = [(n - 1) * step for n, step in zip(self.shape, self.byte_strides, strict=True)]
        return sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + self.item_bytes

    def densified(self) -> Spec:
        """This layout if it fills its span exactly once and forwards, else row-major."""
        filled = 1
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if stride < 0 or size == 0 or (size > 1 and stride != filled):
                return Spec.contiguous(self.dtype, self.shape)
            filled *= size
        return self


class View(NamedTuple):
    spec: Spec
    address: int
    owner: object  # Keeps the memory alive.
    gpu: int | None = None
    stream: int = 0  # The CUDA stream that the tensor is ready on. The legacy one is 0.
    writable: bool = True
    remote: bool = False  # Whether it is on a server. It then has no address: `owner` says where.

    def overlaps(self, other: View) -> bool:
        if self.remote or other.remote:
            return self.owner is other.owner
        starts = [view.address + view.spec.span()[0] for view in (self, other)]
        return max(starts) < min(starts[0] + self.spec.extent, starts[1] + other.spec.extent)

    def on_host(self) -> NDArray[Any]:
        """The elements' bits, as integers. The view must be of host memory."""
        interface = {
            "version": 3,
            "data": (self.address, False),
            "typestr": f"<u{self.spec.item_bytes}",
            "shape": self.spec.shape,
            "strides": self.spec.byte_strides,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self.owner))
