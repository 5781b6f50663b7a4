"""Compares every kind of kernel on cuda:0 with the CPU. Prints what it finds."""

import subprocess
import sys

from outboard._commands.doctor.rows import row
from outboard._core import cuda
from outboard._engines import self_check

_SECONDS = 600


def report_kernels() -> None:
    """In a fresh process, since a broken kernel can leave CUDA unusable in its own."""
    command = [sys.executable, "-m", __name__]
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", timeout=_SECONDS
    )
    lines = done.stdout.splitlines()
    if done.returncode:
        lines += [f"the comparison ended with status {done.returncode}"]
        lines += done.stderr.splitlines()[-1:]
    for number, line in enumerate(lines):
        row("" if number else "Kernels", line)


def _print_findings() -> None:
    cuda.visible_gpus()
    wrong: dict[str, str] = {}  # The first of each operator.
    skipped: dict[str, set[str]] = {}  # By reason.
    agreeing = 0
    for operator, finding in self_check.findings(0):
        if finding is None:
            agreeing += 1
        elif isinstance(finding, str):
            wrong.setdefault(operator, finding)
        else:
            skipped.setdefault(str(finding), set()).add(operator)
    if wrong:
        print("DO NOT WORK on this GPU; use the CPU or another GPU, and report this")
        print(*wrong.values(), sep="\n")
    else:
        print(f"agree with the CPU in {agreeing} small calls")
    for reason, operators in skipped.items():
        print(f"calls of {len(operators)} operators were not compared: {reason}")


if __name__ == "__main__":
    _print_findings()
