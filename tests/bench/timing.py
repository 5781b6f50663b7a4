"""Microseconds of GPU time: the median of 7, from a cold L2 cache, without host time."""

import contextlib
import functools
import os
import statistics
import time
import timeit
import types
from unittest import mock

import numpy as np
import torch

from outboard._commands.local_server import local_server
from outboard._dispatch.repeated_calls import Shortcut
from outboard._engines.embedded import Embedded
from outboard._engines.served import protocol
from outboard._engines.served.engine import Served
from outboard._engines.served.host_staging import staged

REPEATS = 7
CPU_REPEATS = 3
FLUSH_BYTES = 128 << 20
DELAY_CYCLES = 4_000_000  # Longer than autograd takes to enqueue a backward pass.


@functools.cache
def _flush_buffer():
    return torch.zeros(FLUSH_BYTES // 4, device="cuda")


def in_process(function):
    function()
    times = []
    for _ in range(REPEATS):
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(DELAY_CYCLES)
        _flush_buffer().sum()
        start.record()
        function()
        stop.record()
        stop.synchronize()
        times.append(start.elapsed_time(stop) * 1e3)
    return statistics.median(times)


def on_cpu(function):
    """Other programs can only add to a time, so the least counts.

    On one core it is the process's own time, which leaves their turns out.
    """
    clock = time.process_time if len(os.sched_getaffinity(0)) == 1 else time.perf_counter
    function()
    return min(timeit.repeat(function, timer=clock, number=1, repeat=CPU_REPEATS)) * 1e6


def on(device, function):
    return in_process(function) if torch.device(device).type == "cuda" else on_cpu(function)


def server_for(options):
    if options.embedded:
        return contextlib.nullcontext(types.SimpleNamespace(address="embedded"))
    return local_server("--device=cuda:0" if options.device == "cuda" else "--device=cpu")


def of_calls(function, routes=None):
    """Has the engine time, in the same way, each call that `function` makes.

    The names of the kernels that a server chooses are appended to `routes`.
    """
    times, run_embedded = [], Embedded.run_on_gpu

    def embedded(*arguments):
        times.append(in_process(lambda: run_embedded(*arguments)))

    def measure(engine, prepared, tensors, place_of, typical=statistics.median):
        call = protocol.call_message(prepared.signature, engine.token)
        for message, view in zip([*call.inputs, *call.outputs], tensors, strict=False):
            message.slice.region, message.slice.offset = place_of(view)
        if routes is not None:
            routes.append(engine.channel.unary("Plan", call=call).kernel)
        seconds = engine.channel.unary("Measure", timeout=60, call=call, repeats=REPEATS).seconds
        times.append(typical(seconds) * 1e6)

    def on_gpu(engine, prepared, stream, tensors):
        torch.cuda.synchronize()
        measure(
            engine,
            prepared,
            tensors,
            lambda v: engine._sharing(v.gpu).share(v.address, v.spec.extent),
        )

    def on_host(engine, prepared, inputs, outputs):
        with staged(engine.attachment, inputs, outputs) as places:
            measure(engine, prepared, inputs + outputs, lambda _: next(places), min)

    with (
        mock.patch.multiple(Served, run_on_gpu=on_gpu, run_on_host=on_host),
        mock.patch.object(Embedded, "run_on_gpu", embedded),
        mock.patch.object(Shortcut, "run", Shortcut._run_in_full),
    ):
        return function(), sum(times)


def copy_rate(device="cuda"):
    """Bytes read plus written, per microsecond."""
    source = torch.randn(1 << 28 if device == "cuda" else 1 << 25, device=device)
    target = torch.empty_like(source)
    return 2 * source.nbytes / on(device, lambda: target.copy_(source))


def cpu_multiply_add_rate():
    """Per microsecond, in a large float32 matrix product."""
    side = 1024
    matrix = np.ones((side, side), np.float32)
    return side**3 / on_cpu(lambda: matrix @ matrix)
