"""Whether the speed of each kind of call holds in other sizes, types and layouts."""

import math

import torch

import outboard
from bench import kernels, report, timing
from bench.workloads import Problem, all_rows

# Batch, how many times as wide, columns to add, and other changes to the row.
VARIATIONS = {
    "as listed": (1, 1, 0, {}),
    "10× batch": (10, 1, 0, {}),
    "batch 3/16": (3 / 16, 1, 0, {}),
    "512²": (1 / 2, 2, 0, {}),
    "1024²": (1 / 8, 4, 0, {}),
    "odd width": (1, 1, 1, {}),
    "bfloat16": (1, 1, 0, {"dtype": "bfloat16"}),
    "ch.-last": (1, 1, 0, {"channels_last": True}),
}


def largest_of_each_kind():
    def kind(row):
        return row["op"], *(str(row.get(name)) for name in ("up", "down", "f", "fd"))

    rows = [
        r
        for r in all_rows()
        if r["dtype"] == "float16" and len(r["shape"]) == 4 and r["shape"][1] >= 64
    ]
    return {
        kind(r): r for r in sorted(rows, key=lambda r: (r["out_shape"][3], r["shape"][1]))
    }.values()


def varied(row, batch, scale, extra, changes):
    n, c, h, w = row["shape"]
    shape = [int(n * batch), c, h * scale, w * scale + extra]
    row = {**row, **changes, "shape": shape, "out_shape": shape}
    if row["op"] in ("upfirdn2d", "filtered_lrelu"):
        taps = sum(row[name][-1] - 1 for name in ("f", "fu", "fd") if row.get(name))
        padding = sum(row["padding"][:2])
        sizes = [(size * row["up"] + padding - taps - 1) // row["down"] + 1 for size in shape[2:]]
        row["out_shape"] = shape[:2] + sizes
    return row


def time_variations(options):
    print(
        f"\n{'Time per element, forward plus backward, over that as listed':<62}",
        *(f"{name:>10}" for name in VARIATIONS),
    )
    with timing.server_for(options) as server:
        connection = outboard.connect(server.address)
        for listed in largest_of_each_kind():
            costs = []
            for variation in VARIATIONS.values():
                row = varied(listed, *variation)
                costs.append(
                    sum(kernels.time_served(Problem(row))[1]) / math.prod(row["out_shape"])
                )
                torch.cuda.empty_cache()
            print(
                f"{listed['op'] + ' ' + report.describe(listed):<62}",
                *(f"{cost / costs[0]:>10.2f}" for cost in costs),
            )
        connection.close()
