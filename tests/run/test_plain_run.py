"""Which servers a run starts on which GPUs, and when it lets calls run embedded.

The GPUs are made up, and their servers use the CPU.
"""

import contextlib
import os
import sys
import types

import pytest

from outboard._commands.run import mps, servers, services
from outboard._core import cuda
from outboard._core.errors import error_for
from outboard._dispatch.fallback import MAY_EMBED, record_of
from outboard._engines.interface import UserOperators
from run.launching import OUTBOARD, finish
from support.stand_in_gpu import variables_for_the_driver

GOOD, EXCLUSIVE, PASCAL, BROKEN = (
    cuda.Gpu(bytes([number]) * 16, *traits)
    for number, traits in enumerate([(9, False), (9, True), (6, False), (9, False)])
)
EMBEDDING = "so calls on GPU tensors run embedded"


@pytest.fixture
def start(monkeypatch, tmp_path):
    """Gives the devices that keep a server, whether calls may run embedded, and the notices."""

    def start(gpus, has_mps, *flags, plain=True):
        alive, daemons = [], []

        @contextlib.contextmanager
        def private_daemon(_):
            daemons.append(1)
            try:
                yield 1
            finally:
                daemons.clear()

        @contextlib.contextmanager
        def server_under(_, own_flags):
            device = own_flags[0].removeprefix("--device=")
            gpu = None if device == "cpu" else gpus[int(device[-1])]
            if gpu == BROKEN:
                raise error_for("UNAVAILABLE", f"{device} cannot be used: ECC; check nvidia-smi")
            info = types.SimpleNamespace(mps=bool(daemons), gpu_uuid=gpu and gpu.uuid)
            process, address = types.SimpleNamespace(pid=0), f"unix:{tmp_path}/{device}"
            alive.append(device)
            try:
                yield types.SimpleNamespace(address=address, info=info, process=process)
            finally:
                alive.remove(device)

        monkeypatch.setattr(cuda, "visible_gpus", lambda: gpus)
        monkeypatch.setattr(mps, "running", lambda: False)
        monkeypatch.setattr(mps, "installed", lambda: has_mps)
        monkeypatch.setattr(mps, "private_daemon", private_daemon)
        monkeypatch.setattr(servers, "server_under", server_under)
        monkeypatch.setattr(services, "_own_operators", lambda _: UserOperators((), {}, {}, ""))
        with services.started(tmp_path, True, flags, plain) as run:
            address, said = run.variables["OUTBOARD_ADDRESS"], "\n".join(run.notices)
            assert record_of(address).exists() == (EMBEDDING in said)
            return list(alive), run.variables.get(MAY_EMBED) == address, said

    return start


@pytest.mark.parametrize(
    ("gpus", "has_mps", "devices", "notices"),
    [
        ([GOOD, EXCLUSIVE], True, ["cuda:0", "cuda:1"], []),
        ([GOOD], False, ["cuda:0"], [f"is not installed), {EMBEDDING}"]),
        ([GOOD, PASCAL], True, ["cuda:0", "cuda:1"], [f"cuda:1 is older than Volta), {EMBEDDING}"]),
        ([BROKEN, GOOD], True, ["cuda:1"], ["cuda:0 gets no server: ECC", EMBEDDING]),
        ([GOOD, EXCLUSIVE], False, ["cuda:0"], ["left to the command", EMBEDDING]),
        ([EXCLUSIVE], False, ["cpu"], ["left to the command"]),
    ],
)
def test_no_gpu_fails_the_run(start, gpus, has_mps, devices, notices):
    running, may_embed, said = start(gpus, has_mps)
    assert (running, may_embed) == (devices, True)
    for line, ending in zip(said.splitlines(), notices, strict=True):
        assert line.endswith(ending)


def test_own_kernels_keep_an_exclusive_gpu(start):
    assert start([EXCLUSIVE], False, "--ops-dir=ops")[0] == ["cuda:0"]


@pytest.mark.parametrize(("plain", "address"), [(False, ""), (True, "unix:/somewhere")])
def test_whoever_asks_for_a_server_is_told_the_cost(start, monkeypatch, plain, address):
    monkeypatch.setenv("OUTBOARD_ADDRESS", address)
    _, may_embed, said = start([GOOD], False, plain=plain)
    assert (may_embed, said.endswith(mps.COST_WITHOUT)) == (False, True)


# No server can open the stand-in's GPU.
ON_THE_STAND_IN = f"""
import sys; sys.path[:] = {sys.path!r}
import numpy as np, outboard, pytest
from support.stand_in_gpu import GpuArray, StandInGpu
gpu = StandInGpu(pytest.MonkeyPatch())
print(outboard.bias_act(GpuArray(np.float32([1])), gain=2).values, gpu.launches)
"""


def run_twice_on_the_stand_in(folder, *flags):
    twice = "sh", "-c", '"$@" && "$@"', "sh", sys.executable, "-c", ON_THE_STAND_IN
    variables = variables_for_the_driver(folder) | {"PATH": os.defpath, "OUTBOARD_DROP_INS": "0"}
    return finish(*OUTBOARD, "run", *flags, "--", *twice, env=variables, check=True)


def test_command_runs_embedded_and_that_is_said_once(tmp_path):
    done = run_twice_on_the_stand_in(tmp_path, "--summary")
    assert done.stdout == "[2.] 1\n" * 2
    left_out, *others = done.stderr.splitlines()
    assert left_out.startswith("outboard: cuda:0 gets no server: CUDA failed")
    assert others == [
        "outboard: calls on GPU tensors run embedded, because cuda:0 has no server",
        "outboard: ran embedded on GPU tensors, and not counted: bias_act",
    ]


@pytest.mark.parametrize("flag", ["--no-mps", "--server-flags="])
def test_flags_have_it_served(tmp_path, flag):
    done = run_twice_on_the_stand_in(tmp_path, flag)
    assert (done.stdout, "embedded" in done.stderr) == ("[2.] 0\n" * 2, False)
