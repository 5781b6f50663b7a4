"""Upsamples, activates, warps and downsamples the photograph."""

import functools
import statistics
import time
from collections.abc import Callable
from types import ModuleType, SimpleNamespace

import torch

import outboard.torch
from outboard._core.errors import error_for
from outboard._dispatch import programs
from outboard._ops.signatures import functions_for

_TOLERANCE = 1e-3
_TIMED_CALLS = 5

Stage = Callable[[torch.Tensor], torch.Tensor]


def identity_grid(height: int, width: int) -> torch.Tensor:
    return torch.nn.functional.affine_grid(torch.eye(2, 3)[None], [1, 1, height, width], False)


def _swirl(height: int, width: int) -> torch.Tensor:
    points = torch.view_as_complex(identity_grid(height, width))
    angles = 1.2 * torch.exp(-3 * points.abs() ** 2)
    return torch.view_as_real(points * torch.exp(1j * angles))


def _stages(ops: ModuleType | SimpleNamespace, photo: torch.Tensor) -> dict[str, Stage]:
    blur = outboard.torch.setup_filter([1, 3, 3, 1], photo.device)
    bias = torch.tensor([-0.1, -0.15, -0.25]).to(photo)
    grid = _swirl(2 * photo.shape[2], 2 * photo.shape[3]).to(photo)
    return {
        "upsample2d": lambda x: ops.upsample2d(x, blur),
        "bias_act": lambda x: ops.bias_act(x, bias, act="lrelu", clamp=1),
        "grid_sample": lambda x: ops.grid_sample(x, grid, padding_mode="reflection"),
        "downsample2d": lambda x: ops.downsample2d(x, blur),
    }


def reference_results(photo: torch.Tensor, served: bool) -> list[torch.Tensor]:
    """What a server's plain float64 loops make of the same stages, or else the CPU in float64."""
    apply = functools.partial(programs.apply_in_one_request, use_reference=True)
    reference = SimpleNamespace(**functions_for(apply, __name__)) if served else outboard.torch
    results = [photo.cpu() if served else photo.cpu().double()]
    for stage in _stages(reference, results[0]).values():
        results.append(stage(results[-1]))
    return results[1:]


def _seconds(stage: Stage, x: torch.Tensor) -> float:
    start = time.perf_counter()
    stage(x)
    if x.is_cuda:
        torch.cuda.synchronize(x.device)
    return time.perf_counter() - start


def run(photo: torch.Tensor, expected: list[torch.Tensor]) -> dict[str, torch.Tensor]:
    print(f"{'Operator':<14}{'Result':>12}{'Round trip':>13}{'Error against the reference':>30}")
    results = {}
    x = photo
    stages = _stages(outboard.torch, photo)
    for (name, stage), truth in zip(stages.items(), expected, strict=True):
        seconds = statistics.median(_seconds(stage, x) for _ in range(_TIMED_CALLS))
        x = results[name] = stage(x)
        error = (x.cpu() - truth).abs().max().item()
        size = f"{x.shape[3]}×{x.shape[2]}"
        print(f"{name:<14}{size:>12}{seconds * 1e3:>10.2f} ms{error:>30.1e}")
        if not error < _TOLERANCE:
            raise error_for("INTERNAL", f"{name} differs from the reference by {error}")
    return results
