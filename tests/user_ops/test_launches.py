"""What a manifest can ask for, on the embedded engine."""

import contextlib
import ctypes
import itertools

import numpy as np
import pytest
import torch

import outboard
import outboard.torch
from support import stand_in_gpu, user_ops
from support.integers import INTEGERS_AND_BOOL, any_bits
from support.kernels_on_host import ONLY_ON_HOST, PLACES, RUNS_KERNELS

pytestmark = [*RUNS_KERNELS, pytest.mark.timeout(120)]


@pytest.fixture
def load(tmp_path):
    """Gives the operator of that manifest and source."""

    def load(manifest, source, name="mine"):
        user_ops.write(tmp_path, {f"{name}.toml": manifest, f"{name}.cu": source})
        outboard.load_ops(tmp_path)
        return getattr(outboard.ops, name)

    with contextlib.closing(outboard.connect("embedded")):
        yield load


def test_each_type_has_its_size_and_sign(load):
    inputs = [f"x{dtype}: {dtype}" for dtype in INTEGERS_AND_BOOL]
    body = "".join(f"a.y{dtype}[i] = a.x{dtype}[i] / 3;" for dtype in INTEGERS_AND_BOOL)
    body += "a.ybool[i] = !a.xbool[i];"
    thirds = load(
        f"inputs = {inputs}\noutputs = {['y' + text[1:] for text in inputs]}",
        f"__global__ void mine(Args a) {{ {user_ops.INDEX} if (i < a.count) {{ {body} }} }}",
    )
    arrays = [any_bits(dtype)[:3].T for dtype in INTEGERS_AND_BOOL]
    for x, y in zip(arrays, thirds(*arrays), strict=True):
        truth = ~x if x.dtype == bool else (x - np.fmod(x, 3)) // 3  # C rounds towards zero.
        np.testing.assert_array_equal(y, truth, strict=True)


@pytest.mark.parametrize("place", PLACES)
def test_lists_reach_the_kernel_and_the_shapes(load, place):
    echo = load(
        """
        inputs = ["x[n]"]
        outputs = ["y: float64[8]", "z[min(n, size[0]), max(1, size[1] - 1, n / 4)]"]
        attributes = { flag = false, range = [0, 0.5, 1], size = [2, 3], tail = 7 }
        threads = 1
        """,
        """__global__ void mine(Args a) {
          if (threadIdx.x > 0) return;
          const double all[] = {double(a.flag), a.range[0], a.range[1], a.range[2],
                                double(a.size[0]), double(a.size[1]), double(a.tail), double(a.n)};
          for (int i = 0; i < 8; ++i) a.y[i] = all[i];
        }""",
    )
    x = torch.ones(9, device=place)
    for given, values, shape in [
        ({}, [0, 0, 0.5, 1, 2, 3, 7, 9], (2, 2)),
        ({"range": [0.1, 2, -3], "size": (20, 5)}, [0, 0.1, 2, -3, 20, 5, 7, 9], (9, 4)),
        ({"range": np.arange(3), "size": 1, "flag": True}, [1, 0, 1, 2, 1, 1, 7, 9], (1, 2)),
        ({"range": 0.25}, [0, 0.25, 0.25, 0.25, 2, 3, 7, 9], (2, 2)),
    ]:
        y, z = echo(x, **given)
        assert (y.tolist(), z.shape) == (values, shape)
    with pytest.raises(outboard.InvalidArgumentError, match=r"^range: has 2 items; give 3"):
        echo(x, range=[0.5, 1])
    with pytest.raises(outboard.InvalidArgumentError, match=r"^size: is the floats \[1.5, 2\]"):
        echo(x, size=[1.5, 2])


def test_grids_and_blocks_of_three_dimensions(load):
    shapes = load(
        """
        inputs = ["x[d, h, w]"]
        outputs = ["seen: int64[3, 7]", "visits: int32[d, h, w]"]
        [[launch]]
        kernel = "note<0>"
        threads = ["w", "h", "d"]
        block = [4, 2, "min(d, 2)"]
        [[launch]]
        kernel = "note<1>"
        grid = [2, "h"]
        block = 3
        [[launch]]
        kernel = "note<2>"
        """,
        """template <int kLaunch> __global__ void note(Args a) {
          const long long all[] = {gridDim.x, gridDim.y, gridDim.z, blockDim.x, blockDim.y,
                                   blockDim.z, a.count};
          for (int i = 0; i < 7; ++i) a.seen[kLaunch * 7 + i] = all[i];
          const int x = blockIdx.x * blockDim.x + threadIdx.x;
          const int y = blockIdx.y * blockDim.y + threadIdx.y;
          const int z = blockIdx.z * blockDim.z + threadIdx.z;
          if (kLaunch == 0 && x < a.w && y < a.h && z < a.d)
            atomicAdd(a.visits + (z * a.h + y) * a.w + x, 1);
        }""",
    )
    seen, visits = shapes(np.ones((3, 5, 13), "f"))
    usual = [1, 1, 1, 256, 1, 1, 21]
    assert seen.tolist() == [[4, 3, 2, 4, 2, 2, 195], [2, 5, 1, 3, 1, 1, 30], usual]
    np.testing.assert_array_equal(visits, np.ones((3, 5, 13)))
    assert shapes(np.ones((0, 0, 2), "f"))[0].tolist() == [[0] * 7, [0] * 7, usual]
    with pytest.raises(outboard.Error, match=r"^grid: would be 65536 along y, where CUDA takes 0"):
        shapes(np.ones((1, 65536, 1), "f"))


