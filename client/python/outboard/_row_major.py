"""Calls for frameworks whose tensors are always row-major, and which allocate the outputs."""

from collections.abc import Callable, Iterable
from typing import Any

from outboard import _connection, _cuda, _dlpack
from outboard._call import Call
from outboard._errors import invalid
from outboard._signature import Signature
from outboard._view import Spec, View

# TensorFlow keeps int32 tensors on the host, so the bits of those that only we read go as floats.
_DISGUISED = frozenset({"signs"})


class RowMajorCall:
    """Planned for tensors on that GPU, or on the host. The call's inputs only give their names."""

    def __init__(self, call: Call, inputs: Iterable[Spec], gpu: int | None) -> None:
        self._engine = _connection.current()._engine(gpu)
        self._gpu = gpu if gpu is not None and self._engine.works_on(gpu) else None
        signature = Signature.of(call, map(_row_major, inputs), self._gpu)
        self._prepared = self._engine.prepare(signature)
        self.outputs = tuple(map(_row_major, self._prepared.outputs))
        if self.outputs != self._prepared.outputs:
            self._prepared = self._engine.prepare(signature._replace(layouts=self.outputs))
        size = 0 if self._gpu is None else self._prepared.workspace_bytes
        self.workspace = Spec.contiguous("float32", (size // 4,))

    def run(self, inputs: list[View], outputs: list[View], workspace: View, stream: int) -> None:
        """On a GPU this only enqueues."""
        views = [v._replace(spec=_row_major(v.spec), stream=stream) for v in inputs + outputs]
        if self._gpu is None:
            self._engine.run_on_host(self._prepared, views[: len(inputs)], views[len(inputs) :])
            return
        for (name, _), view in zip(self._prepared.signature.inputs, inputs, strict=True):
            if view.gpu != self._gpu and view.spec.nbytes:
                raise invalid(name, f"is not on GPU {self._gpu} with the first input; move it")
        if workspace.spec.nbytes < self.workspace.nbytes:
            problem = "was traced for another device or server"
            raise invalid("call", f"{problem}; connect first, and use the default platform")
        self._engine.run_on_gpu(self._prepared, stream, [*views, workspace])


def _row_major(spec: Spec) -> Spec:
    return Spec.contiguous(spec.dtype, spec.shape)


def run_by_dlpack(
    call: Call, export: Callable[[Any], object], empty: Callable[[Spec], Any]
) -> list[Any]:
    """For a framework that keeps its streams to itself, so the GPU is awaited before and after.

    `export` gives a tensor's capsule, and `empty` makes a tensor on the first input's device.
    """
    inputs = [_dlpack.view_of_capsule(name, export(t)) for name, t in call.inputs.items()]
    inputs = [
        _as_type(view, "int32") if name in _DISGUISED else view
        for name, view in zip(call.inputs, inputs, strict=True)
    ]
    gpu = inputs[0].gpu
    together = all(view.gpu == gpu for view in inputs if view.spec.nbytes)
    planned = RowMajorCall(call, [view.spec for view in inputs], gpu if together else None)
    specs = (*planned.outputs, planned.workspace)
    tensors = [*map(empty, map(carried, call.outputs, specs)), empty(planned.workspace)]
    *outputs, workspace = (
        _as_type(_dlpack.view_of_capsule("out", export(tensor)), spec.dtype)
        for tensor, spec in zip(tensors, specs, strict=True)
    )
    if gpu is not None:
        _cuda.synchronize(gpu)
    planned.run(inputs, outputs, workspace, stream=0)
    if gpu is not None:
        _cuda.synchronize(gpu, 0)
    return tensors[:-1]


def carried(name: str, spec: Spec) -> Spec:
    """An output, as the framework sees it."""
    return spec._replace(dtype="float32") if name in _DISGUISED else spec


def _as_type(view: View, dtype: str) -> View:
    return view._replace(spec=view.spec._replace(dtype=dtype))
