import argparse
import itertools
import json
import sys
import tempfile
from pathlib import Path

import torch

from bench.training import data_sets, jobs, quality, speed

PARTS = {"speed": speed.measure, "profile": speed.profile, "quality": quality.measure}


def parse_options():
    parser = argparse.ArgumentParser("bench.training", description=sys.modules[__package__].__doc__)
    add = parser.add_argument
    add("part", choices=PARTS)
    add("--checkout", type=Path, required=True, help="an unedited checkout of StyleGAN3")
    add("--plugin", type=Path, help="one that trains without Outboard, with its extension built")
    add("--stylegan2-pytorch", type=Path, help="a checkout of it, with its extensions built")
    add("--out", type=Path, required=True, help="a folder for the logs, figures and plots")
    add("--configurations", nargs="+", choices=speed.CONFIGURATIONS, default=["stylegan2"])
    add("--ways", nargs="+", choices=jobs.WAYS, default=["plugin", "served"])
    add("--ticks", type=int, default=2, help="after the warm-up; the last one counts")
    add(
        "--seconds", type=int, default=90, help="the most that one job may take, apart from quality"
    )
    add("--last-start", type=int, help="leave out the jobs whose turn comes after so many seconds")
    add("--seeds", type=int, default=4, help="for quality")
    add("--training-seconds", type=int, default=150, help="for quality")
    add("--photographs", type=Path, default=data_sets.PHOTOGRAPHS, help="Fashion-MNIST's images")
    add("--toy", type=int, metavar="SIDE", help="tiny networks, for the CPU")
    options = parser.parse_args()
    if not options.plugin and ("plugin" in options.ways or options.part == "quality"):
        parser.error("--plugin is needed, unless --ways leaves it out")
    if not options.stylegan2_pytorch and "stylegan2-pytorch" in options.configurations:
        parser.error("that configuration needs --stylegan2-pytorch")
    if not options.toy and not torch.cuda.is_available():
        parser.error("there is no GPU; pass --toy 32")
    if options.seeds < 2:
        parser.error("--seeds: a comparison needs at least 2")
    return options


def main():
    options = parse_options()
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        options.scratch, options.run_numbers = Path(scratch), itertools.count()
        ended = PARTS[options.part](options)
    figures = {f"{job.name} {job.way}": job.figures for job in ended}
    (options.out / f"{options.part}.json").write_text(json.dumps(figures))
    if unfinished := [f"{job.name} {job.way}" for job in ended if not job.has_finished]:
        sys.exit(f"These did not finish: {', '.join(unfinished)}")


if __name__ == "__main__":
    main()
