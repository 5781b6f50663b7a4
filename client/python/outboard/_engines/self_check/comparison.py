"""Repeats a case on a GPU. Its inputs are the CPU's, so that no rounding adds up along a chain."""

import numpy as np

from outboard._core import cuda
from outboard._core.errors import Error, ResourceExhaustedError
from outboard._core.signature import Signature
from outboard._core.view import Spec, View, aligned
from outboard._engines.embedded import Embedded
from outboard._engines.interface import Engine, Prepared
from outboard._engines.self_check.cases import Case, Tensor
from outboard._ops.rules import rule_of

# Of the error's norm, as a share of the result's. They are several times what rounding gives,
# since a false alarm stops a program, and a broken kernel is far off.
_LIMITS = {"float64": 1e-5, "float32": 1e-3, "float16": 2e-2, "bfloat16": 1e-1}
# Of the bits in an output like filtered_lrelu's signs, where a value near zero may go either way.
_LIMIT_OF_RESIDUAL_BITS = 0.03


class UnavailableError(Exception):
    """The case cannot run here, for lack of cuDNN or of memory, say."""


class _Quiet(Embedded):
    def _report_slow_kernel(self, signature: Signature, why: str) -> None:
        """The samples' parameters are not the user's."""


def _results(engine: Engine, prepared: Prepared, case: Case, gpu: int) -> list[Tensor]:
    outputs = [Tensor.empty(spec) for spec in prepared.outputs]
    tensors = [*case.call.inputs.values(), *outputs]
    sizes = [aligned(tensor.memory.size) for tensor in tensors]
    with cuda.private_stream(gpu) as stream:
        with cuda.allocated(gpu, sum(sizes) + prepared.workspace_bytes) as address:
            views = []
            for tensor, size in zip(tensors, sizes, strict=True):
                cuda.copy(gpu, stream, address, tensor.view.address, tensor.memory.size)
                views.append(View(tensor.spec, address, None, gpu, stream))
                address += size
            workspace = Spec.contiguous("uint8", (prepared.workspace_bytes,))
            engine.run_on_gpu(prepared, stream, [*views, View(workspace, address, None, gpu)])
            for tensor, view in zip(outputs, views[-len(outputs) :], strict=True):
                cuda.copy(gpu, stream, tensor.view.address, view.address, tensor.memory.size)
        return outputs


def _error_and_limit(case: Case, name: str, got: Tensor, expected: Tensor) -> tuple[float, float]:
    ours, theirs = got.array(), expected.array()
    if theirs.dtype.kind != "f":
        bits = np.unpackbits(np.frombuffer((ours ^ theirs).tobytes(), np.uint8))
        is_residual = name in rule_of(case.call.operator).residuals
        return float(bits.mean()), _LIMIT_OF_RESIDUAL_BITS if is_residual else 0
    with np.errstate(all="ignore"):
        ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
        error = np.sqrt(np.square(ours - theirs).sum() / (1 + np.square(theirs).sum()))
    return float(error), _LIMITS[case.dtype]


def difference(case: Case, gpu: int) -> str | None:
    """Says how the GPU's results differ from the CPU's, if they do."""
    engine, what = _Quiet(), f"{case.call.operator} in {case.dtype}"
    try:
        prepared = engine.prepare(case.signature(gpu))
    except Error as error:
        raise UnavailableError(str(error)) from None
    try:
        results = _results(engine, prepared, case, gpu)
    except ResourceExhaustedError as error:
        raise UnavailableError(str(error)) from None
    except Error as error:
        return f"{what} fails ({error})"
    for name, got, expected in zip(case.call.outputs, results, case.outputs, strict=True):
        size, limit = _error_and_limit(case, name, got, expected)
        if not size <= limit:
            return (
                f"{name} of {what} differs from the CPU's by {size:.1e}, and {limit:g} is allowed"
            )
    return None
