"""Trains on photographs from several seeds, side by side, with the plugin and with Outboard."""

import itertools

import numpy as np
import PIL.Image
import torch

from bench.training import data_sets, jobs, sample_quality
from bench.training.speed import train_arguments

WAYS = {"plugin": "#777777", "served": "#1f6fb4"}
CURVES = {
    "G_loss": "The generator's loss",
    "D_loss": "The discriminator's loss",
    "distance": "Sliced Wasserstein distance",
}
FLAGS = (
    "--cfg=stylegan2",
    "--cbase=2048",
    "--cmax=128",
    "--map-depth=2",
    "--gamma=0.1",
    "--workers=1",
)
BATCH, ITERATIONS = 64, 64


def gaps(plugins, ours):
    """Root mean squares between curves [seed, tick]: ours and the plugin's from each seed, and
    each pair of the plugin's."""

    def gap(first, second):
        return float(np.sqrt(np.mean((first - second) ** 2)))

    pairs = itertools.combinations(plugins, 2)
    return [gap(*pair) for pair in zip(plugins, ours, strict=True)], [gap(*pair) for pair in pairs]


def is_as_good(plugins, ours):
    between_ways, between_seeds = gaps(plugins, ours)
    return bool(np.mean(between_ways) <= np.max(between_seeds))


def _draw(curves, floor, path):
    import matplotlib.figure

    figure = matplotlib.figure.Figure((10, 3.2), layout="constrained")
    panels = figure.subplots(1, len(CURVES))
    for axes, (name, title) in zip(panels, CURVES.items(), strict=True):
        for way, colour in WAYS.items():
            lines = axes.plot(curves["kimg"][way].T, curves[name][way].T, color=colour, lw=1)
            lines[0].set_label("NVIDIA's plugin" if way == "plugin" else "Outboard")
        axes.set_title(title, fontsize=10)
    panels[-1].axhline(floor, color="black", linestyle=":", label="Other photographs")
    panels[-1].set_yscale("log")
    panels[-1].legend()
    figure.supxlabel(f"Thousands of images of {data_sets.CREDIT}, a line for each seed", size=9)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def _compare(ended, floor, folder):
    """Up to the last tick that all have reached. The first is one iteration, and is left out."""
    ticks = min(len(job.figures.get("curve", ())) for job in ended)
    if ticks < 2:
        jobs.say("A job has no curve, so there is no comparison.")
        return

    def table(name, way):
        runs = [job.figures["curve"][1:ticks] for job in ended if job.way == way]
        return np.array([[row[name] for row in run] for run in runs])

    curves = {name: {way: table(name, way) for way in WAYS} for name in ("kimg", *CURVES)}
    jobs.say(f"After {curves['kimg']['plugin'].max():.0f} kimg; other photographs: {floor:.4f}")
    for name, title in CURVES.items():
        plugins, ours = curves[name].values()
        between_ways, between_seeds = (np.round(each, 4) for each in gaps(plugins, ours))
        verdict = "within" if is_as_good(plugins, ours) else "BEYOND"
        jobs.say(f"{title}: gaps of {between_ways}, {verdict} the plugin's seeds' {between_seeds}")
        jobs.say(f"  at the end: plugin {plugins[:, -1].round(4)}, Outboard {ours[:, -1].round(4)}")
    _draw(curves, floor, folder / "quality.svg")


def measure(options):
    photographs = data_sets.photographs(options.photographs)[: 128 if options.toy else None]
    data = data_sets.write(photographs, options.scratch / "photographs.zip")
    count = min(sample_quality.IMAGES, len(photographs) // 2)
    np.save(compared := options.scratch / "photographs.npy", photographs[:count])
    some = torch.from_numpy(photographs[: 2 * count]).permute(0, 3, 1, 2) / 127.5 - 1
    floor = sample_quality.distance(some[count:], some[:count])

    descriptions = []
    for way, seed in itertools.product(WAYS, range(options.seeds)):
        flags, batch = (*FLAGS, f"--seed={seed}"), 4 if options.toy else BATCH
        settings = {
            "arguments": train_arguments(options, data, batch, flags),
            "iterations": 4 if options.toy else ITERATIONS,
            "ticks": options.ticks if options.toy else 10**6,
            "soft_seconds": options.training_seconds,
            "photographs": str(compared),
            "samples": str(options.scratch / f"samples-{way}-{seed}.png"),
        }
        checkout = options.plugin if way == "plugin" else options.checkout
        descriptions.append((f"seed-{seed}", way, "nvidias_script", checkout, settings))
    seconds = options.training_seconds + options.seconds
    ended = jobs.run(descriptions, options.out, seconds, together=True)
    _compare(ended, floor, options.out)
    if rows := [PIL.Image.open(path) for path in sorted(options.scratch.glob("samples-*"))]:
        PIL.Image.fromarray(np.concatenate(rows)).save(options.out / "samples.png")
    return ended
