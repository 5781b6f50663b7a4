"""The Windows wheel's calls into CUDA, against a stand-in driver that runs no kernel."""

import re
import shutil

import pytest

from support.shipping import ROOT, output_of
from support.wine import on_windows

BUILD = ROOT / "build/windows"
FATBIN_MAGIC = b"\x50\xed\x55\xba\x01\x00\x10\x00"


@pytest.fixture
def driver(wine, dll):
    installed = wine.system_folder / "nvcuda.dll"
    installed.symlink_to(BUILD / "wheel/nvcuda.dll")
    yield
    installed.unlink()


def kernels_in(fatbin):
    (cuobjdump,) = BUILD.glob("nvidia/linux/**/cuobjdump")
    return set(re.findall(r" ENTRY +(\w+)", output_of(cuobjdump, "--dump-elf-symbols", fatbin)))


def test_the_library_has_the_name_of_every_kernel_in_its_device_code(dll, tmp_path):
    content, kernels = dll.read_bytes(), set()
    for found in re.finditer(re.escape(FATBIN_MAGIC), content):
        size = 16 + int.from_bytes(content[found.end() : found.end() + 8], "little")
        (tmp_path / "module.fatbin").write_bytes(content[found.start() :][:size])
        kernels |= kernels_in(tmp_path / "module.fatbin")
    names = {name.decode() for name in re.findall(rb"(_Z\w+)\0", content)}
    assert len(kernels) > 300
    assert sorted(kernels - names)[:1] == []


@pytest.mark.usefixtures("driver")
def test_doctor_launches_kernels_that_exist_and_notices_that_they_do_nothing(wine, folder):
    report = wine.output("outboard", "doctor", cwd=folder)
    assert re.search("GPU +Stand-in\nKernels +DO NOT WORK", report)
    assert "y of filtered_lrelu in float32 differs from the CPU's" in report
    assert "cudnn64_9.dll was not found" in report
    assert " fails " not in report
    modules = {path.stem: kernels_in(path) for path in folder.glob("*.fatbin")}
    launches = {tuple(line.split()) for line in (folder / "launches.txt").read_text().splitlines()}
    assert len(launches) > 100
    assert [name for module, name in launches if name not in modules[module]] == []


@pytest.mark.usefixtures("driver")
def test_the_first_call_on_a_broken_gpu_stops_the_program(wine, folder):
    code = """
import numpy as np, outboard
from support.stand_in_gpu import GpuArray
outboard.bias_act(GpuArray(np.ones(4, np.float32)))
print("done")
"""
    options = {"cwd": folder, "PYTHONPATH": on_windows(ROOT / "tests")}
    done = wine.attempt("python", "-c", code, **options)
    assert (done.returncode, done.stdout) == (1, "")
    assert "Outboard's kernels do not work on cuda:0 (Stand-in): y of bias_act" in done.stderr
    assert wine.output("python", "-c", code, **options, OUTBOARD_SELF_CHECK="0") == "done\n"


@pytest.fixture
def own_kernels(wine, dll, folder):
    """NVIDIA's real compiler is in the environment, as after `pip install outboard[ops]`."""
    (link := wine.packages / "nvidia").symlink_to(BUILD / "nvidia/windows/nvidia")
    shutil.copytree(ROOT / "examples/ops", folder / "opś")
    yield folder / "opś"
    link.unlink()


def test_check_compiles_own_kernels_and_finds_mistakes(wine, folder, own_kernels):
    manifest = own_kernels / "time_two.toml"
    manifest.write_text(manifest.read_text().replace('"int32"', '"float16"'), newline="\r\n")
    source = own_kernels / "time_two.cu"
    source.write_text(source.read_text().replace("2 * a.x[i]", "a.x[i] + a.x[i]"), newline="\r\n")
    assert "time_two" in wine.output("outboard", "check", "opś", cwd=folder)
    source.write_text(source.read_text().replace("a.count", "a.cuont"))
    done = wine.attempt("outboard", "check", "opś", cwd=folder)
    assert done.returncode == 1
    assert "cuont" in done.stderr


@pytest.mark.usefixtures("driver", "own_kernels")
def test_run_launches_an_own_kernel(wine, folder):
    code = """
import numpy as np, outboard
from support.stand_in_gpu import GpuArray
outboard.ops.time_two(GpuArray(np.ones(4, np.float32)))
"""
    run = "outboard", "run", "--ops-dir", "opś", "--", "python", "-c", code
    wine.output(*run, cwd=folder, PYTHONPATH=on_windows(ROOT / "tests"))
    assert re.fullmatch(r"0 \w*time_two\w*\n", (folder / "launches.txt").read_text())
