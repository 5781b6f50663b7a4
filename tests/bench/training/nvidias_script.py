"""A job that runs StyleGAN3's own train.py, with the `arguments` of its settings.

The loop's options are set so that it writes no snapshots, and that its ticks are short. Its first
tick is one iteration with every phase, which warms up.
"""

import json
import statistics
import sys
import time
import types
from unittest import mock

import torch

from bench.training import pacing, profiling, sample_quality


def without_a_gpu(loop):
    """The loop asks for a GPU by name."""

    class Torch:
        cuda = mock.Mock(max_memory_allocated=lambda _: 0, max_memory_reserved=lambda _: 0)
        cuda.current_stream = cuda.reset_peak_memory_stats = lambda *_: None
        cuda.Event = lambda **_: None

        def device(self, *_):
            return torch.device("cpu")

        def __getattr__(self, name):
            return getattr(torch, name)

    loop.torch = Torch()
    torch.Tensor.pin_memory = lambda tensor: tensor


def one_image_milliseconds(generator, device):
    z, times = torch.randn(1, generator.z_dim, device=device), []
    for _ in range(100):
        start = time.perf_counter()
        generator(z, None, noise_mode="const")
        pacing.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


class Observer:
    """Is called by the loop before it starts, and after each tick."""

    def __init__(self, settings):
        self._settings, self._tick, self._images = settings, -1, 0
        self._profile = profiling.Profile() if settings.profile else None
        self._start = self._first = None

    def is_last_tick(self):
        settings = self._settings
        is_late = (
            settings.soft_seconds and time.perf_counter() - self._first > settings.soft_seconds
        )
        return self._tick >= settings.ticks or bool(is_late)

    def __call__(self, *_):
        pacing.synchronize()
        now, loop = time.perf_counter(), types.SimpleNamespace(**sys._getframe(1).f_locals)
        pacing.note_progress()
        if self._tick < 0:
            self._first = now
        elif self._profile and loop.done:
            self._profile.finish(self._settings.iterations)
        else:
            self._report(loop, now - self._start)
        self._tick, self._images = self._tick + 1, loop.cur_nimg
        if self._profile and self._tick == self._settings.ticks:
            self._profile.start()
        self._start = time.perf_counter()

    def _report(self, loop, seconds):
        means = {name: entry.mean for name, entry in loop.stats_dict.items()}
        losses = {"G_loss": means["Loss/G/loss"], "D_loss": means["Loss/D/loss"]}
        if self._settings.photographs:
            distance = sample_quality.of_generator(loop.G_ema, self._settings.photographs)
            pacing.tell("curve", kimg=loop.cur_nimg / 1e3, **losses, distance=distance)
            if loop.done:
                sample_quality.save_samples(loop.G_ema, self._settings.samples)
        elif self._tick == 0:
            pacing.tell("warm-up", warm_up_seconds=seconds, engine=pacing.engine_in_use())
        else:
            pacing.tell(
                "tick",
                # The script's own figure leaves out what the GPU still has to do at a tick's end.
                sec_per_kimg=seconds / (loop.cur_nimg - self._images) * 1e3,
                scripts_own=means["Timing/sec_per_kimg"],
                peak_gb=means["Resources/peak_gpu_mem_gb"],
                **losses,
                **{f"{phase.name}_ms": means[f"Timing/{phase.name}"] for phase in loop.phases},
            )
        if loop.done and self._settings.one_image:
            pacing.tell("image", one_image_ms=one_image_milliseconds(loop.G_ema, loop.device))


def main(given):
    usual = dict.fromkeys(("profile", "one_image", "photographs", "soft_seconds"))
    settings = types.SimpleNamespace(**usual | given)
    pacing.note_progress()
    pacing.take_way(settings.way)
    sys.modules["torch.utils.tensorboard"] = None
    import train
    from torch_utils import misc
    from training import training_loop as loop

    if not torch.cuda.is_available():
        without_a_gpu(loop)
    # The optimiser's first use takes seconds of imports.
    torch.optim.Adam([torch.zeros(1, requires_grad=True)]).step()
    summarise, run, observer = misc.print_module_summary, loop.training_loop, Observer(settings)

    def before_the_first_pass(*arguments):
        misc.print_module_summary = summarise
        pacing.await_turn(settings.seconds)
        return summarise(*arguments)

    def with_short_ticks(**options):
        batch = options["batch_size"]
        options |= dict.fromkeys(("image_snapshot_ticks", "network_snapshot_ticks"))
        options["kimg_per_tick"] = (settings.iterations - 0.5) * batch / 1e3
        run(**options, progress_fn=observer, abort_fn=observer.is_last_tick)

    def one_sample(training_set):
        image, label = training_set[0]
        return (1, 1), image[None], label[None]

    misc.print_module_summary, loop.training_loop = before_the_first_pass, with_short_ticks
    loop.setup_snapshot_image_grid, loop.save_image_grid = one_sample, lambda *_, **__: None
    train.main(settings.arguments, standalone_mode=False)
    pacing.end_turn()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
