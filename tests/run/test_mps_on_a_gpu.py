"""Under real MPS. No process is killed while it has work on the GPU."""

import os
import re
import signal
import sys
import time

import pytest

from outboard._commands.run import mps
from run.launching import (
    CALL,
    OUTBOARD,
    RUN,
    finish,
    is_stopped,
    process_named,
    processes_of_this_test,
    remains,
    run_after,
    started,
)
from support import eventually

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not mps.installed(), reason="MPS is not installed"),
]

TRAINING = """
import os, signal, sys, time, torch, outboard, outboard.torch as ops
x = torch.ones(3, device="cuda")
print("mps", outboard.connect()._engine().info.mps, ops.bias_act(x).sum().item(), flush=True)
if sys.argv[1] == "idle":
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
else:
    assert signal.getsignal(int(sys.argv[1])) != signal.SIG_DFL  # Or it would die busy.
    torch.cuda._sleep(3_000_000_000)
    ops.bias_act(x)
try:
    print("ready", os.getpid(), flush=True)
    while True:
        time.sleep(0.01)
except KeyboardInterrupt:  # Python's own status for it depends on what its exit handlers import.
    sys.exit(130)
"""
START_SECONDS = 200


def await_training(run):
    """Returns the id of the command's process."""
    run.expect("mps True 3.0\n", START_SECONDS)
    run.expect("ready ")
    return int(run.expect("\n"))


@pytest.mark.parametrize(
    ("terminal", "number", "status"),
    [
        (False, signal.SIGTERM, -signal.SIGTERM),
        (False, signal.SIGINT, 130),
        (True, signal.SIGINT, 130),
        (True, signal.SIGHUP, -signal.SIGHUP),
    ],
)
def test_busy_python_outlasts_its_gpu_work(terminal, number, status):
    with started(*RUN, sys.executable, "-c", TRAINING, str(int(number)), terminal=terminal) as run:
        command, start = await_training(run), time.monotonic()
        run.signal(number, to_group=terminal)
        assert eventually(lambda: command not in processes_of_this_test(), 100)
        assert time.monotonic() - start > 1.2  # The sleep on the GPU takes 1.5 s.
        assert (run.wait(100), remains()) == (status, [])


def test_idle_process_without_a_handler():
    with started(*RUN, sys.executable, "-c", TRAINING, "idle") as run:
        await_training(run)
        run.signal(signal.SIGTERM)
        assert (run.wait(100), remains()) == (-signal.SIGTERM, [])


def test_killed_supervisor_leaves_no_daemon():
    with started(*RUN, sys.executable, "-c", TRAINING, "idle") as run:
        await_training(run)
        os.kill(process_named("run-supervisor"), signal.SIGKILL)
        assert (run.wait(100), remains()) == (-signal.SIGKILL, [])


BESIDE_A_CALL = """
import ctypes, time, torch, outboard.torch as ops
from ctypes import byref, c_void_p
x, other = torch.ones(3, device="cuda"), torch.cuda.Stream()
driver, module, kernel = ctypes.CDLL("libcuda.so.1"), c_void_p(), c_void_p()
ptx = b".version 7.0\\n.target sm_60\\n.address_size 64\\n.visible .entry nothing() { ret; }"
assert not driver.cuModuleLoadData(byref(module), ptx)
assert not driver.cuModuleGetFunction(byref(kernel), module, b"nothing")
card = torch.cuda.get_device_properties(0)
blocks = card.multi_processor_count * card.max_threads_per_multi_processor // 512

def fill_the_gpu():
    stream = c_void_p(other.cuda_stream)
    assert not driver.cuLaunchCooperativeKernel(kernel, blocks, 1, 1, 512, 1, 1, 0, stream, None)
    other.synchronize()

fill_the_gpu()
ops.bias_act(x, gain=2).sum().item()
print("ready", flush=True)
input()
y = ops.bias_act(x, gain=2)
time.sleep(0.2)
fill_the_gpu()
print("the call is done:", torch.cuda.current_stream().query(), flush=True)
print(y.sum().item())
"""


def test_waiting_call_leaves_the_whole_gpu_to_other_kernels():
    with started(*RUN, sys.executable, "-c", BESIDE_A_CALL, terminal=True) as run:
        run.expect("ready\n", START_SECONDS)
        os.kill(server := process_named("outboard-server"), signal.SIGSTOP)
        try:
            assert eventually(lambda: is_stopped(server))
            run.type("\n")
            run.expect("the call is done: False\n")
        finally:
            os.kill(server, signal.SIGCONT)
        run.expect("6.0\n")
        assert (run.wait(100), remains()) == (0, [])


def test_summary_names_the_path():
    code = "import torch, outboard.torch as ops; ops.bias_act(torch.ones(3, device='cuda')).cpu()"
    done = finish(*OUTBOARD, "run", "--summary", "--", sys.executable, "-c", code, check=True)
    assert re.search(r"served 1 call on cuda:0.* with MPS", done.stderr)
    assert re.search(r"bias_act +lane +1 +0 ", done.stderr)


def test_without_it_the_cost_is_stated():
    done = finish(*OUTBOARD, "run", "--no-mps", "--", sys.executable, "-c", CALL)
    assert done.stdout == "[2.0, 4.0] cuda:0\n"
    assert "context switching" in done.stderr


ON_THE_GPU = (
    "import torch, outboard.torch as ops; print(ops.bias_act(torch.ones(1).cuda(), gain=2).item())"
)
WITHOUT_MPS = "from outboard._commands.run import mps; mps.installed = lambda: False"
WITHOUT_IPC = "from outboard._core import cuda; cuda.ipc_handle = lambda *_: bytes(64); "


@pytest.mark.parametrize(
    ("in_the_run", "in_the_command", "reason"),
    [(WITHOUT_MPS, "", "MPS is not in use"), ("", WITHOUT_IPC, "cannot be shared")],
    ids=["no MPS", "no IPC"],
)
def test_plain_run_embeds_where_a_server_would_be_slow(in_the_run, in_the_command, reason):
    run = run_after(in_the_run, "--summary")
    done = finish(*run, sys.executable, "-c", in_the_command + ON_THE_GPU, check=True)
    assert done.stdout == "2.0\n"
    assert done.stderr.count(reason) == done.stderr.count("run embedded") == 1
    assert done.stderr.endswith(
        "outboard: ran embedded on GPU tensors, and not counted: bias_act\n"
    )


def test_doctor():
    report = finish(*OUTBOARD, "doctor", check=True).stdout
    for name in "MPS", "CUDA IPC handles", "VMM descriptors":
        assert re.search(f"{name} +works", report)
    assert re.search("outboard run +calls on tensors on cuda:0 are served, under MPS", report)
