"""Kernel times through a real server, beside the memory floor and the peers."""

import copy
import json

import torch

import outboard
from bench import footprint, peers, report, timing
from bench.workloads import Problem, all_rows
from outboard._local_server import local_server

# Relative L2 error against the float32 composition. Rounding a position moves a few points into
# the next cell, where the grid's gradient is another.
ERROR_LIMITS = {"float16": 1e-3, "float32": 1e-4}
GRID_GRADIENT_LIMIT = 3e-2


def check(problem, results):
    """A time counts only if the results are right."""
    wide = copy.copy(problem)
    wide.x, wide.dy = problem.x.detach().float().requires_grad_(), problem.dy.float()
    if problem.second is not None:
        wide.second = problem.second.detach().float().requires_grad_(problem.second.requires_grad)
    with torch.backends.cudnn.flags(enabled=False):
        y = wide.forward(wide.composed)
        expected = y, *wide.backward(y)
    for index, (got, truth) in enumerate(zip(results, expected, strict=True)):
        error = ((got - truth).norm() / truth.norm()).item()
        of_grid = index == 2 and problem.row["op"] == "grid_sample"
        limit = GRID_GRADIENT_LIMIT if of_grid else ERROR_LIMITS[problem.row["dtype"]]
        assert error < limit, f"result {index} of {problem.row} is off by {error}"


def measure(row, copy_rate, options):
    problem = Problem(row, options.channels_last)
    y, forward = timing.on_server(lambda: problem.forward(problem.served))
    gradients, backward = timing.on_server(lambda: problem.backward(y))
    check(problem, (y, *gradients))
    row["outboard"] = forward, backward
    row["floor"] = [size / copy_rate for size in problem.fewest_bytes()]
    recorded = "h200_us" if "H200" in torch.cuda.get_device_name() else "h100_us"
    if recorded in row:
        row["plugin"] = row[recorded]
    if "eager" in options.peers:
        row["eager"] = peers.time_passes(problem, problem.composed)


def time_kernels(options):
    rows = all_rows()
    rows = [row for row in rows if row["workload"] in options.workloads]
    copy_rate = timing.copy_rate()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"Floors are at the measured copy rate, {copy_rate / 1e3:.0f} GB/s.")
    print("The plugin's times were recorded on an H100 (or H200), with contiguous tensors.")
    with local_server("--device=cuda:0") as server:
        connection = outboard.connect(server.address)
        for row in rows:
            measure(row, copy_rate, options)
        connection.close()
        footprint.report(server)
    torch.cuda.empty_cache()
    composed = [row for row in rows if row["op"] != "grid_sample"]
    if "compiled" in options.peers and composed:
        times = peers.time_compiled(composed, options.channels_last)
        for row, time in zip(composed, times, strict=True):
            row["compiled"] = time
    report.print_tables(rows)
    if options.json:
        options.json.write_text(json.dumps(rows))
