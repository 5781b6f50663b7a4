"""Drivers that are too old for the kernels, or to report that memory has run out."""

import re
import sys
import types
from unittest import mock

import pytest
import torch

from outboard._commands.local_server import local_server
from outboard._core import cuda
from outboard._engines.served import memory_pressure
from support import BINARIES, running_python
from support.shipping import attempt
from support.stand_in_gpu import variables_for_the_driver

OUTBOARD = sys.executable, "-m", "outboard"
EMBEDDED_CALL = """
from outboard._core.call import Call
from outboard._core.view import Spec
from outboard._dispatch.row_major_calls import plan_row_major
plan_row_major(Call("bias_act", {}, {"x": None}), [Spec.contiguous("float32", (1,))], gpu=0)
"""


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ((*OUTBOARD, "serve", "--device=cuda"), 1),
        ((*OUTBOARD, "run", "--", "true"), 0),
        ((*OUTBOARD, "doctor"), 0),
        ((sys.executable, "-c", EMBEDDED_CALL), 1),
    ],
    ids=["server", "run", "doctor", "embedded"],
)
def test_message_names_the_driver_that_is_needed(tmp_path, command, status):
    variables = variables_for_the_driver(tmp_path) | {"OUTBOARD_TEST_DRIVER_VERSION": "11080"}
    done = attempt(*command, env=variables)
    needed = "only CUDA 11.8, and this CUDA (12 build needs driver 525|13 build needs driver 580)"
    assert re.search(needed, done.stdout + done.stderr)
    assert done.returncode == status


# The server has no GPU, so host memory plays the piece that it has mapped.
UNDER_PRESSURE = """
import ctypes, os, sys, outboard
from outboard._commands.local_server import metric_at
from outboard._core import cuda, native, shared_memory
from outboard._engines.served.memory_pressure import watch_allocators

ctypes.CDLL("libcuda.so.1", os.RTLD_GLOBAL)
allocator = ctypes.CDLL(sys.argv[2])
allocator.can_allocate.restype, allocator.can_allocate.argtypes = ctypes.c_bool, [ctypes.c_size_t]
engine, library = outboard.connect(sys.argv[1])._engine(), native.library()
with engine._lanes._opening(gpu=False) as (lane, ring):
    link = engine._lanes.handle
    native.finished(library.outboard_link_add_gpu_lane(link, 0, lane.socket.fileno(), ring))
block = shared_memory.block_at((memory := outboard.shared_empty(4)).ctypes.data)

def evicts(has_ipc_handle, action, *arguments):
    region = engine.attachment.register(block.descriptor, register_host={"size": block.size})
    library.outboard_link_remember(link, 1, 0, region)
    watch_allocators(engine, cuda.Piece(1, 0, 1, 0, 1, has_ipc_handle))
    before = metric_at(engine.info.metrics_address, "outboard_regions")
    succeeded = action(*arguments) & 1
    print(succeeded, before - metric_at(engine.info.metrics_address, "outboard_regions"))

evicts(True, allocator.can_allocate, 1 << 20)
evicts(True, allocator.can_allocate, 1 << 40)
evicts(False, allocator.wait_for_a_user)
evicts(False, allocator.shrink_a_segment)
"""


def test_server_unmaps_before_pytorchs_allocator_tries_again(tmp_path):
    with local_server("--device=cpu") as server:
        arguments = server.address, BINARIES / "libc10_cuda.so"
        done = attempt(
            sys.executable, "-c", UNDER_PRESSURE, *arguments, env=variables_for_the_driver(tmp_path)
        )
    assert done.stdout.splitlines() == ["1 0.0", "0 1.0", "1 0.0", "1 1.0"], done.stderr


REAL_ALLOCATOR = """

from outboard._core import native
watch = native.library().outboard_watch_pytorchs_allocator
before = watch(False)
import torch
print(before, watch(False), watch(True))
"""


@pytest.mark.skipif(not torch.version.cuda, reason="this PyTorch has no CUDA allocator")
def test_pytorchs_real_allocator_can_be_watched():
    with running_python(REAL_ALLOCATOR) as client:
        assert client.communicate(timeout=100)[0] == "False True True\n"


def test_cupy_tries_again_once_the_server_has_unmapped(monkeypatch):
    class Pool:
        room = 1

        def allocate(self, size):
            if size > self.room:
                raise MemoryError
            return size

        def release_freed(self):
            self.room = 2

    pool = Pool()
    allocators = [pool.allocate]
    cupy = types.SimpleNamespace(
        get_allocator=lambda: allocators[-1], set_allocator=allocators.append
    )
    library = mock.Mock(outboard_driver_reports_failures=lambda: False)
    monkeypatch.setitem(sys.modules, "cupy.cuda", cupy)
    monkeypatch.setattr(memory_pressure, "native", types.SimpleNamespace(library=lambda: library))
    for _ in range(2):
        memory_pressure.watch_allocators(pool, cuda.Piece(1, 0, 1, 0, 1, 1))
    _, allocate = allocators
    assert (allocate(1), pool.room, allocate(2), allocate.__self__) == (1, 1, 2, pool)
    with pytest.raises(MemoryError):
        allocate(3)
