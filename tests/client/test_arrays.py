"""Host arrays of every kind and layout, over every path."""

import concurrent.futures
import gc

import hypothesis
import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import outboard
from support import eventually, growth


def ramp(shape, dtype=np.float32, empty=np.empty):
    array = empty(shape, dtype)
    array[...] = (np.arange(array.size) % 251 - 100).reshape(shape)
    return array


@pytest.fixture(params=["unix", "tcp", "embedded"])
def any_socket(request, server):
    unix, tcp = server.addresses
    outboard.connect({"unix": unix, "tcp": tcp}.get(request.param, request.param))


@pytest.mark.usefixtures("any_socket")
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, ">f4"])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (300, 300), (1500, 1500)])
def test_every_size_and_type(shape, dtype):
    x = ramp(shape, dtype)
    y = outboard.bias_act(x, act="relu", gain=2)
    assert (type(y), y.dtype.name, y.shape) == (np.ndarray, x.dtype.name, shape)
    assert np.array_equal(y.astype(float), np.maximum(2 * x.astype(float), 0))


@pytest.mark.usefixtures("any_socket")
@pytest.mark.parametrize("empty", [np.empty, outboard.shared_empty])
@hypothesis.settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=hypothesis.HealthCheck
)
@hypothesis.given(data=st.data())
def test_any_views_as_input_and_output(empty, data):
    shape = (5, 6, 7)
    index = data.draw(st.tuples(*map(st.slices, shape)))
    x = ramp(shape, empty=empty)[index]
    order = data.draw(st.permutations(range(3)))
    x = x.transpose(order)
    if data.draw(st.booleans()):
        x = np.broadcast_to(x, (2, *x.shape))
    steps = data.draw(arrays.arrays(int, x.ndim, elements=st.sampled_from([1, 2, -1])))
    around = ramp(np.abs(steps) * x.shape, empty=empty)
    expected, view = around.copy(), tuple(slice(None, None, step) for step in steps)
    bias = ramp(x.shape[1])
    expected[view] = x + bias.reshape(-1, *[1] * (x.ndim - 2))

    assert np.array_equal(outboard.bias_act(x, bias), expected[view])
    out = around[view]
    assert outboard.bias_act(x, bias, out=out) is out
    assert np.array_equal(around, expected)


@pytest.mark.usefixtures("any_socket")
def test_large_output_with_gaps():
    x, around = ramp((1200, 1200)), np.zeros((1200, 2400), np.float32)
    outboard.bias_act(x.T, out=around[:, ::2])
    assert np.array_equal(around[:, ::2], x.T)
    assert not around[:, 1::2].any()


@pytest.mark.parametrize("empty", [np.empty, outboard.shared_empty])
def test_out_may_be_the_input(engine, empty):
    x, f = ramp((2, 3, 40, 40), empty=empty), outboard.setup_filter([1, 2, 1])
    expected = outboard.filter2d(x, f)
    outboard.filter2d(x, f, out=x)
    assert np.array_equal(x, expected)


@pytest.mark.parametrize("channels_last", [False, True])
def test_shared_memory_is_used_in_place(server, device, channels_last):
    x = ramp((2, 16, 16, 16), empty=outboard.shared_empty)
    x = x.transpose(0, 3, 1, 2) if channels_last else x
    bias, f, grid = (ramp(s, empty=outboard.shared_empty) for s in [16, (4, 4), (2, 9, 9, 2)])
    copied = growth(server, "outboard_copied_bytes_total")
    transferred = growth(server, "outboard_copied_bytes_total", reason="host_gpu")
    shared = growth(server, "outboard_shared_bytes_total", memory="host")
    y = outboard.grid_sample(outboard.upsample2d(outboard.bias_act(x, bias), f), grid)
    assert (y.strides[1] == y.itemsize) == channels_last
    assert shared() == 11 * x.nbytes + bias.nbytes + f.nbytes + grid.nbytes + y.nbytes
    assert copied() == transferred() == (shared() if device == "cuda" else 0)


def test_region_ends_with_the_last_view_of_its_array(server):
    assert eventually(lambda: server.metric("outboard_regions") == 0)
    view = ramp(8, empty=outboard.shared_empty)[2:]
    gc.collect()
    assert outboard.bias_act(view, gain=-1, out=view)[0] == 98
    assert server.metric("outboard_regions") == 1
    del view
    assert eventually(lambda: server.metric("outboard_regions") == 0)


def test_lists_stand_for_arrays(server):
    assert outboard.bias_act(np.float32([[1, 2]]), [10, 20]).tolist() == [[11, 22]]
    assert outboard.upfirdn2d([[[[1, 2]]]], [[1, 1]], padding=[1, 0]).tolist() == [[[[1, 3, 2]]]]


def test_numpy_numbers_serve_as_attributes(server):
    x = np.ones((1, 1, 2, 2), np.float32)
    y = outboard.upfirdn2d(x, None, np.int64(2), padding=np.array([0, 1]), gain=np.float32(3))
    assert (y.shape, y.sum()) == ((1, 1, 6, 4), 12)


def test_torch_tensors_come_back_as_torch_tensors(server):
    y = outboard.bias_act(torch.tensor([1, -2], dtype=torch.bfloat16), gain=2)
    assert (y.dtype, y.tolist()) == (torch.bfloat16, [2, -4])


class Foreign:
    """An array of another library, known only by the standard's protocols."""

    device = "cpu"

    def __init__(self, array):
        self.array = array
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self):
        return self.array.__dlpack__()

    def __array_namespace__(self):
        return type(self)

    @classmethod
    def asarray(cls, array, device):
        return cls(array)


def test_any_dlpack_array_comes_back_as_its_kind(server):
    x = ramp((4, 6))[1:, ::2]
    y = outboard.bias_act(Foreign(x), gain=3)
    assert isinstance(y, Foreign)
    assert np.array_equal(y.array, 3 * x)


def test_threads_get_their_own_results(engine):
    def is_right(gain):
        x = ramp(1000 * gain, empty=outboard.shared_empty if gain % 3 else np.empty)
        return np.array_equal(outboard.bias_act(x, gain=gain), gain * x)

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_right, range(1, 200)))
