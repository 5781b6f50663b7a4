"""GPU arrays: shared by CUDA IPC where that works, and copied with a warning where not."""

import os

import pytest
import torch

import outboard
import outboard.torch as ops
from outboard._commands.local_server import local_server
from support import eventually, growth

pytestmark = pytest.mark.gpu
needs_usual_code = pytest.mark.skipif(
    "OUTBOARD_TEST_COMPUTE_CAPABILITY" in os.environ,
    reason="an older generation's build has no PTX, and its machine code looks compiled from PTX",
)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_training_step_copies_no_byte(gpu_server, memory_format, dtype):
    x = torch.randn(4, 16, 33, 33, device="cuda").to(dtype, memory_format=memory_format)
    bias, grid = torch.randn(16, device="cuda"), torch.randn(4, 40, 40, 2, device="cuda")
    leaves = [leaf.requires_grad_() for leaf in (x, bias, grid)]
    blur = ops.setup_filter([1, 3, 3, 1], "cuda")
    copied = growth(gpu_server, "outboard_copied_bytes_total")
    shared = growth(gpu_server, "outboard_shared_bytes_total", memory="gpu")
    y = ops.grid_sample(ops.upsample2d(ops.bias_act(x, bias, act="lrelu"), blur), grid)
    torch.autograd.grad(y, leaves, torch.randn_like(y))
    assert y.is_contiguous(memory_format=memory_format)
    torch.cuda.synchronize()
    assert copied() == 0
    assert shared() > 20 * x.nbytes


def test_freed_memory_is_released_and_its_address_is_not_trusted(gpu_server):
    for value in range(8):
        x = torch.full((16 << 20,), float(value), device="cuda")
        assert ops.bias_act(x).unique().tolist() == [value]
        del x
        torch.cuda.empty_cache()
    assert eventually(lambda: gpu_server.metric("outboard_regions") <= 2)


def test_host_and_gpu_tensors_mix(gpu_server):
    bias = torch.tensor([1.0, 2.0], requires_grad=True)
    y = ops.bias_act(torch.ones(3, 2, device="cuda"), bias)
    y.sum().backward()
    assert (y.is_cuda, y[0].tolist(), bias.grad.tolist()) == (True, [2, 3], [3, 3])


def test_cupy(gpu_server):
    cupy = pytest.importorskip("cupy")
    x = cupy.random.default_rng(0).random((2, 3, 20, 20), dtype=cupy.float32)
    copied = growth(gpu_server, "outboard_copied_bytes_total")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.cuda.Device().synchronize()
        y = outboard.upsample2d(x + 1, outboard.setup_filter(cupy.ones(2)))
        stream.synchronize()
    assert isinstance(y, cupy.ndarray)
    assert cupy.array_equal(y, (x + 1).repeat(2, 2).repeat(2, 3))
    assert copied() == 0
    out = cupy.empty_like(x)
    with pytest.warns(outboard.CopyWarning, match="negative"):
        outboard.bias_act(x[..., ::-1], out=out)
    assert cupy.array_equal(out, x[..., ::-1])


@pytest.mark.parametrize("size", [3, 2000])
@pytest.mark.parametrize(("server_device", "address"), [("cpu", 0), ("cuda", 1)])
def test_server_that_cannot_share_the_gpu(server_on, server_device, address, size):
    outboard.connect(server_on(server_device).addresses[address])
    x, around = torch.randn(size, size, device="cuda"), torch.zeros(size, 2 * size, device="cuda")
    with pytest.warns(outboard.CopyWarning) as caught:
        y = ops.bias_act(ops.bias_act(x.T, gain=2), out=around[:, ::2])
    assert len(caught) == 1
    assert torch.equal(y, 2 * x.T)
    assert not around[:, 1::2].any()


@needs_usual_code
def test_gpu_newer_than_the_toolkit_runs_from_ptx():
    """With this variable, the driver ignores machine code, as it must on a future card."""
    with local_server("--device=cuda:0", launcher=["env", "CUDA_FORCE_PTX_JIT=1"]) as server:
        connection = outboard.connect(server.address)
        assert outboard.bias_act([1, 2], gain=2).tolist() == [2, 4]
        connection.close()
        assert "no machine code" in server.log.read_text()


@needs_usual_code
def test_gpu_of_this_build_needs_no_compiling(gpu_server):
    assert "no machine code" not in gpu_server.log.read_text()
