"""deform_conv2d beside torchvision's, on listed layers and on layers drawn from a seed."""

import importlib.util
import random
import statistics

import torch

import outboard
import outboard.torch as ops
from bench import kernels, timing
from support import deformable

LISTED = [
    {"shape": (8, 64, 128, 128), "outputs": 64},
    {"shape": (2, 256, 100, 168), "outputs": 256},
    {"shape": (4, 64, 180, 320), "outputs": 64, "offset_groups": 8},
]
# The most elements of the columns, which keeps the check in float64 within memory and patience.
MOST_COLUMNS = {"cuda": 150_000_000, "cpu": 5_000_000}


def draw(chance):
    groups = chance.choice([1, 1, 1, 1, 2, 4, 32])
    offset_groups = chance.choice([1, 1, 1, 2, 4, 8, 16])
    unit = max(groups, offset_groups)
    channels, outputs = (chance.choice([3, 24, 64, 64, 100, 128, 256, 512]) for _ in range(2))
    taps, dilation = chance.choice([1, 3, 3, 3, 3, 5]), chance.choice([1, 1, 1, 2])
    plane = (round(10 * 20 ** chance.random()) for _ in range(2))
    return {
        "shape": (chance.choice([1, 2, 4, 8, 16]), -(-channels // unit) * unit, *plane),
        "outputs": -(-outputs // groups) * groups,
        "taps": taps,
        "groups": groups,
        "offset_groups": offset_groups,
        "stride": chance.choice([1, 1, 1, 2]),
        "padding": taps // 2 * dilation,
        "dilation": dilation,
    }


def cut_down(layer, device):
    batch, channels, height, width = layer["shape"]
    while batch * channels * height * width * layer.get("taps", 3) ** 2 > MOST_COLUMNS[device]:
        batch, height = (batch // 2, height) if batch > 1 else (1, height // 2)
    return layer | {"shape": (batch, channels, height, width)}


def directions(function, arguments):
    leaves = [arguments[name].requires_grad_() for name in deformable.LEAVES]
    y = function(**arguments)
    dy = torch.randn_like(y)
    return lambda: function(**arguments), lambda: torch.autograd.grad(y, leaves, dy, True)


def measure(layer, dtype, device, server, peer):
    """Prints a row. Gives our speed over the peer's, and whether our results were wrong."""
    arguments = deformable.operands(**cut_down(layer, device), device=device, dtype=dtype)
    connection = outboard.connect(server.address)
    truth = deformable.results(deformable.deform_conv2d, arguments, torch.float64)
    errors = deformable.errors(deformable.results(ops.deform_conv2d, arguments), truth).values()
    wrong = not all(e < kernels.ERROR_LIMITS[str(dtype).removeprefix("torch.")] for e in errors)
    ours = [timing.of_calls(each)[1] for each in directions(ops.deform_conv2d, arguments)]
    connection.close()
    theirs = [timing.on(device, each) for each in directions(peer, arguments)]
    sizes = " ".join(f"{name} {value}" for name, value in cut_down(layer, device).items())
    cells = (f"{forward:9.0f} /{backward:9.0f}" for forward, backward in (ours, theirs))
    ratio = sum(theirs) / sum(ours)
    print(*cells, f"{ratio:6.2f}× {max(errors):8.1e}{' WRONG' * wrong}  {dtype} {sizes}")
    return ratio, wrong


def time_deform_conv(options):
    if importlib.util.find_spec("torchvision"):
        name, peer = "torchvision", importlib.import_module("torchvision.ops").deform_conv2d
    else:
        name, peer = (
            "plain PyTorch (install torchvision for the real peer)",
            deformable.deform_conv2d,
        )
    dtypes = [torch.float32, torch.float16] if options.device == "cuda" else [torch.float32]
    chance = random.Random(options.seed)
    drawn = [(draw(chance), chance.choice(dtypes)) for _ in range(options.count // 4)]
    sets = {f"Listed, {dtype}": [(layer, dtype) for layer in LISTED] for dtype in dtypes}
    print(f"\ndeform_conv2d, µs forward / backward: Outboard, {name}, speed, and relative error")
    any_wrong = False
    with timing.server_for(options) as server:
        for title, layers in (sets | {f"Drawn from seed {options.seed}": drawn}).items():
            if rows := [measure(*each, options.device, server, peer) for each in layers]:
                ratios, wrong = zip(*rows, strict=True)
                mean = statistics.geometric_mean(ratios)
                print(f"{title}: geometric mean {mean:.2f}×, least {min(ratios):.2f}×\n")
                any_wrong |= any(wrong)
    return any_wrong
