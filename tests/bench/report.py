"""Prints the tables."""

import itertools
import statistics

COLUMNS = ("outboard", "floor", "plugin", "eager", "compiled", "deterministic")


def describe(row):
    details = {
        "bias_act": lambda: f"{row['act']}{' +b' if row['b'] else ''}",
        "upfirdn2d": lambda: f"f{row['f']} up {row['up']} down {row['down']}",
        "filtered_lrelu": lambda: f"up {row['up']} fd {row['fd']}",
        "grid_sample": lambda: "",
    }[row["op"]]()
    return f"{row['dtype']} {row['shape']} {details}".replace(", ", ",")


def _total(rows, column):
    return sum(
        row["forward_calls"] * row[column][0] + row["backward_calls"] * row[column][1]
        for row in rows
    )


def _print_group(title, rows):
    columns = [column for column in COLUMNS if column in rows[0]]
    print(f"\n{title + ', µs forward / backward':<58}{'calls':>7}", *(f"{c:>17}" for c in columns))
    for row in rows:
        calls = f"{row['forward_calls']}/{row['backward_calls']}"
        cells = (f"{row[c][0]:>8.1f} /{row[c][1]:>7.1f}" for c in columns)
        print(f"{describe(row):<58}{calls:>7}", *cells)
    totals = [_total(rows, column) for column in columns]
    print(f"{'Total by calls, ms':<65}", *(f"{total / 1e3:>17.2f}" for total in totals))
    print(f"{'Times as long as Outboard':<65}", *(f"{t / totals[0]:>17.2f}" for t in totals))
    peer = "plugin" if "plugin" in columns else "eager"
    for index, direction in enumerate(["forward", "backward"] if peer in columns else []):
        ratios = [row[peer][index] / row["outboard"][index] for row in rows]
        mean = statistics.geometric_mean(ratios)
        print(f"Speed over {peer}, {direction}: geometric mean {mean:.2f}, least {min(ratios):.2f}")
    if "compiled" in columns:
        ratios = [
            sum(row["outboard"]) / sum(row["compiled"]) for row in rows if row["bytes"] > 16e6
        ]
        print(f"Time over torch.compile's, calls over 16 MB: at most {max(ratios):.2f}")
    if "deterministic" in columns:
        ratios = [row["deterministic"][1] / row["outboard"][1] for row in rows]
        print(f"Deterministic backward over the default: at most {max(ratios):.2f}")


def print_tables(rows):
    def group_of(row):
        return f"{row['workload']}: {row['op']}"

    for title, group in itertools.groupby(sorted(rows, key=group_of), group_of):
        _print_group(title, list(group))
