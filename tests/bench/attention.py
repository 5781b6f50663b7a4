"""ms_deform_attn beside grid_sample, and beside Deformable DETR's extension if it is installed."""

import functools
import importlib.util
import random
import statistics

import torch

import outboard
import outboard.torch as ops
from bench import timing
from bench.other_operators import passes
from support.attention import Problem, by_grid_sample, with_gradients

EXTENSION = "MultiScaleDeformableAttention"
ENCODER = Problem(2, ((100, 167), (50, 84), (25, 42), (13, 21)))
LISTED = ENCODER, ENCODER._replace(queries=900)
MOST_DRAWN = {"cuda": 24, "cpu": 4}
ERROR_LIMITS = {torch.float32: 2e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}


def drawn(draw, longest):
    height, width = draw.randint(16, longest), draw.randint(16, longest)
    levels = [(-(-height >> i), -(-width >> i)) for i in range(draw.choice([1, 3, 4, 4, 5]))]
    return Problem(
        batch=draw.choice([1, 1, 2, 4]),
        levels=tuple(levels[:: draw.choice([1, 1, -1])]),
        heads=draw.choice([4, 8, 8, 12]),
        channels=draw.choice([16, 30, 32, 32, 32, 48, 64]),
        points=draw.choice([2, 4, 4, 4, 8]),
        queries=draw.choice([None, None, draw.randint(50, 1000), draw.randint(1000, 10000)]),
        spread=draw.choice([1, 3, 3, 10, 30]),
        dtype=draw.choice([torch.float32, torch.float32, torch.float16, torch.bfloat16]),
    )


class Original(torch.autograd.Function):
    """The extension has no 16-bit types, so its users widen their tensors."""

    @staticmethod
    def forward(ctx, value, *others):
        ctx.inputs = value.float(), *others
        extension = importlib.import_module(EXTENSION)
        return extension.ms_deform_attn_forward(*ctx.inputs, 64).to(value.dtype)

    @staticmethod
    def backward(ctx, dy):
        extension = importlib.import_module(EXTENSION)
        found = extension.ms_deform_attn_backward(*ctx.inputs, dy.float().contiguous(), 64)
        return found[0].to(dy.dtype), None, None, *found[1:]


def peers_for(inputs):
    tables = [table.tolist() for table in inputs[1:3]]
    peers = {"grid_sample": lambda value, _, __, *rest: by_grid_sample(value, *tables, *rest)}
    if inputs[0].is_cuda and importlib.util.find_spec(EXTENSION):
        peers["extension"] = Original.apply
    return peers


def error_of(found, truths):
    pairs = zip(found, truths, strict=True)
    return max(((got.float() - truth).norm() / truth.float().norm()).item() for got, truth in pairs)


def measure(problem, server, device):
    """Each contender's times, and our largest relative error against any peer."""
    inputs = [t.requires_grad_(t.is_floating_point()) for t in problem.inputs(device)]
    peers = peers_for(inputs)
    ours = {"outboard": ops.ms_deform_attn}
    if device == "cuda":
        ours["deterministic"] = functools.partial(ops.ms_deform_attn, deterministic=True)
    connection = outboard.connect(server.address)
    times = {
        name: [timing.of_calls(direction)[1] for direction in passes(function, inputs)[1]]
        for name, function in ours.items()
    }
    found = [with_gradients(function, inputs) for function in ours.values()]
    connection.close()
    errors = []
    for name, peer in peers.items():
        times[name] = [timing.on(device, direction) for direction in passes(peer, inputs)[1]]
        truths = with_gradients(peer, inputs)
        errors += [error_of(results, truths) for results in found]
    return times, torch.tensor(errors).max().item()


def describe(problem):
    height, width = max(problem.levels)
    return (
        f"{str(problem.dtype).removeprefix('torch.')} N {problem.batch}, {len(problem.levels)} "
        f"levels from {height}×{width}, {problem.heads}×{problem.channels}, {problem.points} "
        f"points ±{problem.spread}, {problem.queries or 'all'} queries"
    )


def time_attention(options):
    draw, device = random.Random(options.seed), options.device
    torch.manual_seed(options.seed)
    count = min(options.count, MOST_DRAWN[device])
    groups = {
        "listed": LISTED,
        f"seed {options.seed}": [
            drawn(draw, 160 if device == "cuda" else 64) for _ in range(count)
        ],
    }
    wrong = False
    with timing.server_for(options) as server:
        for title, problems in groups.items():
            print(f"\nms_deform_attn, {title}, µs forward / backward")
            speeds = {}
            for problem in problems:
                times, error = measure(problem, server, device)
                wrong |= (is_wrong := not error < ERROR_LIMITS[problem.dtype])
                cells = (f"{name} {one:.0f} / {other:.0f};" for name, (one, other) in times.items())
                print(f"{describe(problem):<76}", *cells, f"error {error:.0e}", "WRONG" * is_wrong)
                for peer in times.keys() - {"outboard", "deterministic"}:
                    speeds.setdefault(peer, []).append(sum(times[peer]) / sum(times["outboard"]))
            for peer, ratios in sorted(speeds.items()):
                mean = statistics.geometric_mean(ratios)
                print(f"Speed over {peer}: geometric mean {mean:.2f}, least {min(ratios):.2f}")
    return wrong
