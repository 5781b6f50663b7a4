"""Compares the kernels on a GPU with those on the CPU, where nobody has done so before.

That is every GPU on Windows, and on Linux every one but Hopper. Each operator is compared in the
type that it is first called with, so a program waits only for the kernels that it uses. The calls
run embedded even if the program's own are served: the server has the same kernels.
"""

import functools
import os
from collections.abc import Iterator

from outboard._core import cuda
from outboard._core.built_files import ON_WINDOWS
from outboard._core.errors import Error, error_for
from outboard._core.signature import Signature
from outboard._engines.self_check.cases import Case, cases_of
from outboard._engines.self_check.comparison import UnavailableError, difference
from outboard._ops.samples import SAMPLES

__all__ = ["findings", "require"]

SWITCH = "OUTBOARD_SELF_CHECK"
_TESTED_CAPABILITY = 90
_TYPES = ("float32", "float16", "bfloat16", "float64")


@functools.cache
def _is_wanted(gpu: int) -> bool:
    if (chosen := os.environ.get(SWITCH)) in ("0", "1"):
        return chosen == "1"
    return ON_WINDOWS or cuda.capability_of(gpu) != _TESTED_CAPABILITY


def _cases(operator: str, dtype: str) -> list[Case]:
    """A derivative's name starts with that of its operator."""
    families = [name for name in SAMPLES if operator.startswith(name)]
    cases = [case for name in families for case in cases_of(name, dtype)]
    return [case for case in cases if case.call.operator == operator]


@functools.cache
def _first_difference(gpu: int, operator: str, dtype: str) -> str | None:
    for case in _cases(operator, dtype if dtype in _TYPES else "float32"):
        try:
            if found := difference(case, gpu):
                return found
        except UnavailableError:
            continue  # If the program's own call needs the same, it gets the same error.
    return None


def require(signature: Signature, gpu: int) -> None:
    """Raises an Error if that GPU gets the operator wrong. No CUDA graph may be capturing."""
    if not _is_wanted(gpu):
        return
    if found := _first_difference(gpu, signature.operator, signature.inputs[0][1].dtype):
        raise _wrong(gpu, found)


def _wrong(gpu: int, found: str) -> Error:
    return error_for(
        "FAILED_PRECONDITION",
        f"Outboard's kernels do not work on cuda:{gpu} ({cuda.name_of(gpu)}): {found}. Use the CPU "
        "or another GPU, and report this with the output of `outboard doctor`. "
        f"{SWITCH}=0 runs them regardless",
    )


def findings(gpu: int) -> Iterator[tuple[str, str | UnavailableError | None]]:
    """For every case, its operator, and how the GPU differs or why it could not be compared."""
    for case in (case for name in SAMPLES for dtype in _TYPES for case in cases_of(name, dtype)):
        try:
            yield case.call.operator, difference(case, gpu)
        except UnavailableError as reason:
            yield case.call.operator, reason
