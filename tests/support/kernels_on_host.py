"""Runs users' kernels without a GPU, by the stand-ins in tests/user_ops/on_host.

A process takes its driver once. So tests with the mark `RUNS_KERNELS` run on a GPU if there is one,
and test_on_host.py runs them again in a process that has the stand-ins.
"""

import os
import shutil

import pytest

from outboard._commands.local_server import local_server
from support import GPU_LAUNCHER, stand_in_gpu
from support.shipping import ROOT

ON_HOST = "STAND_IN_COMPILER" in os.environ
RUNS_KERNELS = [] if ON_HOST else [pytest.mark.gpu]
ONLY_ON_HOST = pytest.mark.skipif(not ON_HOST, reason="test_on_host.py runs it")
PLACES = ["cpu"] if ON_HOST else ["cpu", "cuda"]  # Of PyTorch's tensors.


def variables_for_the_stand_ins(folder):
    toolkit = folder / "cu13"
    for header in "cuda_fp16.h", "cccl/cub/version.cuh":  # So that no other NVRTC is preferred.
        (path := toolkit / "include" / header).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (toolkit / "lib").mkdir()
    shutil.copy(stand_in_gpu.DRIVER, toolkit / "lib/libnvrtc.so.13")
    return stand_in_gpu.variables_for_the_driver(folder) | {
        "STAND_IN_COMPILER": str(ROOT / "tests/user_ops/on_host/compile.sh"),
        "OUTBOARD_NVIDIA_PATH": str(folder),
        "OUTBOARD_TEST_OPS_ON_FIRST_GPU": "1",
        "JAX_PLATFORMS": "cpu",
        "TMPDIR": str(folder),
    }


def server_of(folder):
    flags = f"--device={'cpu' if ON_HOST else 'cuda'}", f"--ops-dir={folder}"
    return local_server(*flags, also_listen=["127.0.0.1:0"], launcher=GPU_LAUNCHER)
