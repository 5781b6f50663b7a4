"""Runs one call: has it prepared, makes its outputs, and hands it to the engine."""

from typing import Any

from outboard import _arrays, _connection, _copying, _cuda
from outboard._call import Call
from outboard._engine import Engine, Prepared
from outboard._errors import error_for, invalid
from outboard._link import Link
from outboard._signature import Signature
from outboard._view import Spec, View


def check_out(out: Any, given: View, needed: Spec) -> None:
    spec = given.spec
    if (spec.dtype, spec.shape) != (needed.dtype, needed.shape):
        remedy = f"pass {needed.dtype} {list(needed.shape)}"
        raise invalid("out", f"is {spec.dtype} {list(spec.shape)}; {remedy}")
    repeats = any(n > 1 and not step for n, step in zip(spec.shape, spec.strides, strict=True))
    if not given.writable or (repeats and spec.nbytes):
        problem = f"this {type(out).__name__} is read-only, misaligned or broadcast"
        raise invalid("out", f"{problem}; pass a plain NumPy, CuPy or PyTorch array")


class _Execution:
    """A call runs where its first input is, if the engine can work there, and else on the host."""

    def __init__(self, call: Call) -> None:
        self._call = call
        name, self._like = next(iter(call.inputs.items()))
        self._kind = _arrays.kind_of(name, self._like)
        self._inputs = [_arrays.view_of(*item) for item in call.inputs.items()]
        gpu, self._stream = self._inputs[0].gpu, self._inputs[0].stream
        self._engine: Engine = _connection.current()._engine(gpu)
        if gpu is not None and isinstance(self._engine, Link):
            _refuse_capture(gpu, self._stream)
        stays = (
            gpu is not None
            and self._kind.allocates_on_gpu(self._like)
            and self._engine.works_on(gpu)
        )
        self._gpu = gpu if stays else None

    def run(self, out: Any) -> tuple[tuple[Any, ...], Prepared | None]:
        signature = Signature.of(self._call, map(self._spec_as_used, self._inputs), self._gpu)
        prepared = self._engine.prepare(signature)
        results = [] if out is None else [out]
        results += [self._kind.empty(spec, self._like) for spec in prepared.outputs[len(results) :]]
        outputs = [_arrays.view_of("out", result) for result in results]
        if out is not None:
            check_out(out, outputs[0], prepared.outputs[0])
        layouts = tuple(map(self._spec_as_used, outputs))
        in_place = out is not None and any(map(outputs[0].overlaps, self._inputs))
        if in_place or layouts != prepared.outputs:
            prepared = self._engine.prepare(signature._replace(layouts=layouts, in_place=in_place))

        if self._gpu is None:
            self._engine.run_on_host(prepared, self._inputs, outputs)
        else:
            self._run_on_gpu(self._gpu, prepared, outputs)
        repeatable = (
            (self._gpu is not None or not isinstance(self._engine, Link))
            and out is None
            and all(map(self._reaches, self._inputs + outputs))
        )
        finished = (r if r is out else self._kind.finish(r, self._like) for r in results)
        return tuple(finished), prepared if repeatable else None

    def _reaches(self, view: View) -> bool:
        if self._gpu is None:
            return self._engine.reaches_on_host(view)
        return view.gpu == self._gpu and view.spec.runs_forwards

    def _spec_as_used(self, view: View) -> Spec:
        return view.spec if self._reaches(view) else view.spec.densified()

    def _allocate(self, spec: Spec) -> View:
        """Framework allocators reuse memory in stream order, so it may be dropped once enqueued."""
        flat = Spec.contiguous("float32", (-(-spec.nbytes // 4),))
        return _arrays.view_of("out", self._kind.empty(flat, self._like))._replace(spec=spec)

    def _run_on_gpu(self, gpu: int, prepared: Prepared, outputs: list[View]) -> None:
        views = self._inputs + outputs
        tensors = [v if self._reaches(v) else self._allocate(v.spec.densified()) for v in views]
        if any(t is not v and v.gpu is not None for t, v in zip(tensors, views, strict=True)):
            self._engine.report_copy(
                "through the host, because their strides are negative or they are on another GPU"
            )
        others = {v.stream for v in views if v.gpu == gpu} - {self._stream}
        for stream in others:
            _cuda.synchronize(gpu, stream)
        for view, tensor in zip(self._inputs, tensors, strict=False):
            if tensor is not view and view.spec.nbytes:
                _copying.upload(view, tensor)
        workspace = Spec.contiguous("float32", (prepared.workspace_bytes // 4,))
        tensors.append(self._allocate(workspace) if workspace.nbytes else View(workspace, 0, None))
        self._engine.run_on_gpu(prepared, self._stream, tensors)
        for view, tensor in zip(outputs, tensors[len(self._inputs) :], strict=False):
            if tensor is not view and view.spec.nbytes:
                _copying.unpack(_copying.packed(tensor), view)
        if others or not self._kind.orders_by_stream:
            _cuda.synchronize(gpu, self._stream)


def _refuse_capture(gpu: int, stream: int) -> None:
    if _cuda.is_capturing(gpu, stream):
        problem = "a served call cannot be captured in a CUDA graph"
        remedy = 'call outboard.connect("embedded") before capturing'
        raise error_for("FAILED_PRECONDITION", f"{problem}; {remedy}")


def with_arrays(call: Call) -> Call:
    """Turns plain numbers among the inputs into arrays."""
    data = next(iter(call.inputs.values()))
    return call._replace(inputs={k: _arrays.as_array(k, v, data) for k, v in call.inputs.items()})


def execute(call: Call, out: Any = None) -> tuple[tuple[Any, ...], Prepared | None]:
    """Returns the outputs, and a call that the native library can repeat on like tensors."""
    return _Execution(call).run(out)
