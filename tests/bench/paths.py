"""What a call costs on each path. Runs under `outboard run`, and prints JSON."""

import json
import os
import statistics
import time

import numpy as np
import torch

import outboard
import outboard.torch as ops

PAIRS = 200
CALLS = 200
BATCHES = 15
LARGE_BYTES = 256_000_000


def median_of(measure):
    measure()
    return statistics.median(measure() for _ in range(BATCHES))


def pair_microseconds():
    """GPU time for a PyTorch kernel and a bias_act on 16 MiB, each waiting for the other."""
    x, bias = torch.randn(16, 64, 64, 64, device="cuda"), torch.randn(64, device="cuda")

    def measure():
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        y = x
        torch.cuda._sleep(20_000_000)  # The host gets ahead, as it is in a training step.
        ops.bias_act(y, bias, act="lrelu")
        start.record()
        for _ in range(PAIRS):
            y = ops.bias_act(y * 0.5, bias, act="lrelu")
        stop.record()
        stop.synchronize()
        return start.elapsed_time(stop) * 1e3 / PAIRS

    return median_of(measure)


class Empty(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, bias):
        return torch.empty_like(x)

    @staticmethod
    def backward(ctx, dy):
        return dy, None


def host_microseconds(function):
    x = torch.randn(4, 64, 8, 8, device="cuda", requires_grad=True)
    bias = torch.randn(64, device="cuda", requires_grad=True)

    def measure():
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            function(x, bias)
        return (time.perf_counter() - start) * 1e6 / CALLS

    return median_of(measure)


def gigabytes_per_second(function):
    def measure():
        start = time.perf_counter()
        function()
        torch.cuda.synchronize()
        return LARGE_BYTES / (time.perf_counter() - start) / 1e9

    return median_of(measure)


def transfer_rates():
    hosts = [torch.ones(LARGE_BYTES // 4).pin_memory() for _ in range(2)]
    gpus = [host.cuda() for host in hosts]
    other = torch.cuda.Stream()

    def upload():
        gpus[0].copy_(hosts[0], non_blocking=True)

    def both_ways():
        upload()
        with torch.cuda.stream(other):
            hosts[1].copy_(gpus[1], non_blocking=True)

    x = outboard.shared_empty((250, 4, 250, 256))
    x[:] = np.random.default_rng(0).standard_normal(x.shape[1:], np.float32)
    bias, blur = np.arange(4, dtype=np.float32), outboard.setup_filter([1, 3, 3, 1])
    assert x.nbytes == LARGE_BYTES
    assert np.array_equal(outboard.bias_act(x, bias), x + bias[:, None, None])
    return {
        "pinned copy, one way": gigabytes_per_second(upload),
        "pinned copies, both ways at once": gigabytes_per_second(both_ways),
        "bias_act": gigabytes_per_second(lambda: outboard.bias_act(x, bias, act="lrelu")),
        "filter2d": gigabytes_per_second(lambda: outboard.filter2d(x, blur)),
    }


def main():
    figures = {"empty": host_microseconds(Empty.apply)}
    for name, address in ("embedded", "embedded"), ("served", os.environ["OUTBOARD_ADDRESS"]):
        connection = outboard.connect(address)
        figures[f"{name} pair"] = pair_microseconds()
        figures[f"{name} host"] = host_microseconds(lambda x, b: ops.bias_act(x, b, act="lrelu"))
    figures["mps"] = connection._engine().info.mps
    figures["rates"] = transfer_rates()
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
