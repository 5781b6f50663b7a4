"""What the tests of packages and deployments share."""

import contextlib
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
WHEELS = Path(os.environ.get("OUTBOARD_TEST_WHEELS", ROOT / "build/dist"))


def tool(name):
    folders = ROOT / ".venv/cluster/bin", ROOT / ".venv/prometheus/usr/bin", os.environ["PATH"]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    return found or pytest.skip(f"{name} is not installed")


def wheel(platform):
    found = sorted(WHEELS.glob(f"outboard-*{platform}*.whl"))
    return found[-1] if found else pytest.skip(f"{WHEELS} has no such wheel; use ./dev test")


def attempt(*command, **options):
    options = {"timeout": 240, "capture_output": True, "text": True, **options}
    return subprocess.run(list(map(str, command)), **options)


def output_of(*command, **options):
    done = attempt(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in held]
