"""Runs the samples and their derivatives on the CPU, and keeps each call with its results."""

import contextlib
import functools
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from outboard._core.call import Call
from outboard._core.errors import InvalidArgumentError
from outboard._core.signature import Signature
from outboard._core.view import Spec, View
from outboard._engines.embedded import Embedded
from outboard._ops import rules
from outboard._ops.samples import SAMPLES
from outboard._ops.signatures import functions_for

_DERIVATIVES = 3  # A Hessian-vector product differentiates the second derivative by its vector.


class Tensor(NamedTuple):
    spec: Spec
    memory: NDArray[np.uint8]  # Its whole extent.

    @staticmethod
    def empty(spec: Spec) -> "Tensor":
        """All ones is a NaN in every type, so an element that nothing writes is noticed."""
        return Tensor(spec, np.full(spec.extent, 255, np.uint8))

    @staticmethod
    def of(array: NDArray[Any], half: str) -> "Tensor":
        """NumPy has no bfloat16, so float16 stands for whichever type `half` is."""
        dtype = half if array.dtype == np.float16 else array.dtype.name
        strides = tuple(step // array.itemsize for step in array.strides)
        tensor = Tensor.empty(Spec(dtype, array.shape, strides))
        if dtype == "bfloat16":
            tensor.view.on_host()[...] = array.astype(np.float32).view(np.uint32) >> 16
        else:
            tensor.view.on_host().view(dtype)[...] = array
        return tensor

    @property
    def view(self) -> View:
        return View(self.spec, self.memory.ctypes.data, self.memory)

    def array(self) -> NDArray[Any]:
        """The inverse of `of`."""
        bits = self.view.on_host()
        if self.spec.dtype != "bfloat16":
            return bits.view(self.spec.dtype)
        with np.errstate(all="ignore"):
            return (bits.astype(np.uint32) << 16).view(np.float32).astype(np.float16)


class Case(NamedTuple):
    call: Call  # Its inputs are Tensors.
    outputs: list[Tensor]
    dtype: str

    def signature(self, gpu: int | None) -> Signature:
        return Signature.of(self.call, [tensor.spec for tensor in self.call.inputs.values()], gpu)


class _Recorder:
    def __init__(self, dtype: str) -> None:
        self.cases: list[Case] = []
        self._dtype, self._half = dtype, "bfloat16" if dtype == "bfloat16" else "float16"
        self._engine, self._random = Embedded(), np.random.default_rng(0)

    def draw(self, *shape: int) -> NDArray[Any]:
        return self._random.normal(size=shape).astype(self._dtype.removeprefix("b"))

    def apply(self, call: Call, _out: Any = None, order: int = 0) -> tuple[Any, ...]:
        whole = rules.with_residuals(call)
        outputs = self._run(whole)
        if order < _DERIVATIVES:
            self._differentiate(whole, outputs, len(call.outputs), order)
        return outputs[: len(call.outputs)]

    def _run(self, call: Call) -> tuple[Any, ...]:
        inputs = {name: Tensor.of(array, self._half) for name, array in call.inputs.items()}
        case = Case(call._replace(inputs=inputs), [], self._dtype)
        prepared = self._engine.prepare(case.signature(None))
        case.outputs.extend(map(Tensor.empty, prepared.outputs))
        views = [[tensor.view for tensor in side] for side in (inputs.values(), case.outputs)]
        self._engine.run_on_host(prepared, *views)
        self.cases.append(case)
        return tuple(tensor.array() for tensor in case.outputs)

    def _differentiate(self, call: Call, outputs: tuple[Any, ...], asked: int, order: int) -> None:
        floats = {name for name, array in call.inputs.items() if array.dtype.kind == "f"}
        if not (needed := frozenset(floats - rules.withheld(call).keys())):
            return
        cotangents = {
            name: self._random.normal(size=output.shape).astype(output.dtype)
            for name, output in zip(call.outputs[:asked], outputs, strict=False)
        }
        shapes = {name: array.shape for name, array in call.inputs.items()}
        apply, saved = functools.partial(self.apply, order=order + 1), rules.to_save(call, outputs)
        step = rules.Step(apply, call.attributes, shapes, saved, cotangents, needed)
        rules.rule_of(call.operator).backward(step)


@functools.cache
def cases_of(sample: str, dtype: str) -> list[Case]:
    """Empty if the operator does not take that type."""
    recorder = _Recorder(dtype)
    with contextlib.suppress(InvalidArgumentError):
        SAMPLES[sample](SimpleNamespace(**functions_for(recorder.apply, __name__)), recorder.draw)
    return recorder.cases
