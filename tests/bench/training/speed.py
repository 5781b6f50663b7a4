"""Seconds for a thousand images, with each way in turn."""

import functools
from typing import NamedTuple

from bench.training import data_sets, jobs

ITERATIONS = 16  # In a tick, which then has each regulariser as often as a long run has.
ONE_IMAGE_TARGET = 0.45


class Configuration(NamedTuple):
    side: int
    batch: int
    target: float | None  # The most that ours may take of the plugin's time.
    flags: str | None  # Of StyleGAN3's train.py. Without them, stylegan2-pytorch's is meant.


CONFIGURATIONS = {
    "stylegan2": Configuration(256, 32, 0.5, "--cfg=stylegan2 --cbase=16384"),
    "stylegan3-t": Configuration(256, 16, 0.5, "--cfg=stylegan3-t --cbase=16384"),
    "stylegan3-r": Configuration(256, 16, 0.45, "--cfg=stylegan3-r --cbase=16384"),
    "stylegan2-1024": Configuration(1024, 4, 0.45, "--cfg=stylegan2 --cbase=32768"),
    "stylegan2-pytorch": Configuration(256, 16, None, None),
    # Later in a training, most images are augmented.
    "stylegan2-augmented": Configuration(
        256, 32, None, "--cfg=stylegan2 --cbase=16384 --aug=fixed --p=0.6"
    ),
}


def train_arguments(options, data, batch, flags):
    toy = ["--cmax=4", "--workers=1"] if options.toy else []
    places = f"--outdir={options.scratch}/runs-{next(options.run_numbers)}", f"--data={data}"
    return [*places, "--gpus=1", f"--batch={batch}", "--gamma=1", "--metrics=none", *flags, *toy]


@functools.cache
def _data_set(folder, side):
    return data_sets.write(data_sets.blotches(side), folder / f"{side}.zip")


def _description(options, name, way, **settings):
    side, batch, _, flags = CONFIGURATIONS[name]
    settings = {"iterations": ITERATIONS, "ticks": options.ticks} | settings
    if flags is None:
        sizes = {"side": 8, "batch": 2, "iterations": 1} if options.toy else {}
        settings |= {"side": side, "batch": batch} | sizes
        return name, way, "rosinalitys_script", options.stylegan2_pytorch, settings
    side, batch = (options.toy, 4) if options.toy else (side, batch)
    data = _data_set(options.scratch, side)
    settings["arguments"] = train_arguments(options, data, batch, flags.split())
    checkout = options.plugin if way == "plugin" else options.checkout
    return name, way, "nvidias_script", checkout, settings


def _compare(title, values, target):
    plugins, words = values.get("plugin"), []
    for way, value in values.items():
        share = f" ({value / plugins:.3f})" if plugins and way != "plugin" else ""
        words.append(f"{way} {value:.2f}{share}")
    if target and plugins and "served" in values:
        words.append(
            f"target {target}: {'met' if values['served'] <= target * plugins else 'MISSED'}"
        )
    jobs.say(f"{title}: {', '.join(words) or 'no figures'}")


def _last(ended, name, kind, figure):
    found = {job.way: job.figures.get(kind) for job in ended if job.name == name}
    return {way: rows[-1][figure] for way, rows in found.items() if rows}


def _draw(rates, path):
    import matplotlib.figure

    figure = matplotlib.figure.Figure((7, 1 + 0.6 * len(rates)), layout="constrained")
    axes = figure.subplots()
    ways = ("plugin", "With its own extensions", "#999999"), ("served", "With Outboard", "#1f6fb4")
    for offset, (way, label, colour) in zip((-0.2, 0.2), ways, strict=True):
        places, values = [i + offset for i in range(len(rates))], [r[way] for r in rates.values()]
        axes.bar_label(axes.barh(places, values, 0.38, color=colour, label=label), fmt=" %.1f")
    axes.set_yticks(range(len(rates)), rates)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel("Seconds for 1,000 images")
    figure.legend(loc="outside upper center", ncols=2)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def measure(options):
    descriptions = [
        _description(options, name, way, one_image=name == "stylegan2")
        for name in options.configurations
        for way in options.ways
    ]
    ended = jobs.run(descriptions, options.out, options.seconds, last_start=options.last_start)
    rates = {name: _last(ended, name, "tick", "sec_per_kimg") for name in options.configurations}
    for name, values in rates.items():
        _compare(f"{name}, sec/kimg", values, CONFIGURATIONS[name].target)
        if not options.toy:
            _compare(f"{name}, PyTorch's peak GB", _last(ended, name, "tick", "peak_gb"), 1)
    _compare("one image, ms", _last(ended, "stylegan2", "image", "one_image_ms"), ONE_IMAGE_TARGET)
    if both := {name: ways for name, ways in rates.items() if ways.keys() >= {"plugin", "served"}}:
        _draw(both, options.out / "speed.svg")
    return ended


def profile(options):
    """Profiles the last tick. Reading a GPU's events is slow, so there its ticks have no R1."""
    iterations = ITERATIONS if options.toy else 4
    descriptions = [
        _description(options, name, way, profile=True, iterations=iterations)
        for name in options.configurations
        for way in options.ways
        if CONFIGURATIONS[name].flags
    ]
    return jobs.run(descriptions, options.out, options.seconds, last_start=options.last_start)
