"""Starts many training processes at once, and lets them use the GPU in turn or together.

Starting takes longer than measuring, and needs little of the GPU. So all jobs start together, and
wait until each is ready.
"""

import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import torch

from bench.training.pacing import MARK
from outboard._commands.run import mps

# `operators` is served too, with the layers off.
WAYS = "plugin", "served", "operators", "embedded"
START_SECONDS, ENDING_SECONDS = 120, 20
_STARTED = time.monotonic()


def say(*words):
    print(f"[{time.monotonic() - _STARTED:4.0f} s]", *words, flush=True)


def _rounded(text):
    return float(f"{float(text):.4g}")


class Job:
    """`figures` has what the process has told, as a list for each kind."""

    def __init__(self, name, way, module, checkout, settings, folder, environment):
        self.name, self.way, self.figures, self.has_finished = name, way, {}, False
        self.ready, self.done = threading.Event(), threading.Event()
        self._log = folder / f"{name}-{way}.log"
        command = [sys.executable, "-m", f"bench.training.{module}"]
        command.append(json.dumps({"way": way, **settings}))
        if way in ("served", "operators"):
            command = [sys.executable, "-m", "outboard", "run", "--summary", "--", *command]
        paths = Path(__file__).parents[2], checkout.resolve(), environment.get("PYTHONPATH")
        variables = {
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, paths))),
            "PYTHONWARNINGS": "ignore",
            "OMP_NUM_THREADS": "1",
            "OUTBOARD_LAYERS": "0" if way == "operators" else "1",
        }
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self._process = subprocess.Popen(command, env=environment | variables, text=True, **pipes)
        self._readers = [
            threading.Thread(target=read, daemon=True) for read in (self._read, self._echo)
        ]
        for reader in self._readers:
            reader.start()

    def _say(self, *words):
        say(f"{self.name}, {self.way}:", *words)

    def _echo(self):
        for line in self._process.stderr:
            self._say(line.rstrip())

    def _read(self):
        with self._log.open("w", buffering=1) as log:
            for line in self._process.stdout:
                log.write(line)
                if line.startswith(MARK):
                    self._take(line.removeprefix(MARK))
        if not self.done.is_set():
            self._say("\n".join(["ended early", *self._log.read_text().splitlines()[-20:]]))
        self.ready.set()
        self.done.set()

    def _take(self, line):
        figures = json.loads(line)
        kind = figures.pop("kind")
        if event := {"ready": self.ready, "done": self.done}.get(kind):
            self.has_finished = kind == "done"
            event.set()
            return
        self.figures.setdefault(kind, []).append(figures)
        shown = json.loads(line, parse_float=_rounded)
        self._say(*[f"{name}={value}" for name, value in shown.items() if name != "kind"])

    def release(self):
        with contextlib.suppress(BrokenPipeError):
            print(file=self._process.stdin, flush=True)

    def dismiss(self):
        """A job that still waits for its turn ends now."""
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()

    def await_end(self):
        try:
            self._process.wait(ENDING_SECONDS)
        except subprocess.TimeoutExpired:
            self._say(f"has not ended, and is left alone (process {self._process.pid})")
            return
        for reader in self._readers:
            reader.join(1)


def _await_all(events, seconds):
    deadline = time.monotonic() + seconds
    return all([event.wait(max(deadline - time.monotonic(), 0)) for event in events])  # noqa: C419


def run(descriptions, folder, seconds, together=False, last_start=None):
    """Gives the jobs, once they have ended. Each may use the GPU for `seconds`.

    In turns, the plugin runs without MPS, as its users run it, and no turn begins later than
    `last_start` seconds after the first.
    """
    without_mps = dict(os.environ)
    uses_mps = torch.cuda.is_available() and not mps.running()
    with mps.private_daemon() if uses_mps else contextlib.nullcontext():
        jobs = []
        for name, way, module, checkout, settings in descriptions:
            is_alone = way in ("plugin", "embedded") and not together
            environment = without_mps if is_alone else dict(os.environ)
            settings = {"seconds": seconds, **settings}
            jobs.append(Job(name, way, module, checkout, settings, folder, environment))
        try:
            _await_all([job.ready for job in jobs], START_SECONDS)
            say("The jobs are ready.")
            first = time.monotonic()
            for turn in [jobs] if together else [[job] for job in jobs]:
                if last_start is not None and time.monotonic() - first > last_start:
                    break
                for job in turn:
                    job.release()
                if not _await_all([job.done for job in turn], seconds + ENDING_SECONDS):
                    say("A job is stuck, and may spoil the later figures.")
        finally:
            for job in jobs:
                job.dismiss()
            for job in jobs:
                job.await_end()
    return jobs
