"""What Outboard needs of each kind of array: to see its memory, and to make another like it."""

import functools
import importlib
import sys
from typing import Any, ClassVar

import numpy as np

from outboard._core import dlpack, shared_memory
from outboard._core.call import attribute_of
from outboard._core.errors import invalid
from outboard._core.view import Spec, View, checked_dtype


class Kind:
    """Any DLPack array. Its library makes results on a GPU, and is handed those on the host."""

    # Whether the library's later work, and its reuse of memory, follow the view's stream.
    orders_by_stream = False
    # Whether memory that is freed under capture stays reserved for the graph's replays.
    knows_graphs = False

    def view(self, name: str, array: Any) -> View:
        # Only some libraries' arrays may be changed in place; JAX's may not.
        return dlpack.view_of(name, array)._replace(writable=False)

    def allocates_on_gpu(self, like: Any) -> bool:
        return hasattr(like, "__array_namespace__")

    def empty(self, spec: Spec, like: Any) -> Any:
        if self.allocates_on_gpu(like) and dlpack.is_on_gpu(like):
            library = like.__array_namespace__()
            return library.empty(spec.shape, dtype=getattr(library, spec.dtype), device=like.device)
        return _numpy_over(np.empty(spec.nbytes, np.uint8), spec)

    def note_write(self, array: Any) -> None:
        """Tells its library that a call is about to change it in place."""

    def finish(self, result: Any, like: Any) -> Any:
        if not (isinstance(result, np.ndarray) and hasattr(like, "__array_namespace__")):
            return result
        return like.__array_namespace__().asarray(result, device=like.device)


class NativeKind(Kind):
    """A library whose arrays Outboard allocates and writes itself."""

    orders_by_stream = True

    def allocates_on_gpu(self, like: Any) -> bool:
        return True

    def finish(self, result: Any, like: Any) -> Any:
        return result


class Described:
    """An array of Outboard's own, of which this process may know only the layout."""

    _kind: ClassVar[Kind]

    def __init__(self, spec: Spec) -> None:
        self._spec = spec

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        return self._spec.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The elements' type, as NumPy names it. Without ml_dtypes, bfloat16 shows as float32."""
        if self._spec.dtype != "bfloat16":
            return np.dtype(self._spec.dtype)
        try:
            importlib.import_module("ml_dtypes")  # Which teaches NumPy the name.
            return np.dtype("bfloat16")
        except ImportError:
            return np.dtype(np.float32)


