import argparse
import json
import secrets
import subprocess
import sys
from pathlib import Path

import torch

from bench import any_call, cpu, filter_calls, grids, kernels, layers, other_operators, variations
from bench.attention import time_attention
from bench.deform_conv import time_deform_conv
from bench.snake_and_correlation import time_correlation, time_snake
from bench.workloads import all_rows

OUTBOARD = sys.executable, "-m", "outboard"
ON_THE_CPU = "any", "cpu", "tensorflow", "jax"
# On the CPU only if they are named.
ON_EITHER = "layers", "grids", "attention", "deform", "psroi", "snake", "correlation"


def time_paths(options):
    for flags in [], ["--no-mps"]:
        command = *OUTBOARD, "run", *flags, "--", sys.executable, "-m", "bench.paths"
        figures = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        print(f"\n{'With MPS' if figures['mps'] else 'Without MPS'}, in µs")
        for engine in "embedded", "served":
            pair, host = figures[f"{engine} pair"], figures[f"{engine} host"]
            print(
                f"  {engine:<9} a PyTorch kernel and a bias_act on 16 MiB {pair:6.1f} "
                f"({pair - figures['embedded pair']:+.1f});  host time of a small call {host:5.1f} "
                f"({host - figures['empty']:+.1f} over an empty Function)"
            )
        rates = ", ".join(f"{name} {rate:.1f}" for name, rate in figures["rates"].items())
        print(f"  256 MB in shared memory, GB/s each way: {rates}\n")
    subprocess.run([*OUTBOARD, "doctor"], check=True)


def soak(options):
    print()
    command = *OUTBOARD, "run", "--", sys.executable, "-m", "bench.soak", str(options.soak_calls)
    subprocess.run(command, check=True)


def time_tensorflow(options):
    subprocess.run([sys.executable, "-m", "bench.tensorflow_calls"], check=True)


def time_jax(options):
    subprocess.run([*OUTBOARD, "run", "--", sys.executable, "-m", "bench.jax_calls"], check=True)


def parse_options(parts):
    parser = argparse.ArgumentParser("./dev bench", description=sys.modules["bench"].__doc__)
    add = parser.add_argument
    for flag, choices in (
        ("--parts", parts),
        ("--workloads", sorted({row["workload"] for row in all_rows() + layers.all_rows()})),
        ("--peers", ["eager", "compiled"]),
        ("--operators", filter_calls.OPERATORS),
    ):
        add(flag, nargs="*", choices=choices, default=choices)
    add("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--embedded", action="store_true", help="time the GPU's kernels in this process")
    add("--soak-calls", type=int, default=1_000_000)
    add("--json", type=Path, help="also write the figures of the part `kernels` here")
    add("--figures", type=Path, help="a folder for the figures of `any`, `layers` and `grids`")
    add("--plugin", type=Path, help="a checkout of StyleGAN3 whose CUDA extension loads")
    add("--seed", type=int, default=secrets.randbelow(10**6), help="of the random calls (fresh)")
    add("--count", type=int, default=144, help="how many calls to draw")
    add("--calls", nargs="*", type=Path, default=[any_call.LIST], help="call lists to replay")
    options = parser.parse_args()
    if options.plugin and not (options.plugin / "torch_utils/ops/filtered_lrelu.py").exists():
        parser.error(f"--plugin: {options.plugin} has no torch_utils/ops/filtered_lrelu.py")
    if options.embedded and options.device != "cuda":
        parser.error("--embedded is for a GPU")
    return options


def main():
    parts = {
        "paths": time_paths,
        "soak": soak,
        "kernels": kernels.time_kernels,
        "variations": variations.time_variations,
        "any": any_call.time_any_call,
        "layers": layers.time_layers,
        "grids": grids.time_grids,
        "attention": time_attention,
        "deform": time_deform_conv,
        "psroi": other_operators.time_psroi,
        "others": other_operators.time_others,
        "snake": time_snake,
        "correlation": time_correlation,
        "cpu": cpu.time_cpu,
        "tensorflow": time_tensorflow,
        "jax": time_jax,
    }
    options = parse_options(list(parts))
    if options.device == "cpu":
        print("Without a GPU, only the parts for the CPU run.")
        allowed = ON_THE_CPU + (ON_EITHER if options.parts != list(parts) else ())
        options.parts = [part for part in options.parts if part in allowed]
    if options.figures:
        options.figures.mkdir(parents=True, exist_ok=True)
    sys.stdout.reconfigure(line_buffering=True)
    # A part that goes on after a wrong result returns True.
    if wrong := [part for part in options.parts if parts[part](options)]:
        sys.exit(f"Results were wrong in: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
