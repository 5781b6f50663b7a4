"""Clients that are interrupted at seeded random moments. Each runs as a process of its own.

Usage: python -m support.interrupted_client FUNCTION ARGUMENT...
"""

import contextlib
import gc
import itertools
import os
import random
import signal
import sys
import threading
import time
import warnings

import numpy as np

import outboard
from outboard._dispatch import cache

SHAPE = 1, 1, 96, 96
TIMEOUT = 0.01


def interrupted(call, seconds):
    """Whether Ctrl-C, that long after the call's start, has ended it."""
    armed = False

    def press(*_):
        if armed:
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, press)
    try:
        armed = True
        signal.setitimer(signal.ITIMER_REAL, max(seconds, 1e-6))
        call()
        armed = False
    except KeyboardInterrupt:
        return True
    signal.setitimer(signal.ITIMER_REAL, 0)
    return False


def timed_out(call):
    try:
        call()
    except outboard.DeadlineExceededError:
        return True
    return False


def patiently(call):
    """Repeats a call until it beats the timeout."""
    while True:
        with contextlib.suppress(outboard.DeadlineExceededError):
            return call()


def seconds_of(call):
    def once():
        start = time.monotonic()
        call()
        return time.monotonic() - start

    return min(once() for _ in range(5))


def ones(kind):
    if kind == "resident":
        return patiently(lambda: outboard.resident(np.ones(SHAPE, np.float32)))
    array = outboard.shared_empty(SHAPE) if kind == "shared" else np.empty(SHAPE, np.float32)
    array[:] = 1
    return array


class Buffers:
    """A slow call that writes negative numbers, and a quick one into the same memory."""

    def __init__(self, x_kind, y_kind, taps):
        self.x, self.in_program = ones(x_kind), y_kind == "program"
        self.y = None if self.in_program else ones(y_kind)
        self.filter = np.full((taps, taps), -1, np.float32)

    def slow_call(self):
        if self.in_program:  # Its result's memory is that of the next call's.
            outboard.program(lambda: outboard.filter2d(outboard.bias_act(self.x), self.filter))()
        else:
            outboard.filter2d(self.x, self.filter, out=self.y)

    def assert_overwritten_for_good(self, value, chance):
        if isinstance(self.y, np.ndarray) and chance.random() < 0.3:
            (y := self.y).fill(value)
        else:
            y = patiently(lambda: outboard.bias_act(self.x, gain=value, out=self.y))
        time.sleep(chance.uniform(0, 1e-3))
        wrong = np.count_nonzero(patiently(lambda: np.asarray(y)) != value)
        assert wrong == 0, f"{wrong} wrong elements in round {value}"


def interrupt_calls(address, x_kind, y_kind, count):
    outboard.connect(address)
    chance, buffers, ended = random.Random(0), Buffers(x_kind, y_kind, taps=65), 0
    longest = seconds_of(buffers.slow_call)
    for value in itertools.count(1):
        ended += interrupted(buffers.slow_call, chance.uniform(0, longest))
        buffers.assert_overwritten_for_good(value, chance)
        if ended == int(count):
            return


def time_calls_out(address, x_kind, y_kind, count, server):
    """A server may be too quick for any deadline, so half the calls find it stopped for a while."""
    outboard.connect(address, timeout=TIMEOUT)
    chance, buffers, ended = random.Random(0), Buffers(x_kind, y_kind, taps=255), 0
    for value in itertools.count(1):
        pause = chance.uniform(TIMEOUT, 3 * TIMEOUT) if chance.random() < 0.5 else 0
        if pause:
            os.kill(int(server), signal.SIGSTOP)
        (resuming := threading.Timer(pause, os.kill, [int(server), signal.SIGCONT])).start()
        ended += timed_out(buffers.slow_call)
        buffers.assert_overwritten_for_good(value, chance)
        resuming.join()
        if ended == int(count):
            return


def interrupt_new_shapes(address, count):
    """Prints how many more descriptors it holds, and then keeps one array until its input ends."""
    outboard.connect(address)
    cache.CALLS_KEPT = 4
    chance, kept, sizes = random.Random(0), ones("resident"), itertools.count(1)

    def use_new_shapes():
        x = outboard.shared_empty(next(sizes))
        outboard.bias_act(x, out=x)
        outboard.bias_act(outboard.resident(x))

    def descriptors():
        gc.collect()
        time.sleep(0.5)
        return len(os.listdir("/proc/self/fd"))  # noqa: PTH208

    longest, before, ended = seconds_of(use_new_shapes), descriptors(), 0
    while ended < int(count):
        ended += interrupted(use_new_shapes, chance.uniform(0, 1.5 * longest))
    assert np.all(kept.numpy() == 1)
    print(descriptors() - before, flush=True)
    sys.stdin.read()


def call_from_a_handler(address, count):
    outboard.connect(address)
    chance, sizes, handled = random.Random(0), itertools.count(1), []
    buffers = Buffers("shared", "shared", taps=65)

    def use_everything():
        x = outboard.shared_empty(size := next(sizes))
        x[:] = size
        assert np.all(outboard.bias_act(x, gain=2) == 2 * size)
        assert np.all(outboard.bias_act(outboard.resident(x), gain=3).numpy() == 3 * size)

    def handle(*_):
        use_everything()
        handled.append(True)

    longest = seconds_of(use_everything) + seconds_of(buffers.slow_call)
    expected = buffers.y.copy()
    signal.signal(signal.SIGALRM, handle)
    for earlier in range(int(count)):
        signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, longest))
        while len(handled) == earlier:
            start = time.monotonic()
            use_everything()
            buffers.y.fill(0)
            buffers.slow_call()
            longest = min(longest, time.monotonic() - start)  # The machine may have been busy.
            assert np.array_equal(buffers.y, expected)


def report_all_but_interrupts(unraisable):
    """Python prints and drops an interrupt that lands in a finaliser, such as gRPC's."""
    if unraisable.exc_type is not KeyboardInterrupt:
        sys.__unraisablehook__(unraisable)


if __name__ == "__main__":
    sys.unraisablehook = report_all_but_interrupts
    warnings.simplefilter("ignore", outboard.SlowKernelWarning)
    globals()[sys.argv[1]](*sys.argv[2:])