class _NumPy(NativeKind):
    def view(self, name: str, array: Any) -> View:
        _check_unmasked(name, array)
        dtype = checked_dtype(name, _dtype_name(array.dtype))
        writable = array.flags.writeable
        if not (array.flags.aligned and array.dtype.isnative):
            array, writable = np.array(array, dtype), False
        strides = tuple(stride // array.itemsize for stride in array.strides)
        return View(Spec(dtype, array.shape, strides), array.ctypes.data, array, writable=writable)

    def empty(self, spec: Spec, like: Any) -> Any:
        if spec.nbytes and shared_memory.block_at(like.ctypes.data):
            return _numpy_over(np.asarray(shared_memory.Loan(spec.nbytes)), spec)
        return _numpy_over(np.empty(spec.nbytes, np.uint8), spec)


class _CuPy(NativeKind):
    def view(self, name: str, array: Any) -> View:
        import cupy

        # Not by DLPack, where CuPy garbles negative strides.
        strides = tuple(stride // array.itemsize for stride in array.strides)
        spec = Spec(checked_dtype(name, array.dtype.name), array.shape, strides)
        stream = cupy.cuda.get_current_stream(array.device.id).ptr
        return View(spec, array.data.ptr, array, array.device.id, stream)

    def empty(self, spec: Spec, like: Any) -> Any:
        import cupy

        with like.device:
            memory = cupy.empty(spec.nbytes, cupy.uint8).data
            return cupy.ndarray(spec.shape, spec.dtype, memory, spec.byte_strides)


class _Torch(NativeKind):
    knows_graphs = True

    def view(self, name: str, array: Any) -> View:
        torch = sys.modules["torch"]
        if array.requires_grad and torch.is_grad_enabled():
            raise invalid(name, "requires grad; call outboard.torch's function, or detach it")
        if array.device.type not in ("cpu", "cuda") or array.layout != torch.strided:
            where = f"{array.layout} on {array.device}"
            raise invalid(name, f"is {where}; pass a dense tensor on the CPU or CUDA")
        dtype = checked_dtype(name, str(array.dtype).removeprefix("torch."))
        plain = array.resolve_neg()
        spec = Spec(dtype, tuple(plain.shape), plain.stride())
        if plain.data_ptr() == 0 and spec.nbytes > 0:
            raise invalid(name, f"is a {type(array).__name__} without memory; pass a real tensor")
        view = View(spec, plain.data_ptr(), plain, writable=plain is array)
        if not array.is_cuda:
            return view
        stream = torch.cuda.current_stream(array.device).cuda_stream
        return view._replace(gpu=array.device.index, stream=stream)

    def empty(self, spec: Spec, like: Any) -> Any:
        torch = sys.modules["torch"]
        dtype = getattr(torch, spec.dtype)
        return torch.empty_strided(spec.shape, spec.strides, dtype=dtype, device=like.device)

    def note_write(self, array: Any) -> None:
        if not array.is_inference():  # Which has no version.
            sys.modules["torch"].autograd.graph.increment_version(array)


@functools.lru_cache(64)
def _dtype_name(dtype: Any) -> str:
    return str(dtype.name)  # NumPy works it out anew each time, in microseconds.


def _numpy_over(memory: Any, spec: Spec) -> Any:
    return np.ndarray(spec.shape, spec.dtype, memory, strides=spec.byte_strides)


@functools.cache
def _kind_of_type(array_type: type) -> Kind | None:
    if issubclass(array_type, Described):
        return array_type._kind
    natives = {"numpy.ndarray": _NumPy, "cupy.ndarray": _CuPy, "torch.Tensor": _Torch}
    for base in array_type.__mro__:
        if native := natives.get(f"{base.__module__.partition('.')[0]}.{base.__name__}"):
            return native()
    return Kind() if hasattr(array_type, "__dlpack__") else None


def kind_of(name: str, array: Any) -> Kind:
    array_type: Any = type(array)
    if kind := _kind_of_type(array_type):
        return kind
    raise invalid(name, f"is a {array_type.__name__}; pass a NumPy, CuPy or other DLPack array")


def view_of(name: str, array: Any) -> View:
    return kind_of(name, array).view(name, array)


def _check_unmasked(name: str, array: Any) -> None:
    if hasattr(array, "mask") and np.ma.is_masked(array):
        raise invalid(name, "has masked elements, which would count; pass its filled(value)")


def _check_numbers(name: str, value: Any) -> None:
    """NumPy would make NaN of None, parse text, and drop a mask."""
    if isinstance(value, (list, tuple)):
        for item in value:
            if not isinstance(item, (int, float)):
                _check_numbers(name, item)
    elif isinstance(value, np.ndarray):
        _check_unmasked(name, value)
        if value.dtype == object:
            _check_numbers(name, value.tolist())
    elif value is None or isinstance(value, (str, bytes)):
        raise invalid(name, f"holds {value!r}; pass only numbers")


def _are_integers(value: Any) -> bool:
    """torch.compile cannot follow a look at a NumPy array's type."""
    if isinstance(value, (list, tuple)):
        return all([_are_integers(item) for item in value])  # noqa: C419
    return isinstance(value, int) or "int" in str(attribute_of(value, "dtype", ""))


# The inputs that hold integers, beside data that does not.
_TABLES = ("spatial_shapes", "level_start_index")


def as_array(name: str, value: Any, data: Any) -> Any:
    """Turns plain numbers into a NumPy array of the type that `data` is computed in."""
    if isinstance(value, np.ndarray):
        _check_unmasked(name, value)
    if not isinstance(value, (list, tuple, int, float, np.generic)):
        return value
    _check_numbers(name, value)
    dtype = str(attribute_of(data, "dtype", "float64"))
    try:
        if name in _TABLES and _are_integers(value):
            return np.asarray(value, np.int64)
        if "int32" in dtype and np.asarray(value).dtype.kind == "i":
            return np.asarray(np.asarray(value).tolist(), np.int32)  # Which checks the range.
        return np.asarray(value, np.float64 if "float64" in dtype else np.float32)
    except (TypeError, ValueError, OverflowError) as error:
        raise invalid(name, f"is no array of numbers ({error}); pass one") from None
