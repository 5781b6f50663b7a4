"""Reads a DLPack capsule. The capsule is never consumed, so its producer's destructor frees it."""

import ctypes
from typing import Any

from outboard._core.errors import invalid
from outboard._core.view import Spec, View, checked_dtype

_HOST_DEVICES = (1, 3)  # Ordinary and pinned.
_CUDA_DEVICES = (2, 13)  # Ordinary and managed.
_LEGACY_STREAM = 1
_TYPE_NAMES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_BOOLS = ("bool8", "uint1")  # The second is MXNet's.


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_on_gpu(array: Any) -> bool:
    return array.__dlpack_device__()[0] in _CUDA_DEVICES


def view_of(name: str, array: Any) -> View:
    device_type, _ = array.__dlpack_device__()
    on_gpu = device_type in _CUDA_DEVICES
    if not on_gpu and device_type not in _HOST_DEVICES:
        raise invalid(name, f"is on DLPack device {device_type}; move it to the CPU or to CUDA")
    try:
        capsule = array.__dlpack__(stream=_LEGACY_STREAM) if on_gpu else array.__dlpack__()
    except BufferError as error:
        raise invalid(name, f"cannot be exported ({error}); pass a plain copy") from None
    return view_of_capsule(name, capsule)


def view_of_capsule(name: str, capsule: object) -> View:
    tensor = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    spelled = f"{_TYPE_NAMES.get(tensor.code, 'a type of ')}{tensor.bits}"
    dtype = "bool" if spelled in _BOOLS else checked_dtype(name, spelled)
    spec = Spec.contiguous(dtype, tuple(tensor.shape[: tensor.ndim]))
    if tensor.strides:
        spec = spec._replace(strides=tuple(tensor.strides[: tensor.ndim]))
    address = (tensor.data or 0) + tensor.byte_offset
    gpu = tensor.device_id if tensor.device_type in _CUDA_DEVICES else None
    return View(spec, address, capsule, gpu)
