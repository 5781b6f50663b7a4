"""What is asked of MPS, and when. Its control program is a fake, and the servers use the CPU."""

import os
import shlex
import signal
import sys
from pathlib import Path

import pytest

from outboard._commands.run import mps
from run.launching import SECONDS, finish, is_stopped, process_named, remains, run_after, started
from support import eventually

PRETEND = """
from outboard._commands.run import ending, services
from outboard._core import cuda
cuda.visible_gpus = lambda: [cuda.Gpu(bytes(16), generation=9, exclusive=False)]
services.Services.under_mps = property(lambda self: len(self.pids) > len(self.servers))
ending.GRACE_SECONDS = 1
"""
RUN = run_after(PRETEND, "--server-flags=--device=cpu")
JOIN = 'echo $$ >> "$FAKE_MPS/clients"; echo ready; exec sleep 100'
# Not a shell, which still catches SIGINT when it says that it is ready.
WITHOUT_HANDLERS = """
import os, signal, time
signal.signal(signal.SIGINT, signal.SIG_DFL)
with open(os.environ["FAKE_MPS"] + "/clients", "a") as clients:
    print(os.getpid(), file=clients)
print("ready", flush=True)
time.sleep(100)
"""
CLIENT = sys.executable, "-ISc", WITHOUT_HANDLERS
# Where the start-up hook would wait for the GPU, this says so.
PYTHON_CLIENT = """
import signal, time
hook = signal.getsignal(signal.SIGTERM).__globals__
hook["_wait_for_gpus"] = lambda: print("waited for the GPU", flush=True)
print("ready", flush=True)
while True:
    time.sleep(0.05)
"""
QUIESCED = ["terminate alive client", "quit with 0 clients"]


@pytest.fixture(autouse=True)
def told(tmp_path, monkeypatch):
    fake = sys.executable, "-IS", str(Path(__file__).with_name("fake_mps_control.py"))
    (control := tmp_path / mps.CONTROL).write_text(f'#!/bin/sh\nexec {shlex.join(fake)} "$@"')
    control.chmod(0o700)
    (tmp_path / "clients").touch()
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("FAKE_MPS", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "99")
    monkeypatch.delenv("CUDA_MPS_PIPE_DIRECTORY", raising=False)
    return lambda: (tmp_path / "log").read_text().splitlines()


def test_daemon_is_private_and_quits(told):
    script = 'echo "$CUDA_MPS_PIPE_DIRECTORY" "$CUDA_MPS_LOG_DIRECTORY" "$CUDA_VISIBLE_DEVICES"'
    pipes, logs, gpus = finish(*RUN, "sh", "-c", script, check=True).stdout.split()
    assert all(Path(folder).is_relative_to(os.environ["TMPDIR"]) for folder in (pipes, logs))
    assert gpus == "GPU-00000000-0000-0000-0000-000000000000"
    assert (told(), remains()) == (["quit with 0 clients"], [])


def test_daemon_that_does_not_start_leaves_no_trace(tmp_path):
    (tmp_path / mps.CONTROL).write_text("#!/bin/sh\nexit 1")
    done = finish(*RUN, "sh", "-c", 'echo "$CUDA_MPS_PIPE_DIRECTORY$CUDA_VISIBLE_DEVICES"')
    assert (done.stdout, "MPS is not in use" in done.stderr) == ("99\n", True)


@pytest.mark.parametrize(
    ("terminal", "to_group", "number"),
    [
        (False, False, signal.SIGTERM),
        (False, True, signal.SIGINT),
        (False, True, signal.SIGKILL),
        (True, False, signal.SIGUSR1),
    ],
)
def test_gpu_work_ends_before_a_fatal_signal(told, terminal, to_group, number):
    with started(*RUN, *CLIENT, terminal=terminal) as run:
        run.expect("ready\n")
        run.signal(number, to_group)
        assert run.wait() == -number
        assert eventually(lambda: not remains(), SECONDS)
    assert told() == QUIESCED


def test_gpu_work_ends_before_the_grace_does(told):
    with started(*RUN, "sh", "-c", f"trap '' TERM; {JOIN}") as run:
        run.expect("ready\n")
        run.signal(signal.SIGTERM)
        assert run.wait() == -signal.SIGKILL
    assert told() == QUIESCED


def test_gpu_work_of_leftovers_ends(told):
    script = 'sleep 100 & echo $! >> "$FAKE_MPS/clients"'
    assert finish(*RUN, "sh", "-c", script).returncode == 0
    assert told() == QUIESCED


def test_front_does_the_same_if_the_supervisor_is_killed(told):
    with started(*RUN, *CLIENT) as run:
        run.expect("ready\n")
        os.kill(process_named("run-supervisor"), signal.SIGKILL)
        run.wait()
        assert (told(), remains()) == (QUIESCED, [])


def test_killed_daemon_leaves_nothing():
    with started(*RUN, "sh", "-c", f'cat "$CUDA_MPS_PIPE_DIRECTORY/pid"; {JOIN}') as run:
        os.kill(int(run.expect("ready\n")), signal.SIGKILL)
        run.signal(signal.SIGTERM)
        assert (run.wait(), remains()) == (-signal.SIGTERM, [])


def test_process_that_survives_a_signal_keeps_its_gpu(told):
    # A shell cannot stop while it waits in vfork for a stopped child, and `&` takes a plain fork.
    script = "trap 'exit 42' TERM; sleep 100 & " + JOIN.replace("exec sleep 100", "wait")
    with started(*RUN, "sh", "-c", script) as run:
        run.expect("ready\n")
        run.signal(signal.SIGWINCH)
        run.signal(signal.SIGTSTP, to_group=True)
        assert eventually(lambda: is_stopped(run.pid), SECONDS)
        run.signal(signal.SIGCONT, to_group=True)
        run.signal(signal.SIGTERM, to_group=True)
        assert run.wait() == 42
    assert told() == ["quit with 0 clients"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
def test_python_on_a_terminal_waits_for_its_gpu(tmp_path, number):
    with started(*RUN, sys.executable, "-c", PYTHON_CLIENT, terminal=True, cwd=tmp_path) as run:
        run.expect("ready\n")
        run.signal(number, to_group=True)
        run.expect("waited for the GPU\n")
        assert run.wait() == -number
