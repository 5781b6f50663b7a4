"""The arithmetic of the training benchmark. Its verdicts can go either way."""

import types

import numpy as np
import torch
from torch.nn import functional

from bench.training import pacing, profiling, quality, sample_quality


def textures(count=48):
    return functional.interpolate(torch.randn(count, 3, 8, 8), scale_factor=2, mode="bicubic")


def test_the_distance_tells_blurred_noisy_faint_and_collapsed_samples_from_good_ones():
    torch.manual_seed(0)
    real, good = textures(), textures()
    blurred = functional.avg_pool2d(good, 3, 1, 1)
    for bad in blurred, good + torch.randn_like(good) / 2, good / 2, good[:1].expand_as(good):
        assert sample_quality.distance(bad, real) > 2 * sample_quality.distance(good, real)


def test_curves_are_as_good_unless_they_lie_apart():
    plugins, ours = np.random.default_rng(0).normal(size=(2, 4, 30))
    assert quality.is_as_good(plugins, ours)
    assert not quality.is_as_good(plugins, ours + 2)


def test_a_profile_counts_overlapping_kernels_once_and_names_the_pauses(monkeypatch):
    def event(name, device, start, end):
        span = torch.autograd.profiler_util.Interval(start, end)
        return types.SimpleNamespace(name=name, device_type=device, time_range=span)

    gpu, cpu = torch.autograd.DeviceType.CUDA, torch.autograd.DeviceType.CPU
    events = [event("b", gpu, 1000, 4000), event("a", gpu, 0, 2000), event("a", gpu, 6000, 8000)]
    events.append(event("cudaStreamSynchronize", cpu, 0, 4000))
    profile, told = profiling.GpuProfile(), {}
    profile._profiler = types.SimpleNamespace(stop=lambda: None, events=lambda: events)
    monkeypatch.setattr(pacing, "tell", lambda kind, **figures: told.setdefault(kind, figures))
    profile.finish(2)
    assert told == {
        "profile": {"busy_ms": 3, "idle_ms": 1, "launches": 1.5, "synchronisations": 0.5},
        "kernel": {"ms": 2, "times": 1, "kernel": "a"},
        "pause": {"ms": 1, "times": 0.5, "pause": "b -> a"},
    }
