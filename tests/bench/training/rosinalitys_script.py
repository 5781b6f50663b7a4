"""A job that runs the loop of stylegan2-pytorch's train.py, with its defaults, on random images."""

import copy
import itertools
import json
import sys
import time
import types
from unittest import mock

import torch

from bench.training import pacing

FIRST_ITERATION = 16  # It has both regularisers, and unlike 0 it saves nothing.
G_INTERVAL, D_INTERVAL = 4, 16


def timed_batches(settings, images):
    """The loop reads its losses in each iteration, so the GPU is never behind."""
    for tick in itertools.count():
        start, iterations = time.perf_counter(), settings.iterations if tick else 1
        yield from [images] * iterations
        seconds = time.perf_counter() - start
        pacing.note_progress()
        if tick:
            peak = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else 0
            rate = seconds / (iterations * len(images)) * 1e3
            pacing.tell("tick", sec_per_kimg=rate, peak_gb=peak / 2**30)
        else:
            pacing.tell("warm-up", warm_up_seconds=seconds, engine=pacing.engine_in_use())
        if torch.cuda.is_available():
            torch.cuda.reset_peak_memory_stats()
        if tick == settings.ticks:
            pacing.end_turn()
            sys.exit()


def optimiser_of(network, interval):
    share = interval / (interval + 1)
    return torch.optim.Adam(network.parameters(), 0.002 * share, (0.0, 0.99**share))


def main(settings):
    pacing.note_progress()
    pacing.take_way(settings.way)
    # They only read the data set and save pictures.
    sys.modules.update(dataset=mock.Mock(), torchvision=mock.Mock(), wandb=None)
    import model
    import train

    train.tqdm = lambda steps, **_: mock.MagicMock(__iter__=lambda _: iter(steps))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    generator = model.Generator(settings.side, 512, 8).to(device)
    discriminator = model.Discriminator(settings.side).to(device)
    options = {"iter": 10**6, "start_iter": FIRST_ITERATION, "batch": settings.batch, "latent": 512}
    options |= {"r1": 10, "path_regularize": 2, "path_batch_shrink": 2, "mixing": 0.9}
    options |= {"g_reg_every": G_INTERVAL, "d_reg_every": D_INTERVAL, "n_sample": 1}
    options |= dict.fromkeys(("augment", "augment_p", "distributed", "wandb"), False)
    options = types.SimpleNamespace(**options)
    optimisers = optimiser_of(generator, G_INTERVAL), optimiser_of(discriminator, D_INTERVAL)
    images = torch.rand(settings.batch, 3, settings.side, settings.side) * 2 - 1
    average = copy.deepcopy(generator).eval()
    pacing.await_turn(settings.seconds)
    batches = timed_batches(settings, images)
    train.train(options, batches, generator, discriminator, *optimisers, average, device)


if __name__ == "__main__":
    main(types.SimpleNamespace(**json.loads(sys.argv[1])))
