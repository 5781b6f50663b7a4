"""What can fail or take long happens before a GPU lane accepts a call, and not at its launch."""

import contextlib
import os
import sys
from pathlib import Path

import pytest
import torch

import outboard
from outboard._commands.local_server import local_server
from outboard._core.built_files import point_to_nvidia_wheels
from support import BINARIES, eventually, running, user_ops

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(240)]

TESTS = Path(__file__).parents[1]
FAULTY_CUDNN = BINARIES / "libfaulty_cudnn.so"


class Client:
    def __init__(self, process):
        self.process = process

    def tell(self, expression):
        print(expression, file=self.process.stdin, flush=True)

    def answer(self):
        said = ""
        while not (line := self.process.stdout.readline()).startswith("answer: "):
            assert line, f"the client ended with status {self.process.wait()}:\n{said}"
            said += line
        print(said)  # Shown if the test fails.
        return line.removeprefix("answer: ").strip()

    def ask(self, expression):
        self.tell(expression)
        return self.answer()


@contextlib.contextmanager
def client_of(server):
    command = sys.executable, "-m", "support.convolving_client", server.address, "cuda"
    with running(*command, cwd=TESTS) as process:
        try:
            yield Client(process)
        finally:
            # It ends by itself, since a kill under MPS can harm other processes.
            process.stdin.close()
            eventually(lambda: process.poll() is not None, 30)


@pytest.fixture
def faulty_server(tmp_path):
    """Obeys the switches in `tmp_path`, which faulty_cudnn.cu lists."""
    assert FAULTY_CUDNN.exists()
    point_to_nvidia_wheels()
    name = "cudnn/lib/libcudnn.so.9"
    wheels = [Path(each, name) for each in os.environ.get("OUTBOARD_NVIDIA_PATH", "").split(":")]
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).symlink_to(FAULTY_CUDNN)
    with contextlib.ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("REAL_CUDNN", str(next(filter(Path.exists, wheels), "libcudnn.so.9")))
            patch.setenv("FAULT_SWITCHES", f"{tmp_path}/")
            patch.setenv("OUTBOARD_NVIDIA_PATH", str(tmp_path))
            server = stack.enter_context(local_server("--device=cuda"))
        yield server


def test_full_gpu_refuses_a_new_convolution_and_runs_the_prepared(faulty_server, tmp_path):
    with client_of(faulty_server) as client:
        # A misaligned call needs scratch memory, whichever engine cuDNN picks.
        assert client.ask("convolve(32, shift=1)") == "right"
        (tmp_path / "fill").touch()
        assert eventually((tmp_path / "full").exists, 30)
        assert client.ask("convolve(32, shift=1)") == "right"
        assert client.ask("convolve(64, side=64, shift=1)") == "ResourceExhaustedError"
        assert client.ask("double()") == "[2.0, 2.0]"
        assert client.ask("convolve(32, shift=1)") == "right"
        (tmp_path / "fill").unlink()
        assert eventually(lambda: not (tmp_path / "full").exists(), 30)
        assert client.ask("convolve(64, side=64, shift=1)") == "right"
        assert eventually(lambda: faulty_server.metric("outboard_gpu_memory_bytes") > 0, 10)
    assert eventually(lambda: faulty_server.metric("outboard_gpu_memory_bytes") == 0, 10)


def test_engines_that_cannot_load_are_an_exception_at_the_call(faulty_server, tmp_path):
    raced = "convolve(16, side=256)"  # It has too few channels for any engine but cuDNN's.
    with client_of(faulty_server) as client:
        (tmp_path / "refuse").touch()
        for call in "convolve(8)", raced:
            assert client.ask(call) == "ResourceExhaustedError"
            assert client.ask("double()") == "[2.0, 2.0]"
        (tmp_path / "refuse").unlink()
        assert client.ask(f"convolve(8), {raced}") == "('right', 'right')"


def test_others_go_on_while_a_first_convolution_is_stuck(faulty_server, tmp_path):
    calls = "double(), convolve(8), convolve(8, shift=1)"
    with client_of(faulty_server) as first, client_of(faulty_server) as other:
        assert other.ask(calls) == "([2.0, 2.0], 'right', 'right')"
        (tmp_path / "hold").touch()
        first.tell("convolve(64, side=64)")
        try:
            assert eventually((tmp_path / "held").exists, 60)
            assert other.ask(calls) == "([2.0, 2.0], 'right', 'right')"
            assert (tmp_path / "held").exists(), "the other client waited for the hold's end"
        finally:
            (tmp_path / "held").unlink(missing_ok=True)
        assert first.answer() == "right"


def test_first_convolutions_delay_no_other_call_for_long():
    with (
        local_server("--device=cuda") as server,
        client_of(server) as heavy,
        client_of(server) as light,
    ):
        assert heavy.ask("double()") == light.ask("double()") == "[2.0, 2.0]"
        light.tell("seconds_of_longest_call()")
        convolving = float(heavy.ask("seconds_of_first_convolutions()"))
        longest = float(light.ask("None"))
        print(f"first convolutions: {convolving:.3f} s; longest other call: {longest:.3f} s")
        assert longest < convolving / 2


@pytest.mark.parametrize("name", ["upsample_conv_2d", "conv_downsample_2d"])
def test_misaligned_tensors_need_no_new_plan(server_on, name):
    with client_of(server_on("cuda")) as client:
        for dtype in torch.float32, torch.float16, torch.bfloat16:
            # Small tensors are copied, and large ones have an engine of their own.
            for channels, side in (16, 16), (64, 256):
                for shift in 0, 1, 2:
                    call = f"convolve({channels}, {side}, {shift}, {dtype}, {name!r})"
                    assert client.ask(call) == "right", call


def test_slow_engine_for_misaligned_tensors_runs_only_for_them(faulty_server, tmp_path):
    with client_of(faulty_server) as client:
        for shift in 0, 1:
            assert client.ask(f"convolve(64, 256, {shift}, torch.float16)") == "right"
            assert (tmp_path / "misaligned").exists() == bool(shift)


def test_streams_take_turns_with_the_scratch(server_on):
    with client_of(server_on("cuda")) as client:
        assert client.ask("convolve_on_streams(4, rounds=20)") == "right"


def with_local_array(name, floats):
    return {
        f"{name}.toml": 'inputs = ["x[n]"]\noutputs = ["y[n]"]',
        f"{name}.cu": f"""
            __global__ void {name}(Args a) {{
              {user_ops.INDEX}
              if (i >= a.count) return;
              volatile float local[{floats}];
              local[int(a.x[i]) % {floats}] = a.x[i];
              a.y[i] = 2 * local[int(a.x[i]) % {floats}];
            }}
        """,
    }


def test_users_kernel_without_room_for_its_stacks_is_refused_at_the_start(tmp_path, monkeypatch):
    gpu, floats = torch.cuda.get_device_properties(0), 125 << 10
    threads = gpu.multi_processor_count * gpu.max_threads_per_multi_processor
    if 4 * floats * threads < gpu.total_memory:
        pytest.skip("this GPU has room for the largest stacks")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    user_ops.write(tmp_path, with_local_array("greedy", floats) | with_local_array("modest", 384))
    with (
        local_server("--device=cuda", f"--ops-dir={tmp_path}") as server,
        contextlib.closing(outboard.connect(server.address)),
    ):
        assert "greedy.cu: CUDA failed" in server.log.read_text()
        assert outboard.ops.modest(torch.arange(3.0, device="cuda")).tolist() == [0, 2, 4]
