"""The server's kernels, run in this process."""

import ctypes
import functools
import os
import struct

import numpy as np

from outboard._core import copying, native
from outboard._core.built_files import has_native_code
from outboard._core.call import Declaration
from outboard._core.signature import Attribute, Signature
from outboard._core.view import Spec, View
from outboard._engines import abandoned_calls
from outboard._engines.interface import Engine, Prepared, UserOperators

_KINDS = ("bool_value", "int_value", "float_value", "string_value", "ints", "strings", "floats")
_MOST_WORDS_PER_SPEC = 2 + 2 * 32

_loaded: dict[str, tuple[str, ...]] = {}  # The users' operators, by folder.


def _pieces(attribute: Attribute) -> list[bytes]:
    values = attribute.value if isinstance(attribute.value, tuple) else (attribute.value,)
    if attribute.kind in ("string_value", "strings"):
        return [text.encode() for text in values]
    code = "d" if attribute.kind in ("float_value", "floats") else "q"
    return [struct.pack(f"{len(values)}{code}", *values)]


def _packed(spec: Spec) -> bytes:
    return struct.pack(f"{len(words := spec.encoded())}q", *words)


def _describe(signature: Signature, built: ctypes.c_void_p) -> None:
    library = native.library()
    for attribute in signature.attributes:
        name, kind = attribute.name.encode(), _KINDS.index(attribute.kind)
        for piece in _pieces(attribute):
            library.outboard_signature_attribute(built, name, kind, piece, len(piece))
    for tensor, spec in signature.inputs:
        library.outboard_signature_tensor(built, tensor.encode(), False, _packed(spec))
    for index, tensor in enumerate(signature.outputs):
        layout = _packed(signature.layouts[index]) if signature.layouts else None
        library.outboard_signature_tensor(built, tensor.encode(), True, layout)


@functools.cache
def built_in_operators() -> dict[str, int]:
    """Their versions, by name. The pure-Python wheel knows none."""
    found: dict[str, int] = {}
    version = ctypes.c_int()
    while has_native_code() and (
        name := native.library().outboard_operator(len(found), ctypes.byref(version))
    ):
        found[name.decode()] = version.value
    return found


class Embedded(Engine):
    """Host tensors run on the CPU, and GPU tensors on their own GPU and stream.

    A user's operator has no code for the CPU, so its host tensors are copied to a GPU and back.
    """

    device = "embedded"
    device_name = "this process"

    def prepare(self, signature: Signature) -> Prepared:
        library = native.library()
        built, call = ctypes.c_void_p(), native.Owned(library.outboard_call_free)
        answer = (ctypes.c_int64 * (1 + _MOST_WORDS_PER_SPEC * len(signature.outputs)))()
        gpu = -1 if signature.gpu is None else signature.gpu
        try:
            library.outboard_signature_new(signature.operator.encode(), ctypes.byref(built))
            _describe(signature, built)
            made = ctypes.byref(call.pointer)
            native.finished(library.outboard_prepare(built, gpu, signature.in_place, made, answer))
        finally:
            library.outboard_signature_free(built)
        words = iter(answer)
        workspace_bytes = next(words)
        outputs = tuple(Spec.decoded(words) for _ in signature.outputs)
        self._report_slow_kernel(signature, library.outboard_slow_kernel(call.pointer).decode())
        handle = call.pointer.value or 0
        return Prepared(signature, outputs, workspace_bytes, handle, direct=True, owner=call)

    def operators(self) -> dict[str, int]:
        return built_in_operators() | {name: 1 for names in _loaded.values() for name in names}

    def read_folder(self, folder: str) -> UserOperators:
        texts = iter(native.texts_of(native.library().outboard_user_ops_load, os.fsencode(folder)))
        working, broken = {}, {}
        for name, problem, fingerprint, gradient, *lists in zip(*[texts] * 7, strict=True):
            inputs, outputs, attributes = (tuple(text.replace(",", " ").split()) for text in lists)
            if problem:
                broken[name] = problem
            else:
                working[name] = Declaration(
                    name, inputs, outputs, attributes, gradient, fingerprint
                )
        _loaded[folder] = tuple(working)
        return UserOperators(tuple(working), broken, working, folder)

    def reaches_on_host(self, view: View) -> bool:
        return view.gpu is None and view.spec.runs_forwards

    def run_on_host(self, prepared: Prepared, inputs: list[View], outputs: list[View]) -> None:
        abandoned_calls.wait_until_clear(inputs + outputs)
        addresses = [view.address for view in inputs + outputs]
        copies = {
            index: np.empty(view.spec.nbytes, np.uint8)
            for index, view in enumerate(inputs + outputs)
            if view.spec.nbytes and not self.reaches_on_host(view)
        }
        for index, copy in copies.items():
            addresses[index] = copy.ctypes.data
            if index < len(inputs):
                copying.pack(inputs[index], copy)
        prepared.launch(0, [*addresses, 0])
        for index, view in enumerate(outputs, len(inputs)):
            if index in copies:
                copying.unpack(copies[index], view)

    def run_on_gpu(self, prepared: Prepared, stream: int, tensors: list[View]) -> None:
        prepared.launch(stream, [view.address for view in tensors])

    def allocate(self, spec: Spec) -> View:
        memory = np.empty(spec.nbytes, np.uint8)
        return View(spec, memory.ctypes.data, memory)
