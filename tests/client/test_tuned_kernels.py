"""Random large calls against float64, and filtered_lrelu's promises about 16 bits and memory."""

import functools
import os
import random
import warnings

import pytest
import torch

import outboard
import outboard.torch as ops
from bench import compositions
from support import eventually, growth
from support.filters import low_pass

LIMITS = {torch.float16: 1e-3, torch.bfloat16: 8e-3, torch.float32: 2e-6}
LAYERS = [(2, [12], [9, 8]), (4, [12], [-6, -9]), (2, [12, 12], [11, 10]), (4, [12, 12], [-2, -5])]


def error(got, truth):
    return ((got.double() - truth).norm() / truth.norm()).item()


def random_images(dice, device, dtype):
    side = dice.randint(30, 600 if device == "cuda" else 120)
    shape = dice.randint(1, 3), max(2000 // side, 1), dice.randint(30, side), side
    layout = dice.choice([torch.contiguous_format, torch.channels_last])
    return torch.randn(shape, device=device).to(dtype, memory_format=layout)


def results(function, dtype, inputs, scale=1):
    """The value and the gradients, for a cotangent that is the same in every type."""
    leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in inputs]
    y = function(*leaves)
    dy = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)) * scale
    return y, *torch.autograd.grad(y, leaves, dy.to(inputs[0].dtype).to(y))


def layer(up, fd, padding, device, clamp=256):
    """Ours, and the unfused composition."""
    arguments = {"fu": low_pass([6 * up], device), "fd": low_pass(fd, device), "up": up, "down": 2}
    arguments |= {
        "padding": padding * 2,
        "gain": 2**0.5,
        "slope": 0.2,
        "clamp": clamp,
        "flip_filter": False,
    }
    return (
        lambda x, b: ops.filtered_lrelu(x, b=b, **arguments),
        lambda x, b: compositions.filtered_lrelu(x, b, **arguments),
    )


@pytest.fixture(autouse=True)
def _exact_compositions():
    with torch.backends.cudnn.flags(enabled=False):
        yield


@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize(("up", "fd", "padding"), LAYERS)
def test_filtered_lrelu(server, device, up, fd, padding, dtype):
    dice = random.Random(f"{up}{fd}{dtype}")
    ours, composed = layer(up, fd, padding, device, clamp=dice.choice([3, 256]))
    gradient_errors = []
    for scale in [1, 1e-5] * 4 if device == "cuda" else [1]:
        x = random_images(dice, device, dtype)
        inputs = x, torch.randn(x.shape[1], device=device).to(dtype)
        truth = results(composed, torch.float64, inputs, scale)
        got = results(ours, dtype, inputs, scale)
        errors = list(map(error, got, truth))
        assert errors[0] < LIMITS[dtype]
        if dtype == torch.float32:  # Even here an element of z may land on the other side of 0.
            assert max(errors) < 1e-3
        elif device == "cuda":
            unfused = error(results(composed, dtype, inputs, scale)[1], truth[1])
            gradient_errors.append((errors[1], unfused, got[2], truth[2]))
    # The few elements that cross a kink make up these errors, so one draw is too noisy to compare.
    for draws in filter(None, [gradient_errors[::2], gradient_errors[1::2]]):
        fused, unfused, db, true_db = zip(*draws, strict=True)
        assert sum(fused) <= sum(unfused)
        assert error(torch.cat(db), torch.cat(true_db)) < 4 * sum(fused) / len(fused)


def forward_error(x, b, fu, fd, up, slope=0.2):
    arguments = {"fu": fu.to(x.device), "fd": fd.to(x.device), "up": up, "down": 2, "slope": slope}
    arguments |= {"padding": [9, 8] * 2, "gain": 2**0.5, "clamp": 256, "flip_filter": False}
    truth = compositions.filtered_lrelu(x.double(), b.double(), **arguments)
    return error(ops.filtered_lrelu(x, b=b, **arguments), truth)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kind", ["taps that round badly", "high-pass", "random"])
