import contextlib
import os
from pathlib import Path

import pytest
import torch

import outboard
from outboard._commands.local_server import local_server
from outboard._core.built_files import ON_WINDOWS
from support import GPU_LAUNCHER

LARGE_TEST_GIGABYTES = 16
WITHOUT_SERVERS = ON_WINDOWS or "OUTBOARD_TEST_EMBEDDED" in os.environ


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no usable GPU on this machine")
    if item.get_closest_marker("large"):
        memory = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
        if int(memory["MemAvailable:"]) < LARGE_TEST_GIGABYTES << 20:
            pytest.skip(f"needs {LARGE_TEST_GIGABYTES} GB of free memory")


class NoServer:
    """A test that only connects runs embedded, and one that looks further skips."""

    address = "embedded"

    def __getattr__(self, name):
        pytest.skip("needs a server")


@pytest.fixture(scope="session")
def server_on():
    """Starts one server per device, when first asked for it."""
    launchers = {"cpu": [], "cuda": GPU_LAUNCHER}
    servers = {}
    with contextlib.ExitStack() as stack:

        def start(device):
            if WITHOUT_SERVERS:
                return NoServer()
            if device not in servers:
                servers[device] = stack.enter_context(
                    local_server(
                        f"--device={device}",
                        also_listen=["127.0.0.1:0"],
                        launcher=launchers[device],
                    )
                )
            return servers[device]

        yield start
        logs = {device: server.log.read_text() for device, server in servers.items()}
    for device, server in servers.items():
        assert server.process.returncode == 0, logs[device]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def server(server_on, device):
    """A server on each device in turn, which `outboard` is connected to."""
    server = server_on(device)
    with contextlib.closing(outboard.connect(server.address)):
        yield server


@pytest.fixture(params=["served", "embedded"])
def engine(request, server_on, device):
    """Connects `outboard` to a server on each device, and then to the embedded kernels."""
    if WITHOUT_SERVERS and request.param == "served":
        pytest.skip("needs a server")
    address = server_on(device).address if request.param == "served" else "embedded"
    with contextlib.closing(outboard.connect(address)) as connection:
        yield connection


@pytest.fixture
def gpu_server(server_on):
    server = server_on("cuda")
    with contextlib.closing(outboard.connect(server.address)):
        yield server


@pytest.fixture(autouse=True)
def _seeded_and_isolated(monkeypatch, tmp_path_factory):
    torch.manual_seed(0)
    monkeypatch.delenv("OUTBOARD_ADDRESS", raising=False)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path_factory.mktemp("run")))
