"""Microseconds of GPU time: the median of 7, from a cold L2 cache, without host time."""

import functools
import statistics
from unittest import mock

import torch

from outboard import _transport

REPEATS = 7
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


def on_server(function):
    """Has the server time, in the same way, each call that `function` makes."""
    times = []

    def measure(link, call, inputs, outputs):
        tensors = [*call.inputs, *call.outputs]
        assert not _transport.share(link, tensors, inputs + outputs), "a tensor was not shared"
        _transport.wait_for_streams(inputs + outputs)
        seconds = link.stub.unary("Measure", timeout=60, call=call, repeats=REPEATS).seconds
        times.append(statistics.median(seconds) * 1e6)

    with mock.patch.object(_transport, "execute", measure):
        return function(), sum(times)


def copy_rate():
    """Bytes read plus written, per microsecond."""
    source = torch.randn(1 << 28, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / in_process(lambda: target.copy_(source))