def test_filtered_lrelu_keeps_its_limit_with_any_filters(server, device, kind, dtype):
    dice = random.Random(kind)
    generator = torch.Generator().manual_seed(2)
    for _ in range(40 if device == "cuda" else 2):
        up = dice.choice([2, 4])
        if kind == "taps that round badly":  # All of them lose nearly half a step, four times.
            tap = (1 + 0.49 * torch.finfo(dtype).eps) / 4
            fu, fd = torch.full([up * dice.randint(1, 6)], tap), torch.full([4], tap)
        elif kind == "high-pass":  # It rejects the smooth image, and passes the errors of rounding.
            fu, fd = low_pass([6 * up]), torch.tensor([-0.5, 1 + dice.random() / 10, -0.5])
        else:
            fu, fd = (
                torch.randn([dice.randint(factor, 6 * factor)] * axes, generator=generator) / 4
                for factor, axes in [(up, dice.randint(1, 4 // up)), (2, dice.randint(1, 2))]
            )
        layout = dice.choice([torch.contiguous_format, torch.channels_last])
        x = torch.randn(2, 8, 40, 70, generator=generator).to(device, dtype, memory_format=layout)
        b = torch.linspace(-1.5, 1.5, 8).to(device, dtype)
        assert forward_error(x, b, fu, fd, up, dice.choice([0.2, 1])) < LIMITS[dtype], (fu, fd)


@pytest.mark.gpu
@pytest.mark.parametrize(("up", "fd", "padding"), LAYERS)
def test_channels_last_with_more_strips_than_multiprocessors(gpu_server, up, fd, padding):
    x = torch.randn(12, 91, 30, 60, device="cuda").half()
    inputs = x.contiguous(memory_format=torch.channels_last), x[0, :, 0, 0].clone()
    ours, composed = layer(up, fd, padding, "cuda")
    got = results(ours, torch.float16, inputs)
    assert error(got[0], composed(*(t.double() for t in inputs))) < LIMITS[torch.float16]
    planar = results(ours, torch.float16, (x, inputs[1]))
    truths = results(composed, torch.float64, inputs)
    # With less shared memory, only planar data gets tensor cores, and so crosses more kinks.
    is_imposed = "OUTBOARD_TEST_COMPUTE_CAPABILITY" in os.environ
    may_differ = is_imposed or torch.cuda.get_device_capability() != (9, 0)
    for found, other, truth in zip(got, planar, truths, strict=True):
        is_alike = error(found, other.double()) < LIMITS[torch.float16]
        assert is_alike or (may_differ and error(found, truth) < error(other, truth) / 2)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize(
    ("taps", "up", "down"), [(4, 1, 1), (4, 2, 1), (4, 1, 2), (12, 2, 1), (12, 1, 2)]
)
def test_upfirdn2d_on_enough_rows_for_tall_ribbons(gpu_server, taps, up, down, dtype):
    """One of the two passes has aligned rows, and the other has not."""
    x = torch.randn(2, 64, 300, 512, device="cuda").to(dtype)
    f = torch.randn([taps] * (2 if taps == 4 else 1), device="cuda") / taps
    arguments = {"f": f, "up": up, "down": down, "padding": [taps // 2] * 4}
    arguments |= {"flip_filter": False, "gain": 1}
    ours, composed = (functools.partial(m.upfirdn2d, **arguments) for m in (ops, compositions))
    truth = results(composed, torch.float64, [x])
    assert max(map(error, results(ours, dtype, [x]), truth)) < LIMITS[dtype]


@pytest.mark.parametrize(("up", "fd", "padding"), LAYERS)
def test_what_the_clamp_catches_does_not_overflow(server, device, up, fd, padding):
    x = (torch.randn(2, 3, 50, 50, device=device).sign() * 65504).half()
    inputs = x, torch.tensor([-900, 0, 900], device=device).half()
    ours, composed = layer(up, fd, padding, device)
    assert error(ours(*inputs), composed(*(t.double() for t in inputs))) < 1e-2


@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize(
    "shape", [(5, 7, 12, 14), (27, 300, 8, 20), (3, 260, 72, 70), (9, 3, 64, 96)]
)
def test_bias_act_backward_by_channels(server, device, shape, dtype):
    inputs = [torch.randn(size, device=device).to(dtype) for size in (shape, shape[1])]
    got = results(lambda x, b: ops.bias_act(x, b, act="lrelu", gain=2), dtype, inputs)
    truth = results(
        lambda x, b: 2 * torch.nn.functional.leaky_relu(x + b[:, None, None], 0.2),
        torch.float64,
        inputs,
    )
    assert max(map(error, got, truth)) < LIMITS[dtype]


def test_two_bits_are_saved_for_each_intermediate_element(engine, device):
    x = torch.ones(2, 3, 61, 61, device=device, requires_grad=True)
    y = layer(2, [12], [9, 8], device)[0](x, None)
    assert sum(saved.nbytes for saved in y.grad_fn.saved_tensors) == 2 * 3 * 128**2 // 4 + 2 * 48


def test_an_image_is_not_kept_for_its_own_gradient(server, device):
    x = torch.randn(2, 3, 50, 50, device=device, requires_grad=True)
    grid = torch.rand(2, 40, 40, 2, device=device)
    rearranged = growth(server, "outboard_copied_bytes_total", reason="layout")
    y = ops.grid_sample(x, grid)
    assert y.grad_fn.saved_tensors[0].untyped_storage().nbytes() == 4
    got, expected = (
        torch.autograd.grad(result.sum(), x)[0] for result in (y, compositions.grid_sample(x, grid))
    )
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)
    assert rearranged() <= y.nbytes  # The sum's gradient has zero strides.


@pytest.mark.gpu
def test_slow_kernel_is_counted_and_named_once(gpu_server):
    slow = growth(gpu_server, "outboard_slow_kernel_calls_total")
    f = low_pass([12], "cuda")
    with warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always", outboard.SlowKernelWarning)
        for size, dtype in (20, torch.float64), (21, torch.float64), (21, torch.float32):
            x = torch.ones(1, 1, size, size, device="cuda", dtype=dtype, requires_grad=True)
            ops.filtered_lrelu(x, f, f, up=3, down=2).sum().backward()
    assert [str(notice.message).partition(". ")[2] for notice in notices] == [
        "x: is float64, not 16 or 32 bits"
    ]
    torch.cuda.synchronize()
    assert eventually(lambda: slow() == 4)


@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize("seed", range(4))
def test_bias_act_and_upfirdn2d(server, device, seed, dtype):
    dice = random.Random(f"{seed}{dtype}")
    x = random_images(dice, device, dtype)
    f = ops.setup_filter([1, 3, 3, 1] if seed else low_pass([12]), device)
    up, down = dice.choice([(2, 1), (1, 2), (1, 1)])
    filtering = {"up": up, "down": down, "padding": [2, 1, 3, -1], "flip_filter": True, "gain": 2}
    for name, arguments, inputs in [
        (
            "bias_act",
            {"dim": 1, "act": "lrelu", "alpha": 0.2, "gain": 2, "clamp": 256},
            [x, x[0, :, 0, 0] + 1],
        ),
        ("upfirdn2d", {"f": f, **filtering}, [x]),
    ]:
        ours, composed = (
            functools.partial(getattr(m, name), **arguments) for m in (ops, compositions)
        )
        truth = results(composed, torch.float64, inputs)
        assert max(map(error, results(ours, dtype, inputs), truth)) < LIMITS[dtype]


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize(("axes", "turn"), [(2, 0.02), (2, 0.7), (3, 0.05), (3, 0.7)])
def test_resample(server, device, axes, turn, dtype, deterministic):
    dice = random.Random(f"{turn}{dtype}{deterministic}")
    # With these sizes and a coarse grid, positions are exact in float32.
    x = torch.randn(2, 3, *[256 if axes == 2 else 32] * axes, device=device).to(dtype)
    matrix = torch.eye(axes, axes + 1) + turn * torch.randn(2, axes, axes + 1)
    points = [dice.randint(size // 2, size + 20) for size in x.shape[2:]]
    grid = (torch.nn.functional.affine_grid(matrix, [2, 3, *points], False) * 8192).round() / 8192
    inputs = x, grid.to(device, dtype)

    def ours(x, grid):
        return ops.resample(
            x, grid, units="edges", order="reversed", channels="first", deterministic=deterministic
        )

    got = results(ours, dtype, inputs)
    assert (
        max(map(error, got, results(compositions.grid_sample, torch.float64, inputs)))
        < LIMITS[dtype]
    )
    assert not deterministic or torch.equal(got[1], results(ours, dtype, inputs)[1])


def test_gradient_for_x_keeps_values_that_are_tiny_or_not_finite(engine, device):
    x = torch.zeros(1, 3, 64, 64, device=device, requires_grad=True)
    grid = torch.nn.functional.affine_grid(0.9 * torch.eye(2, 3)[None], x.shape, False).to(device)
    dy = torch.ones_like(x) * torch.tensor([1, 1e-33, 1], device=device)[:, None, None]
    dy[0, 2, 30, 30] = torch.inf
    got, expected = (
        torch.autograd.grad(f(x, grid), x, dy)[0]
        for f in (ops.grid_sample, compositions.grid_sample)
    )
    torch.testing.assert_close(got, expected, rtol=1e-2, atol=0)
