"""Users' kernels, run."""

import concurrent.futures
import contextlib
import re
import sys
import time

import numpy as np
import pytest
import torch

import outboard
from outboard._commands.local_server import local_server
from support import GPU_LAUNCHER, golden, shipping, user_ops

CASES = golden.load_cases(("time_two", "zero_out"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ops")
    examples = {file.name: file.read_text() for file in (shipping.ROOT / "examples/ops").iterdir()}
    others = user_ops.SCALED | user_ops.SUMS | user_ops.wide(16) | user_ops.MISSPELT
    user_ops.write(folder, examples | others)
    flags = "--device=cuda", f"--ops-dir={folder}"
    with local_server(*flags, also_listen=["127.0.0.1:0"], launcher=GPU_LAUNCHER) as server:
        yield server
    assert server.process.returncode == 0


@pytest.fixture(params=["gpu", "host", "tcp"])
def place(server, request):
    with contextlib.closing(outboard.connect(server.addresses[request.param == "tcp"])):
        yield "cuda" if request.param == "gpu" else "cpu"


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_golden(place, name):
    def call(params, tensors):
        return getattr(outboard.ops, params["api"].rpartition(".")[2])(tensors["x"])

    golden.check(name, *CASES[name], golden.evaluate(call, *CASES[name], torch.float32, place))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_gradient_operator(place, dtype):
    x = torch.randn(7, 50, 3, device=place).to(dtype).transpose(0, 1).requires_grad_()
    w = torch.randn(3, device=place, requires_grad=True)
    y, expected = outboard.ops.scaled(x, w, scale=2, negate=True), (-2 * x * w).to(dtype)
    torch.testing.assert_close(y, expected)
    for leaves in (x, w), (w,):
        got, truth = (
            torch.autograd.grad(r, leaves, y.detach(), retain_graph=True) for r in (y, expected)
        )
        torch.testing.assert_close(got, truth)


@pytest.mark.gpu
def test_shapes_programs_and_a_broken_neighbour(place):
    chain = outboard.program(lambda x: outboard.ops.sums(outboard.ops.time_two(x), width=4))
    assert chain(torch.arange(10.0, device=place)).tolist() == [12, 44, 34]
    assert outboard.ops.sums(outboard.resident(np.ones(3, "f"))).numpy().tolist() == [2, 1]
    with pytest.raises(outboard.Error, match=r"bad\.cu\(3\): error"):
        outboard.ops.bad  # noqa: B018


@pytest.mark.gpu
@pytest.mark.timeout(120)
def test_sixteen_inputs_and_sixteen_outputs(place):
    xs = [torch.randint(-99, 99, (1000,), device=place).float() for _ in range(16)]
    for _ in range(2):  # The second call is a prepared one.
        ys = outboard.ops.wide(*xs)
        assert len(ys) == 16
        for k, y in enumerate(ys):
            assert torch.equal(y, (k + 1) * xs[k] + xs[15 - k])


@pytest.fixture
def tutorial(tmp_path):
    """Writes the manual's files into an empty folder, and gives its commands."""
    manual = (shipping.ROOT / "docs/your-own-kernel.md").read_text().split("\n## ")[0]
    files = dict(re.findall(r"`([\w/.]+)`:\n\n```\w+\n(.*?)```", manual, re.DOTALL))
    (tmp_path / "ops").mkdir()
    user_ops.write(tmp_path, files)
    commands = re.findall(r"^outboard ([^#\n]*)", manual, re.MULTILINE)
    assert sum(text.count("\n") for text in files.values()) + len(commands) < 30
    return [[sys.executable if w == "python" else w for w in line.split()] for line in commands]


def test_tutorial_is_the_example_and_compiles(tutorial, tmp_path):
    for name in "time_two.cu", "time_two.toml":
        example = shipping.ROOT / "examples/ops" / name
        assert (tmp_path / "ops" / name).read_text() == example.read_text()
    said = shipping.output_of(sys.executable, "-m", "outboard", *tutorial[0], cwd=tmp_path)
    assert said == "time_two: compiles for float32, int32\n"


def test_second_tutorial_quotes_its_example_and_that_compiles():
    manual = (shipping.ROOT / "docs/porting-a-kernel.md").read_text()
    files = dict(re.findall(r"`([\w.]+)`:\n\n```\w+\n(.*?)```", manual, re.DOTALL))
    folder = shipping.ROOT / "examples/chamfer"
    assert files == {file.name: file.read_text() for file in folder.iterdir()}
    said = shipping.output_of(sys.executable, "-m", "outboard", "check", folder)
    assert said == "".join(f"chamfer{n}: compiles for float32, float64\n" for n in ("", "_grad"))


@pytest.mark.gpu
def test_tutorial_runs(tutorial, tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    command = tutorial[1][0], "--no-mps", *tutorial[1][1:]
    said = shipping.output_of(sys.executable, "-m", "outboard", *command, cwd=tmp_path)
    assert said.splitlines() == ["[2.0, 2.0, 2.0]"] * 2


@pytest.mark.gpu
@pytest.mark.timeout(120)
def test_lane_goes_on_while_another_client_reloads(folder):
    with (
        local_server("--device=cuda", f"--ops-dir={folder}") as server,
        contextlib.closing(outboard.connect(server.address)),
        contextlib.closing(outboard.Connection(server.address)) as other,
        concurrent.futures.ThreadPoolExecutor(1) as pool,
    ):
        x = torch.arange(1e6, device="cuda")
        for factor in range(5):
            user_ops.write(folder, user_ops.affine(f"{factor} * a.x[i]"))
            reloading = pool.submit(other._engine().read_folder, folder)
            while not reloading.done():
                results = [outboard.ops.time_two(x) for _ in range(20)]
                assert all(torch.equal(y, 2 * x) for y in results)
            assert "affine" in reloading.result().working


@pytest.mark.gpu
def test_first_call_comes_within_3_seconds(folder):
    start = time.monotonic()
    with (
        local_server("--device=cuda", f"--ops-dir={folder}") as server,
        contextlib.closing(outboard.connect(server.address)),
    ):
        assert outboard.ops.time_two(np.int32([21])) == 42
        seconds = time.monotonic() - start
    print(f"The first call came after {seconds:.2f} s.")
    assert seconds < 3