REVERSE = (
    """
    inputs = ["x[n]"]
    outputs = ["y[n]"]
    types = ["float32", "float64"]
    [[launch]]
    grid = 1
    shared_bytes = "n * sizeof(T)"
    """,
    """__global__ void mine(Args a) {
      extern __shared__ T row[];
      for (int i = threadIdx.x; i < a.n; i += blockDim.x) row[i] = a.x[i];
      __syncthreads();
      for (int i = threadIdx.x; i < a.n; i += blockDim.x) a.y[i] = row[a.n - 1 - i];
    }""",
)


def test_dynamic_shared_memory_beyond_48_kib(load):
    reverse = load(*REVERSE)
    for dtype, size in itertools.product(["float32", "float64"], [300, 8000]):
        x = np.arange(size, dtype=dtype)
        np.testing.assert_array_equal(reverse(x), x[::-1], strict=True)
    with pytest.raises(outboard.Error, match=r"^shared_bytes: would be 800000 for mine, which"):
        reverse(np.ones(100_000))


# y = x · (how often x's value occurs) + the sum of all. It relies on zeroed scratch.
COUNTING = (
    """
    inputs = ["x: int64[n]"]
    outputs = ["y: int64[n]"]
    scratch = ["total: int32[]", "counts: int32[bins]"]
    attributes = { bins = 4 }
    [[launch]]
    kernel = "tally"
    [[launch]]
    """,
    f"""__global__ void tally(Args a) {{
      {user_ops.INDEX}
      if (i < a.n) atomicAdd(a.counts + a.x[i], 1), atomicAdd(a.total, int(a.x[i]));
    }}
    __global__ void mine(Args a) {{
      {user_ops.INDEX}
      if (i < a.n) a.y[i] += a.x[i] * a.counts[a.x[i]] + *a.total;
    }}""",
)
VALUES = np.random.default_rng(0).integers(4, size=700)
COUNTED = VALUES * np.bincount(VALUES)[VALUES] + VALUES.sum()


@pytest.mark.parametrize("place", PLACES)
def test_scratch_passes_from_one_launch_to_the_next(load, place):
    counting = load(*COUNTING)
    for _ in range(3):
        assert counting(torch.tensor(VALUES, device=place)).tolist() == COUNTED.tolist()


@ONLY_ON_HOST
def test_graph_replays_the_clearing_and_all_launches(load):
    counting = load(*COUNTING)
    driver, stream = ctypes.CDLL(stand_in_gpu.DRIVER), ctypes.c_void_p()
    driver.cuStreamCreate(ctypes.byref(stream), 1)
    driver.capture(stream)
    y = counting(stand_in_gpu.GpuArray(VALUES, stream.value))
    driver.capture(None)
    assert not y.values.any()
    for _ in range(2):
        driver.replay()
        np.testing.assert_array_equal(y.values, COUNTED)


@ONLY_ON_HOST
def test_block_that_the_kernel_cannot_have_is_refused(load):
    manifest, source = REVERSE
    greedy = load(manifest, f'{source}\nextern "C" const int most_threads = 128;')
    with pytest.raises(outboard.InvalidArgumentError, match=r"^block: is 256; give 1 to 128"):
        greedy(np.ones(3))


def test_name_of_a_built_in_operator_hides_nothing(load):
    manifest, source = REVERSE
    gradient = 'gradient = "bias_act"\n'
    mine = load(gradient + manifest, source.replace("mine", "bias_act"), "bias_act")
    x = torch.tensor([[1.0, 2, 3]], requires_grad=True)
    assert (mine(x[0]).tolist(), outboard.torch.bias_act(x).tolist()) == ([3, 2, 1], [[1, 2, 3]])
    assert torch.autograd.grad(mine(x[0])[0], x)[0].tolist() == [[0, 0, 1]]


def test_trace_of_the_first_release_means_the_users_operator(load):
    manifest, source = REVERSE
    load(manifest, source.replace("mine", "correlation"), "correlation")
    x = torch.tensor([1.0, 2, 3])
    (y,) = torch.ops.outboard.call([x], '["correlation", [], ["x"], ["y"]]')
    assert y.tolist() == [3, 2, 1]
    built_in = torch.jit.trace(lambda a: outboard.torch.correlation(a, a), x.view(1, 3, 1, 1))
    assert built_in(x.view(1, 3, 1, 1)).item() == 14


@pytest.mark.gpu
def test_cub_and_cooperative_groups(load):
    libraries = load(*user_ops.LIBRARIES.values(), "libraries")
    x, ids = torch.randint(-9, 9, (2, 128), device="cuda")
    y, ends = libraries(x.float(), ids)
    warps = x.view(4, 32)
    sums, most = (each.repeat_interleave(32) for each in (warps.sum(1), warps.amax(1)))
    truth = torch.stack([ids.cumsum(0) - ids, sums, most, warps.cumsum(1).ravel()])
    assert (y.tolist(), ends.tolist()) == (truth.tolist(), [-(2**63), 2**63 - 1])


@pytest.mark.gpu
def test_cuda_graph_captures_the_first_call(load):
    counting, x = load(*COUNTING), torch.tensor(VALUES, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = counting(x)
    for _ in range(2):
        graph.replay()
        assert y.tolist() == COUNTED.tolist()
