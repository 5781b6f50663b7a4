"""Times calls of upfirdn2d and filtered_lrelu beside their floor and a peer, and checks them."""

import contextlib
import json
import math
import os
import sys
import types
import warnings

import torch

import outboard
import outboard.torch as ops
from bench import compositions, filter_calls, peers, timing
from bench.filter_problem import FilterProblem

CPU_ELEMENTS = 1 << 21  # Of the upsampled image.
H100_MULTIPLY_ADDS = 30e6  # In float32, per microsecond.
FIGURES = "kernels", "outboard", "other_layout", "peer", "peer_name"  # Stale in a replayed row.


def _in_float32(composition):
    """PyTorch's own 16-bit convolutions are far slower on most CPUs."""
    return lambda x, **arguments: composition(x.float(), **arguments).to(x.dtype)


class FilterTimer:
    """Adds to a row, in µs forward and backward:

    kernels: Outboard's, timed by the engine. `routes` names those of a server.
    outboard: What is compared with the peer. On the CPU it is a whole embedded call.
    other_layout: `kernels` for the same call in the other layout, if that is asked for.
    floor: The larger of the memory's time and that of the float32 multiply-adds.
    peer: The times of `peer_name`, if there is one.

    `faults` lists Outboard's wrong results and errors.
    """

    def __init__(self, options, server):
        self._device, self._server = options.device, server
        self._on_gpu = options.device == "cuda"
        self._copy_rate = timing.copy_rate(options.device)
        self._library, self._peer_name = None, None
        if self._on_gpu:
            self.machine = torch.cuda.get_device_name()
            self._arithmetic_rate = H100_MULTIPLY_ADDS
        else:
            torch.set_num_threads(len(os.sched_getaffinity(0)))
            self.machine = f"{torch.get_num_threads()}-thread CPU"
            self._arithmetic_rate = timing.cpu_multiply_add_rate()
            functions = {
                op: _in_float32(getattr(compositions, op)) for op in filter_calls.OPERATORS
            }
            self._library, self._peer_name = types.SimpleNamespace(**functions), "PyTorch"
        if options.plugin:
            self._library = peers.plugin(options.plugin, options.device)
            self._peer_name = "the live plugin" if self._on_gpu else "the plugin's fallback"
        self._card = "H200" if "H200" in self.machine else "H100"
        self._recorded = f"{self._card.lower()}_us"
        print(
            f"\n{self.machine}, PyTorch {torch.__version__}. Floors are at "
            f"{self._copy_rate / 1e3:.0f} GB/s and {self._arithmetic_rate / 1e3:.0f} G "
            "multiply-adds a second."
        )

    def measure(self, row, both_layouts):
        listed = {name: value for name, value in row.items() if name not in FIGURES}
        row = listed if self._on_gpu else filter_calls.reduced(listed, CPU_ELEMENTS)
        problem = FilterProblem(row, self._device)
        memory = (problem.x.nbytes + problem.dy.nbytes) / self._copy_rate
        floor = max(memory, filter_calls.multiply_adds(row) / self._arithmetic_rate)
        row |= {"machine": self.machine, "floor": [floor] * 2, "faults": [], "routes": []}
        try:
            self._time_outboard(row, problem, both_layouts)
        except outboard.Error as error:
            if isinstance(error, ConnectionError):
                raise
            row["faults"].append(str(error))
        self._time_peer(row, problem)
        if self._on_gpu and torch.cuda.memory_reserved() > torch.cuda.mem_get_info()[0]:
            torch.cuda.empty_cache()
        return row

    def _time_outboard(self, row, problem, both_layouts):
        def by_engine(problem, routes):
            y, forward = timing.of_calls(lambda: problem.forward(ops), routes)
            gradients, backward = timing.of_calls(lambda: problem.backward(y), routes)
            row["faults"] += problem.faults(y, *gradients)
            return [forward, backward]

        row["outboard"] = row["kernels"] = by_engine(problem, row["routes"])
        if both_layouts:
            row["other_layout"] = by_engine(problem.in_other_layout(), row["routes"])
        if not self._on_gpu:
            outboard.connect("embedded")
            try:
                row["outboard"] = peers.time_passes(problem, ops)
            finally:
                outboard.connect(self._server.address)

    def _time_peer(self, row, problem):
        if self._library is None:
            if self._recorded in row:
                name = f"the plugin as recorded on an {self._card}"
                row |= {"peer": row[self._recorded], "peer_name": name}
            return
        try:
            row |= {"peer": peers.time_passes(problem, self._library), "peer_name": self._peer_name}
        except RuntimeError as error:
            print(f"{self._peer_name} cannot run {describe(row)}: {error}", file=sys.stderr)
            return
        if self._card in self.machine:
            row[self._recorded] = row["peer"]


def measure_all(options, name, rows, both_layouts):
    """The rows with their figures. Each is also a line of NAME.jsonl as soon as it is measured."""
    path = options.figures / f"{name}.jsonl" if options.figures else os.devnull
    measured = []
    with (
        timing.server_for(options) as server,
        contextlib.closing(outboard.connect(server.address)),
        warnings.catch_warnings(action="ignore", category=RuntimeWarning),  # Of slow routes.
        open(path, "w", buffering=1) as lines,  # noqa: PTH123
    ):
        timer = FilterTimer(options, server)
        for row in rows:
            if row["op"] in options.operators:
                measured.append(timer.measure(row, both_layouts(row)))
                print(json.dumps(measured[-1]), file=lines)
    return measured


def ratio(row, numerator, denominator):
    return sum(row[numerator]) / sum(row[denominator])


def channels_last_over_planar(row):
    return math.pow(ratio(row, "other_layout", "kernels"), -1 if row.get("channels_last") else 1)


def describe(row):
    names = "f", "fu", "fd", "up", "down"
    details = " ".join(f"{name} {row[name]}" for name in names if name in row)
    layout = " ch.-last" if row.get("channels_last") else ""
    return f"{row['dtype']} {row['shape']}{layout} {details}".replace(", ", ",")


def print_calls(rows):
    columns = "outboard", "floor", "peer"
    print(f"{'µs forward / backward':<78}", *(f"{c:>17}" for c in columns), " speed-up  routes")
    for row in rows:
        cells = ("{:8.1f} /{:7.1f}".format(*row[c]) if c in row else " " * 17 for c in columns)
        speed_up = f"{ratio(row, 'peer', 'outboard'):.2f}" if "peer" in row else ""
        print(f"{describe(row):<78}", *cells, f"{speed_up:>9} ", " / ".join(row["routes"][:2]))


def right_ones(rows):
    """A time counts only if the results are right."""
    return [row for row in rows if not row["faults"]]


def print_faults(rows):
    """Returns whether there are any."""
    wrong = [row for row in rows if row["faults"]]
    for row in wrong:
        print(f"WRONG: {row['op']} {describe(row)} by {row['routes']}: {'; '.join(row['faults'])}")
    return bool(wrong)
