"""NVIDIA's own wheels for CUDA 12, alone and beside the ones for CUDA 13. No GPU is needed."""

import shutil

import pytest

from support import user_ops
from support.nvidia_libraries import (
    DRIVER_525,
    DRIVER_580,
    chosen_cudnn,
    compiled,
    frameworks_wheels,
)

# PyTorch 2.4's, and the last for CUDA 12.
NVRTC_12_1 = "nvidia-cuda-nvrtc-cu12==12.1.105", "nvidia-cuda-runtime-cu12==12.1.105"
NVRTC_12_9 = "nvidia-cuda-nvrtc-cu12==12.9.86", "nvidia-cuda-runtime-cu12==12.9.79"
CCCL_12 = "nvidia-cuda-cccl-cu12==12.9.27"
ARCHITECTURES = 60, 61, 70, 75, 80, 86, 89, 90, 100, 120


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(("wheels", "newest"), [(NVRTC_12_1, 90), (NVRTC_12_9, 120)])
def test_nvrtc_12_compiles_for_every_gpu(installed, tmp_path, wheels, newest, architecture):
    done, kernels = compiled(tmp_path, [installed(*wheels) / "nvidia"], DRIVER_525, architecture)
    target = f"sm_{architecture}" if architecture <= newest else f"compute_{newest}"
    assert (done.returncode, kernels) == (0, {(12, target)}), done.stderr


@pytest.mark.parametrize(("wheels", "architecture"), [(NVRTC_12_1, 70), (NVRTC_12_9, 120)])
def test_nvrtc_12_compiles_cub_and_cooperative_groups(installed, tmp_path, wheels, architecture):
    folders = [installed(*wheels, CCCL_12) / "nvidia"]
    done, kernels = compiled(tmp_path, folders, DRIVER_525, architecture, user_ops.LIBRARIES)
    assert (done.returncode, kernels) == (0, {(12, f"sm_{architecture}")}), done.stderr


@pytest.mark.parametrize("twelve_first", [False, True])
@pytest.mark.parametrize(
    ("driver", "architecture", "major"),
    [(DRIVER_525, 86, 12), (DRIVER_580, 70, 12), (DRIVER_580, 100, 13), (DRIVER_580, 120, 13)],
)
def test_nvrtc_that_suits_is_taken(installed, tmp_path, driver, architecture, major, twelve_first):
    folders = [frameworks_wheels(), installed(*NVRTC_12_1) / "nvidia"]
    done, kernels = compiled(tmp_path, folders[:: -1 if twelve_first else 1], driver, architecture)
    assert (done.returncode, kernels) == (0, {(major, f"sm_{architecture}")}), done.stderr


def test_nvrtc_without_headers_lacks_only_half_precision(installed, tmp_path):
    folder = shutil.copytree(installed(*NVRTC_12_1) / "nvidia/cuda_nvrtc/lib", tmp_path / "a/b/lib")
    done, _ = compiled(tmp_path, [folder], DRIVER_525, 70, user_ops.SUMS | user_ops.SCALED)
    assert done.stdout == "sums: compiles for float32\n"
    assert "NVRTC 12.1 lacks CUDA's headers; pip install nvidia-cuda-nvrtc-cu12" in done.stderr


@pytest.mark.parametrize(
    ("driver", "architecture", "version"),
    [(DRIVER_525, 86, "91002"), (DRIVER_580, 70, "91002"), (DRIVER_580, 90, "91900")],
)
def test_cudnn_that_suits_is_taken(installed, driver, architecture, version):
    folders = [frameworks_wheels(), installed("nvidia-cudnn-cu12==9.10.2.21") / "nvidia"]
    assert chosen_cudnn(folders, driver, architecture) == version
