"""Plan, allocate, run: the three steps of every call, from any framework and on any engine."""

import abc
from collections.abc import Iterable

from outboard._core import copying, cuda
from outboard._core.call import Call
from outboard._core.errors import Error, invalid
from outboard._core.signature import Signature
from outboard._core.view import Spec, View
from outboard._dispatch import capture, connection, user_ops
from outboard._engines.interface import Batch, Engine, Prepared


class Allocator(abc.ABC):
    """The caller's part in one call. Its framework owns the memory of the outputs."""

    allocates_on_gpu = True
    # Whether the framework's later work, and its reuse of memory, follow the call's stream.
    orders_by_stream = True
    # Whether scratch that is dropped under capture stays reserved for the graph's replays.
    knows_graphs = False

    @abc.abstractmethod
    def output(self, name: str, preferred: Spec) -> View:
        """Its layout may be another. The allocator keeps the framework's tensor for its caller."""

    def scratch(self, spec: Spec) -> View:
        """Memory on the first input's GPU, which is dropped once the call is enqueued."""
        raise NotImplementedError

    def wait(self) -> None:  # noqa: B027
        """Returns when the inputs and the new memory may be used on the call's stream."""


class Plan:
    """Where a call runs, and what it gives. It touches no data, so the views need no memory.

    A call runs where its first input is, if the engine can work there, and else on the host.
    The call's own inputs only give their names.

    Attributes:
        gpu: None if the call runs on the host. A server may still use its own GPU for it.
        captured: Whether a CUDA graph is recording the call.
        lasts: False if each call needs a plan of its own, because that is when edits are noticed.
    """

    def __init__(
        self, call: Call, inputs: list[View], may_use_gpu: bool = True, engine: Engine | None = None
    ) -> None:
        current = connection.current()
        gpu = inputs[0].gpu
        self.captured = capture.is_under_way(inputs)
        if self.captured and (gpu is None or not may_use_gpu):
            raise capture.on_the_host(next(iter(call.inputs)))
        if is_users := user_ops.may_be_one(call.operator):
            engine = user_ops.engine_for(call.operator, gpu, self.captured, engine)
        self.lasts = not (is_users and user_ops.watching)
        self.engine = engine or current._engine_for(call.operator, gpu, self.captured)
        stays = gpu is not None and may_use_gpu and self.engine.works_on(gpu)
        self.gpu = gpu if stays else None
        self._cache = current._cache
        signature = Signature.of(call, map(self._spec_as_used, inputs), self.gpu)
        self.prepared = self._cache.prepared(self.engine, signature)
        if self.gpu is not None and not self.captured:
            connection.check_gpu(signature, self.gpu)

    @property
    def workspace(self) -> Spec:
        """What the caller has to allocate of it."""
        size = 0 if self.gpu is None else self.prepared.workspace_bytes
        return Spec("float32", (size // 4,), (1,))

    def fit(self, outputs: Iterable[View], in_place: bool = False) -> None:
        """Plans again if the outputs are not laid out as the plan would like."""
        layouts = tuple(map(self._spec_as_used, outputs))
        if in_place or layouts != self.prepared.outputs:
            signature = self.prepared.signature._replace(layouts=layouts, in_place=in_place)
            self.prepared = self._cache.prepared(self.engine, signature)

    def reaches(self, view: View) -> bool:
        """Whether the call uses this tensor in place. Otherwise it uses a dense copy."""
        if self.gpu is None:
            return self.engine.reaches_on_host(view)
        return view.gpu == self.gpu and view.spec.runs_forwards

    def _spec_as_used(self, view: View) -> Spec:
        return view.spec if self.reaches(view) else view.spec.densified()


def execute(
    call: Call,
    inputs: list[View],
    allocator: Allocator,
    out: View | None = None,
    batch: Batch | None = None,
) -> Prepared | None:
    """Runs the call, or adds it to `batch`. `out` takes the place of the first output.

    Returns the prepared call if the native library can repeat it alone, on like tensors.
    """
    given = [] if out is None else [out]
    remote = any(view.remote for view in inputs + given)
    # Remote tensors are with the connection's first server, whichever GPU the others are on.
    engine = batch.engine if batch else connection.current()._engine() if remote else None
    plan = Plan(call, inputs, allocator.allocates_on_gpu and engine is None, engine)
    if remote:
        for name, view in zip([*call.inputs, "out"], inputs + given, strict=False):
            if view.remote and not plan.engine.holds(view):
                raise gone(name)

    if out is not None:
        _check_out(out, plan.prepared.outputs[0])
    missing = call.outputs[len(given) :], plan.prepared.outputs[len(given) :]
    outputs = [*given, *map(allocator.output, *missing)]
    plan.fit(outputs, in_place=out is not None and any(map(out.overlaps, inputs)))

    if batch:
        batch.add(plan.prepared, inputs, outputs)
        return None
    if plan.gpu is None:
        allocator.wait()
        plan.engine.run_on_host(plan.prepared, inputs, outputs)
    elif plan.captured:
        _record_in_graph(call, plan, plan.gpu, inputs + outputs, allocator)
        return None  # Its repeats belong to the connection's own engine.
    else:
        _run_on_gpu(plan, plan.gpu, inputs, outputs, allocator)
    repeatable = plan.prepared.direct and out is None and all(map(plan.reaches, inputs + outputs))
    return plan.prepared if repeatable and plan.lasts else None


def gone(name: str) -> Error:
    problem = "was freed, or belongs to another connection or process"
    return invalid(name, f"this ResidentArray {problem}; make it again with outboard.resident")


def _check_out(out: View, needed: Spec) -> None:
    spec = out.spec
    if (spec.dtype, spec.shape) != (needed.dtype, needed.shape):
        remedy = f"pass {needed.dtype} {list(needed.shape)}"
        raise invalid("out", f"is {spec.dtype} {list(spec.shape)}; {remedy}")
    repeats = any(n > 1 and not step for n, step in zip(spec.shape, spec.strides, strict=True))
    if not out.writable or (repeats and spec.nbytes):
        remedy = "pass a plain NumPy, CuPy or PyTorch array"
        raise invalid("out", f"is read-only, misaligned or broadcast; {remedy}")


def _record_in_graph(
    call: Call, plan: Plan, gpu: int, views: list[View], allocator: Allocator
) -> None:
    stream, used = views[0].stream, []
    names = [*call.inputs, *["out"] * len(call.outputs)]
    for name, view in zip(names, views, strict=True):
        if not view.spec.nbytes:
            used.append(View(view.spec, 0, None, gpu, stream))
        elif capture.is_constant(call.operator, name, view.owner):
            used.append(capture.constant_on(gpu, view))
        elif not plan.reaches(view):
            raise capture.cannot_copy(name)
        elif view.stream != stream or not allocator.orders_by_stream:
            problem = "is not on the stream that a CUDA graph is capturing"
            raise invalid(name, f"{problem}; pass tensors of one library, PyTorch or CuPy")
        else:
            used.append(view)
    workspace = View(plan.workspace, 0, None, gpu, stream)
    if workspace.spec.nbytes:
        workspace = allocator.scratch(workspace.spec)
        if not allocator.knows_graphs:
            capture.keep_for_replays(workspace.owner)
    plan.engine.run_on_gpu(plan.prepared, stream, [*used, workspace])


def _run_on_gpu(
    plan: Plan, gpu: int, inputs: list[View], outputs: list[View], allocator: Allocator
) -> None:
    """Tensors that the call cannot reach get stand-ins on its GPU."""
    stream, views = inputs[0].stream, inputs + outputs

    def scratch(spec: Spec) -> View:
        return allocator.scratch(spec) if spec.nbytes else View(spec, 0, None, gpu, stream)

    used = [view if plan.reaches(view) else scratch(view.spec.densified()) for view in views]
    workspace = scratch(plan.workspace)
    copied = [i for i, view in enumerate(views) if used[i] is not view and view.spec.nbytes]
    if any(views[i].gpu is not None for i in copied):
        plan.engine.report_copy(
            "through the host, because their strides are negative or they are on another GPU"
        )

    allocator.wait()
    other_streams = {view.stream for view in views if view.gpu == gpu} - {stream}
    for other in other_streams:
        cuda.synchronize(gpu, other)
    for i in copied:
        if i < len(inputs):
            copying.upload(views[i], used[i])
    plan.engine.run_on_gpu(plan.prepared, stream, [*used, workspace])
    for i in copied:
        if i >= len(inputs):
            copying.unpack(copying.packed(used[i]), views[i])
    if other_streams or not allocator.orders_by_stream:
        cuda.synchronize(gpu, stream)
