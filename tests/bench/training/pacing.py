"""A job's side of jobs.py. A job ends by itself, because killing a client of MPS harms the rest."""

import faulthandler
import functools
import json
import signal
import sys
import threading

import torch

MARK = "@ "  # Starts a line for the parent.
STALL_SECONDS = 25


def tell(kind, **figures):
    print(MARK + json.dumps({"kind": kind, **figures}), file=sys.__stdout__, flush=True)


class _Watch(threading.Thread):
    """faulthandler's own timer reads the stacks while they change, which can crash."""

    def __init__(self):
        super().__init__(daemon=True)
        self.progress, self.is_idle = threading.Event(), False
        self.start()

    def run(self):
        while True:
            if not self.progress.wait(STALL_SECONDS) and not self.is_idle:
                print(f"No progress for {STALL_SECONDS} s:", file=sys.__stderr__, flush=True)
                faulthandler.dump_traceback(sys.__stderr__)
            self.progress.clear()


_watch = functools.cache(_Watch)


def note_progress(is_idle=False):
    """Unless this is called again soon, every thread's stack is printed."""
    _watch().is_idle = is_idle
    _watch().progress.set()


def end_after(seconds):
    def give_up(_signal, _frame):
        raise TimeoutError(f"the job has had its {seconds} s")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(seconds)


def synchronize():
    if torch.cuda.is_available():
        torch.cuda.synchronize()


def await_turn(seconds):
    """The job then has that long."""
    note_progress(is_idle=True)
    tell("ready")
    if not sys.stdin.readline():
        sys.exit("There was no time left for this job.")
    end_after(seconds)
    note_progress()


def end_turn():
    synchronize()
    signal.alarm(0)
    note_progress(is_idle=True)
    tell("done")


def take_way(way):
    """`outboard run` has set up the served ways."""
    if way == "embedded":
        import outboard

        outboard.compat.install()
        outboard.connect("embedded")


def engine_in_use():
    if not (connection := sys.modules.get("outboard._dispatch.connection")):
        return "none"
    gpu = 0 if torch.cuda.is_available() else None
    return type(connection.current()._engine_for("bias_act", gpu, False)).__name__
