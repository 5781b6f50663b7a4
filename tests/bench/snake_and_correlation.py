"""filtered_snake and correlation, on listed and on drawn shapes, beside their peers.

The original kernels are timed if they can be imported: `spatial_correlation_sampler` from pip, and
`anti_alias_activation_cuda`, which is what BigVGAN's loader builds.
"""

import functools
import importlib
import importlib.util
import math
import random
import statistics
from typing import Any, NamedTuple

import torch
from torch.nn import functional

import outboard
import outboard.torch as ops
from bench import timing
from bench.other_operators import passes
from outboard.compat._pytorch.overriding import IN_PLAIN_PYTORCH

SIGNALS = (1, 768, 3752), (1, 96, 60032), (4, 192, 8192)
COST_VOLUMES = (
    ((8, 256, 48, 64), {"patch_size": 21, "dilation_patch": 2}),
    ((8, 32, 96, 128), {"patch_size": 9}),
    ((8, 96, 24, 32), {"patch_size": 9}),
)
CALLS_PER_DRAWN_SHAPE = 12  # So that the usual --count draws a dozen.
ERROR_LIMITS = {torch.float32: 2e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}
BIGVGAN_TAPS = 12


class Case(NamedTuple):
    title: str
    ours: Any
    inputs: list
    plain: Any  # The same in PyTorch's own functions.
    original: Any  # None if it is not installed, or cannot take this call.


def installed(name):
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


def normal(shape, dtype, device, scale=1):
    return (scale * torch.randn(shape, device=device)).to(dtype).requires_grad_()


def snake_case(device, shape, taps=BIGVGAN_TAPS, dtype=torch.float32):
    window = torch.hann_window(taps + 1, device=device)[1:]
    f = (window / window.sum()).to(dtype).reshape(1, 1, taps)
    ours, plain = (
        functools.partial(module.filtered_snake, fu=f, fd=f, logscale=True)
        for module in (ops, IN_PLAIN_PYTORCH)
    )
    extension = installed("anti_alias_activation_cuda")

    def original(x, alpha, beta):
        with torch.no_grad():
            return extension.forward(x, f, f, alpha, beta)

    inputs = [normal(shape, dtype, device), *(normal(shape[1], dtype, device, 0.3) for _ in "ab")]
    suits = extension and device == "cuda" and taps == BIGVGAN_TAPS
    return Case(f"{list(shape)} {taps} taps", ours, inputs, plain, original if suits else None)


def drawn_snake(device, draw):
    length = round(2 ** draw.uniform(5, 17))
    rows = max(round(2 ** draw.uniform(18, 24 if device == "cuda" else 21) / length), 1)
    batch = draw.choice([1, 1, 2, 8])
    taps = draw.choice([BIGVGAN_TAPS] * 4 + [6, 8, 16, 24, 48])
    dtype = draw.choice([torch.float32, torch.float32, torch.float16, torch.bfloat16])
    return snake_case(device, (batch, math.ceil(rows / batch), length), taps, dtype)


def by_shifts(a, b, patch_size, kernel_size=1, stride=1, padding=0, dilation=1, dilation_patch=1):
    """As optical flow networks write it without an extension."""
    (height, width), reach = a.shape[2:], (patch_size - 1) // 2 * dilation_patch
    b = functional.pad(b, [reach] * 4)
    starts = range(0, patch_size * dilation_patch, dilation_patch)
    shifted = (b[:, :, i : i + height, j : j + width] for i in starts for j in starts)
    y = torch.stack([(a * other).sum(1) for other in shifted], 1)
    if (kernel_size, stride, padding) != (1, 1, 0):
        ones = y.new_ones(patch_size**2, 1, kernel_size, kernel_size)
        y = functional.conv2d(y, ones, None, stride, padding, dilation, patch_size**2)
    return y.unflatten(1, (patch_size, patch_size))


def correlation_case(device, shape, options, dtype=torch.float32):
    if device == "cpu":
        shape = (1, *shape[1:])
    package = installed("spatial_correlation_sampler")
    suits = package and dtype != torch.bfloat16 and (device == "cuda" or dtype == torch.float32)
    return Case(
        " ".join([str(list(shape)), *(f"{name}={value}" for name, value in options.items())]),
        functools.partial(ops.correlation, **options),
        [normal(shape, dtype, device) for _ in "ab"],
        functools.partial(by_shifts, **options),
        functools.partial(package.spatial_correlation_sample, **options) if suits else None,
    )


