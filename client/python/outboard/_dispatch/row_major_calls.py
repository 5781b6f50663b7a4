"""Calls for frameworks whose tensors are always row-major: JAX, TensorFlow and MXNet."""

from collections.abc import Callable, Iterable
from typing import Any

from outboard._core import cuda, dlpack
from outboard._core.call import Call
from outboard._core.errors import invalid
from outboard._core.view import Spec, View
from outboard._dispatch.execute import Allocator, Plan, execute

# TensorFlow keeps int32 tensors on the host, so the bits of those that only we read go as floats.
_DISGUISED = frozenset({"signs"})


def _row_major(view: View, dtype: str | None = None) -> View:
    """Frameworks disagree about the stride of an axis of size 1."""
    return view._replace(spec=Spec.contiguous(dtype or view.spec.dtype, view.spec.shape))


def plan_row_major(call: Call, inputs: Iterable[Spec], gpu: int | None = None) -> Plan:
    """For a framework that has to know the outputs and the workspace before there is any data."""

    def described(specs: Iterable[Spec]) -> list[View]:
        return [_row_major(View(spec, 0, None, gpu)) for spec in specs]

    plan = Plan(call, described(inputs))
    plan.fit(described(plan.prepared.outputs))
    return plan


class _AllocatedAhead(Allocator):
    def __init__(self, outputs: list[View], workspace: View, through_host: bool) -> None:
        self._outputs, self._workspace = iter(outputs), workspace
        self.allocates_on_gpu = not through_host

    def output(self, name: str, preferred: Spec) -> View:
        given = next(self._outputs)
        if (given.spec.dtype, given.spec.shape) != (preferred.dtype, preferred.shape):
            raise _planned_elsewhere()
        return given

    def scratch(self, spec: Spec) -> View:
        """All tensors are on one GPU, so this is asked only for the workspace."""
        if self._workspace.spec.nbytes < spec.nbytes:
            raise _planned_elsewhere()
        return self._workspace._replace(spec=spec)


def _planned_elsewhere() -> Exception:
    remedy = "connect first, and use the default platform"
    return invalid("call", f"was traced for another device or server; {remedy}")


def run_on_buffers(
    call: Call,
    inputs: list[View],
    outputs: list[View],
    workspace: View,
    stream: int,
    through_host: bool = False,
) -> None:
    """For a framework that has allocated what `plan_row_major` said. On a GPU it only enqueues."""
    for name, view in zip(call.inputs, inputs, strict=True):
        if view.gpu != workspace.gpu and view.spec.nbytes:
            raise invalid(name, "is not on the device of the call's results; move it")
    inputs, outputs = (
        [_row_major(view)._replace(stream=stream) for view in side] for side in (inputs, outputs)
    )
    execute(call, inputs, _AllocatedAhead(outputs, workspace, through_host))


class _ByDlpack(Allocator):
    """The framework keeps its streams to itself, so the GPU is awaited before and after."""

    orders_by_stream = False

    def __init__(
        self, inputs: list[View], export: Callable[[Any], object], empty: Callable[[Spec], Any]
    ) -> None:
        self._gpu, self._export, self._empty = inputs[0].gpu, export, empty
        self.allocates_on_gpu = all(view.gpu == self._gpu for view in inputs if view.spec.nbytes)
        self.results: list[Any] = []

    def output(self, name: str, preferred: Spec) -> View:
        self.results.append(tensor := self._empty(carried(name, preferred)))
        return _row_major(dlpack.view_of_capsule("out", self._export(tensor)), preferred.dtype)

    def scratch(self, spec: Spec) -> View:
        capsule = self._export(self._empty(spec.as_floats()))
        return dlpack.view_of_capsule("out", capsule)._replace(spec=spec)

    def wait(self) -> None:
        if self._gpu is not None:
            cuda.synchronize(self._gpu)


def _true_type(name: str, tensor: Any) -> str | None:
    """Where DLPack tells another. Before it had bool, frameworks passed that off as uint8."""
    return "int32" if name in _DISGUISED else "bool" if "bool" in str(tensor.dtype) else None


def run_by_dlpack(
    call: Call, export: Callable[[Any], object], empty: Callable[[Spec], Any]
) -> list[Any]:
    """`export` gives a tensor's capsule, and `empty` makes a tensor on the first input's device."""
    inputs = [
        _row_major(dlpack.view_of_capsule(name, export(t)), _true_type(name, t))
        for name, t in call.inputs.items()
    ]
    execute(call, inputs, allocator := _ByDlpack(inputs, export, empty))
    return allocator.results


def carried(name: str, spec: Spec) -> Spec:
    """An output, as the framework sees it."""
    return spec._replace(dtype="float32") if name in _DISGUISED else spec
