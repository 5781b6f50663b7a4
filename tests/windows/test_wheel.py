"""The Windows wheel on the CPU."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

from support.shipping import ROOT, output_of
from support.wine import on_windows

pytestmark = [pytest.mark.usefixtures("dll"), pytest.mark.timeout(1800)]

# Those that start no server, send no signal and read no file of Linux's.
SUITES = {
    "golden": ["client/test_golden.py", "compat/test_golden.py"],
    "client": [
        "client/test_autograd.py",
        "client/test_convolutions.py",
        "client/test_functions.py",
        "client/test_modulated_conv.py",
    ],
    "drop-ins": [
        "compat/test_digests.py",
        "compat/test_doctor.py",
        "compat/test_extensions.py",
        "compat/test_families.py",
        "compat/test_layers.py",
        "compat/test_scripts.py",
    ],
    "tensorflow": ["frameworks/test_tensorflow.py", "compat/test_tflib.py"],
}


def test_the_library_needs_only_windows_and_exports_only_its_own(dll):
    headers = output_of("x86_64-w64-mingw32-objdump", "--private-headers", dll)
    assert set(re.findall(r"DLL Name: (\S+)", headers)) == {"KERNEL32.dll", "msvcrt.dll"}
    exports = re.findall(r"^\t\[ *\d+\] (\w+)$", headers, re.MULTILINE)
    assert "outboard_tensorflow_define" in exports
    assert all(name.startswith("outboard_") for name in exports)


def test_the_wheel_has_the_notices_of_what_is_linked_in(wine):
    (index,) = wine.packages.glob("outboard-*.dist-info/licenses/INDEX.txt")
    for name in "highway.h", "cuda_fp16.h", "libstdc++.a", "libwinpthread.a":
        assert f"{name}: " in index.read_text()


def test_demo(wine, folder):
    report = wine.output("outboard", "demo", "--output", "schön 日.png", cwd=folder, timeout=900)
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", report)]
    assert losses[-1] < losses[0] / 1000
    assert (folder / "schön 日.png").read_bytes().startswith(b"\x89PNG")


def test_doctor_without_a_gpu(wine):
    report = wine.output("outboard", "doctor")
    assert re.search("Calls go to +the embedded kernels", report)
    assert "no NVIDIA driver is installed" in report


def test_threads_come_and_go_and_ctrl_c_ends_a_long_call(wine):
    code = """
import _thread, threading, numpy as np, outboard
def work():
    try:
        outboard.bias_act([1.0], act="none such")
    except outboard.Error:
        results.append(outboard.bias_act(np.ones(10**6), gain=2).sum())
results = []
for _ in range(10):
    threads = [threading.Thread(target=work) for _ in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
print(results == [2e6] * 40)
x, f = np.ones((1, 1, 4000, 4000)), np.random.rand(1000, 1000)  # It would take hours.
try:
    threading.Timer(3, _thread.interrupt_main).start()
    outboard.upfirdn2d(x, f)
except KeyboardInterrupt:
    print("interrupted")
"""
    assert wine.output("python", "-c", code) == "True\ninterrupted\n"


def test_tensorflow_gets_real_operations(wine):
    code = """
import tensorflow as tf, outboard.tensorflow as ops
double = tf.function(lambda x: ops.bias_act(x, gain=2)).get_concrete_function(tf.TensorSpec([2]))
types = [operation.type for operation in double.graph.get_operations()]
print(double(tf.ones(2)).numpy(), "OutboardCall" in types)
"""
    assert wine.output("python", "-c", code) == "[2. 2.] True\n"


def test_stylegan3_unedited(wine, folder):
    checkouts = Path(os.environ.get("OUTBOARD_UPSTREAM", os.devnull))
    if not (found := list(checkouts.glob("NVlabs*stylegan3"))):
        pytest.skip("OUTBOARD_UPSTREAM has no checkout of StyleGAN3")
    code = """
import sys, numpy, torch
from training.networks_stylegan3 import Generator
torch.manual_seed(0)
generator = Generator(64, 0, 64, 64, 3, channel_base=1024, channel_max=32)
numpy.save(sys.argv[1], generator(torch.randn(2, 64), None).detach().numpy())
if sys.argv[1] == "ours":  # As on a GPU. The original would look for cl.exe.
    from torch_utils import custom_ops
    for name in "bias_act", "upfirdn2d", "filtered_lrelu":
        files = [name + suffix for suffix in (".cpp", ".cu")]
        assert custom_ops.get_plugin(f"{name}_plugin", files, source_dir=sys.argv[2])
"""
    options = {"cwd": folder, "PYTHONPATH": on_windows(found[0]), "PYTHONDONTWRITEBYTECODE": "1"}
    wine.output("python", "-c", code, "theirs", **options)
    sources = on_windows(found[0] / "torch_utils/ops")
    done = wine.attempt("outboard", "run", "--", "python", "-c", code, "ours", sources, **options)
    assert done.returncode == 0, done.stderr
    assert "filtered_lrelu" in done.stderr
    ours, theirs = (np.load(folder / f"{name}.npy") for name in ("ours", "theirs"))
    assert 0 < np.abs(ours - theirs).max() < 1e-4 * np.abs(theirs).max()


@pytest.mark.parametrize("suite", SUITES)
def test_suite_inside_windows(wine, suite):
    golden = os.environ.get("OUTBOARD_GOLDEN")
    if suite == "golden" and not golden:
        pytest.skip("OUTBOARD_GOLDEN names no folder of cases")
    files = [Path("tests", name) for name in SUITES[suite]]
    pytest_there = "python", "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not gpu"
    variables = {"OUTBOARD_GOLDEN": on_windows(golden)} if golden else {}
    report = wine.output(*pytest_there, *files, cwd=ROOT, timeout=1700, **variables)
    print(summary := report.splitlines()[-1])
    assert " passed" in summary