def drawn_correlation(device, draw):
    height = round(2 ** draw.uniform(2.6, 6.5))
    shape = draw.randint(1, 8), draw.randint(8, min(4096 // height, 256)), height
    options = {
        "patch_size": draw.choice([3, 5, 7, 9, 9, 11, 13]),
        "dilation_patch": draw.choice([1, 1, 2, 3]),
        "stride": draw.choice([1, 1, 1, 2, 3]),
    }
    if draw.random() < 1 / 3:
        options |= {"kernel_size": 3, "padding": draw.randint(0, 2), "dilation": draw.randint(1, 2)}
    width = round(height * draw.uniform(1, 2))
    dtype = draw.choice([torch.float32, torch.float32, torch.float16])
    return correlation_case(device, (*shape, width), options, dtype)


def is_right(case):
    """The values and the gradients, against PyTorch's in float64."""
    wide = [x.detach().double().requires_grad_() for x in case.inputs]
    y, truth = case.ours(*case.inputs), case.plain(*wide)
    dy = torch.randn_like(y)
    found = y, *torch.autograd.grad(y, case.inputs, dy)
    truths = truth, *torch.autograd.grad(truth, wide, dy.double())
    limit = ERROR_LIMITS[y.dtype]
    return all((x - t).norm() <= limit * t.norm() for x, t in zip(found, truths, strict=True))


def times_of(function, case, timer):
    """Forward, and backward where there is one."""
    if function is None:
        return []
    with torch.no_grad():
        times = [timer(lambda: function(*case.inputs))]
    y, (_, backward) = passes(function, case.inputs)
    return [*times, timer(backward)] if y.requires_grad else times


def measure(case, server, device):
    connection = outboard.connect(server.address)
    right = is_right(case)
    ours = times_of(case.ours, case, lambda function: timing.of_calls(function)[1])
    connection.close()
    timer = functools.partial(timing.on, device)
    original, plain = (times_of(peer, case, timer) for peer in (case.original, case.plain))
    return right, {"outboard": ours, "original": original, "PyTorch": plain}


def print_ratios(title, rows):
    parts = {"forward": slice(0, 1), "backward": slice(1, 2), "both": slice(0, 2)}
    for peer in "original", "PyTorch":
        for name, part in parts.items():
            known = [row for row in rows if len(row[peer]) >= part.stop]
            if ratios := [sum(row[peer][part]) / sum(row["outboard"][part]) for row in known]:
                figures = f"mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}"
                print(f"{title}: speed over {peer}, {name}: geometric {figures}")


def time_cases(name, listed, drawn, options):
    """Returns whether a result was wrong."""
    draw, count = random.Random(options.seed), math.ceil(options.count / CALLS_PER_DRAWN_SHAPE)
    groups = {
        "Listed": listed,
        f"Drawn with seed {options.seed}": (drawn(options.device, draw) for _ in range(count)),
    }
    any_wrong = False
    print(f"\n{name}, µs forward / backward: outboard, original, PyTorch")
    with timing.server_for(options) as server:
        for title, cases in groups.items():
            rows = []
            for case in cases:
                right, row = measure(case, server, options.device)
                cells = (" / ".join(f"{time:.1f}" for time in times) for times in row.values())
                label = f"{str(case.inputs[0].dtype).removeprefix('torch.')} {case.title}"
                print(*(f"{cell:>21}" for cell in cells), " ", label, "" if right else "WRONG")
                any_wrong |= not right
                rows.append(row)
            print_ratios(title, rows)
    return any_wrong


def time_snake(options):
    listed = (snake_case(options.device, shape) for shape in SIGNALS)
    return time_cases("filtered_snake", listed, drawn_snake, options)


def time_correlation(options):
    listed = (correlation_case(options.device, *each) for each in COST_VOLUMES)
    return time_cases("correlation", listed, drawn_correlation, options)
