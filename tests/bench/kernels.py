"""Kernel times through a real server, beside the memory floor and the peers."""

import contextlib
import json

import torch

import outboard
from bench import footprint, peers, report, timing
from bench.workloads import Problem, all_rows

# Relative L2 error against the float32 composition. Rounding a position moves a few points into
# the next cell, where the grid's gradient is another.
ERROR_LIMITS = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 1e-4}
GRID_GRADIENT_LIMIT = 3e-2
# Rounding also moves a few elements of filtered_lrelu's z across 0, where the slope is another.
FLIPPED_SLOPE_LIMITS = {"float16": 2e-2, "bfloat16": 6e-2, "float32": 2e-3}


def check(problem, results):
    """A time counts only if the results are right."""
    op, dtype = problem.row["op"], problem.row["dtype"]
    limits = [ERROR_LIMITS[dtype]] * 3
    images = None
    if op == "grid_sample":
        limits[2] = GRID_GRADIENT_LIMIT
    elif op == "filtered_lrelu":  # Its composition takes too much memory for the whole batch.
        images, limits = 1, [limits[0], FLIPPED_SLOPE_LIMITS[dtype]]
        y, dx, db = results
        assert (db - dx.double().sum([0, 2, 3])).norm() < 2 * limits[0] * db.double().norm()
        results = y[:1], dx[:1]
    wide = problem.converted(torch.float32, images)
    with torch.backends.cudnn.flags(enabled=False):
        expected = wide.results(wide.composed)
    for index, (got, truth, limit) in enumerate(zip(results, expected, limits, strict=False)):
        error = ((got - truth).norm() / truth.norm()).item()
        assert error < limit, f"result {index} of {problem.row} is off by {error}"


@contextlib.contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def time_served(problem):
    y, forward = timing.of_calls(lambda: problem.forward(problem.served))
    gradients, backward = timing.of_calls(lambda: problem.backward(y))
    return (y, *gradients), (forward, backward)


def measure(row, copy_rate, eager):
    problem = Problem(row)
    results, row["outboard"] = time_served(problem)
    check(problem, results)
    if row["op"] == "grid_sample":
        with deterministic():
            results, row["deterministic"] = time_served(problem)
        check(problem, results)
    row["floor"] = [size / copy_rate for size in problem.fewest_bytes()]
    recorded = "h200_us" if "H200" in torch.cuda.get_device_name() else "h100_us"
    if recorded in row:
        row["plugin"] = row[recorded]
    if eager and row["op"] != "filtered_lrelu":
        row["eager"] = peers.time_passes(problem, problem.composed)


def time_kernels(options):
    rows = [row for row in all_rows() if row["workload"] in options.workloads]
    copy_rate = timing.copy_rate()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"Floors are at the measured copy rate, {copy_rate / 1e3:.0f} GB/s.")
    print("The plugin's times were recorded on an H100 (or H200).")
    with timing.server_for(options) as server:
        connection = outboard.connect(server.address)
        for row in rows:
            measure(row, copy_rate, "eager" in options.peers)
        connection.close()
        if not options.embedded:
            footprint.report(server)
    torch.cuda.empty_cache()
    composed = [
        row
        for row in rows
        if row["op"] in ("bias_act", "upfirdn2d") and row["workload"].startswith("stylegan2")
    ]
    if "compiled" in options.peers and composed:
        for row, time in zip(composed, peers.time_compiled(composed), strict=True):
            row["compiled"] = time
    report.print_tables(rows)
    if options.json:
        options.json.write_text(json.dumps(rows))
