"""The augmentation and StyleGAN3's layers, against their formulas in plain PyTorch."""

import contextlib
import math
import types
from unittest import mock

import pytest
import torch
from torch.autograd import grad
from torch.nn import functional

import outboard
import outboard.torch as ops
from outboard.compat._layers import augmentation, serving, stylegan3, watched_number
from outboard.compat._layers.watched_number import WatchedNumber
from support.modulated import plain
from support.training_phases import AUGMENTATIONS, bilinear

RANGES = {"xint_max": 0.2, "scale_std": 0.5, "rotate_max": 0.8, "aniso_std": 0.3, "xfrac_std": 0.15}
RANGES |= {"brightness_std": 0.2, "contrast_std": 0.5, "hue_max": 0.7, "saturation_std": 0.9}


@pytest.fixture(autouse=True)
def served(monkeypatch):
    monkeypatch.setattr(serving, "_DEVICES", frozenset(("cpu", "cuda")))
    with contextlib.closing(outboard.connect("embedded")):
        yield


def assert_near(found, truths, limit):
    for got, truth in zip(found, truths, strict=True):
        assert got.shape == truth.shape
        assert (got - truth).norm() <= limit * truth.norm()


def with_two_derivatives(y, leaves):
    first = grad(y.sin().sum(), leaves, create_graph=True)
    return y, *first, *grad(sum(each.square().sum() for each in first), leaves)


def pipeline(names, p, device):
    f = ops.setup_filter([1, 0, -4, -2, 20, 31, 13, -3, -1, 2, 1, -1], device)
    off = dict.fromkeys((*AUGMENTATIONS, "imgfilter", "noise", "cutout"), 0)
    on = {name: 1 - i / 32 for i, name in enumerate(names)}
    return types.SimpleNamespace(p=torch.tensor(p, device=device), Hz_geom=f, **off | on, **RANGES)


def amounts(pipe, name, draw, x, count=1):
    """As [batch, count] on the CPU. A transformation that is skipped draws nothing."""
    if not getattr(pipe, name) or (name in ("hue", "saturation") and x.shape[1] == 1):
        return torch.zeros(len(x), count).double()
    amount, probability = draw(len(x), count, device=x.device), getattr(pipe, name) * pipe.p
    amount = amount * 2 - 1 if name in ("xint", "rotate", "hue") else amount
    probability = 1 - (1 - probability).sqrt() if name == "rotate" else probability
    return (amount * (torch.rand(len(x), 1, device=x.device) < probability)).double().cpu()


def exponentials(amount, generator):
    return torch.matrix_exp(amount[:, :, None] * torch.as_tensor(generator).double())


def warps(pipe, x):
    """Matrices from a result's (x, y, 1) to its source's, in pixels from the centres."""
    sizes, turning = torch.tensor(x.shape[:1:-1]), [[0, -1, 0], [1, 0, 0], [0, 0, 0]]

    def shift(pixels):
        return torch.eye(3) - functional.pad(pixels[:, :, None], (2, 0, 0, 1))

    def stretch(name, axes):
        octaves = amounts(pipe, name, torch.randn, x) * getattr(pipe, f"{name}_std")
        return exponentials(-octaves * math.log(2), torch.tensor(axes).diag())

    def turn():
        return exponentials(
            amounts(pipe, "rotate", torch.rand, x) * math.pi * pipe.rotate_max, turning
        )

    flips = (amounts(pipe, "xflip", torch.rand, x) * 2).floor()
    total = torch.diag_embed(1 - flips * torch.tensor([2, 0, 0]))
    total @= exponentials(
        (amounts(pipe, "rotate90", torch.rand, x) * 4).floor() * math.pi / 2, turning
    )
    total @= shift((amounts(pipe, "xint", torch.rand, x, 2) * pipe.xint_max * sizes).round())
    total = total @ stretch("scale", [1, 1, 0]) @ turn() @ stretch("aniso", [1, -1, 0]) @ turn()
    return total @ shift(amounts(pipe, "xfrac", torch.randn, x, 2) * pipe.xfrac_std * sizes)


def warped(x, matrices, f):
    sizes = torch.tensor(x.shape[:1:-1])
    corners = torch.tensor([[-1.0, -1], [-1, 1], [1, -1], [1, 1]]) * (sizes - 1) / 2
    reached = (functional.pad(corners, (0, 1), value=1).double() @ matrices[:, :2].mT).flatten(0, 1)
    before, after = (
        ((side.amax(0) - (sizes - 1) / 2 + 6 - 1e-9).ceil().clamp(min=0).minimum(sizes - 1)).long()
        for side in (-reached, reached)
    )
    x = functional.pad(x, [*torch.stack([before, after], 1).flatten()], "reflect")
    # Each pass of the filter moves the samples by a quarter of a pixel.
    axes = [(torch.arange(2 * (n + 6)) + 1 - (n + 6)) / 2 for n in sizes.tolist()]
    points = torch.stack(torch.meshgrid(*axes, indexing="xy"), 2).double()
    points = functional.pad(points, (0, 1), value=1) @ matrices[:, None, :2].mT
    grid = (2 * points + before - after - 0.5) / (sizes + before + after)
    x = bilinear(plain.upsample2d(x, f), grid)
    return plain.downsample2d(x, f, padding=-6, flip_filter=True)


def recoloured(pipe, x, like):
    shares = [
        amounts(pipe, name, torch.rand if name in ("lumaflip", "hue") else torch.randn, like)
        for name in AUGMENTATIONS[7:]
    ]
    brightness, contrast, flip, _, saturation = (share[:, :, None, None] for share in shares)
    x = (x + brightness * pipe.brightness_std) * 2 ** (contrast * pipe.contrast_std)
    x = x - 2 * (flip * 2).floor() * x.mean(1, keepdim=True)
    if x.shape[1] == 3:
        turning = torch.tensor([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)
        turns = exponentials(shares[3] * math.pi * pipe.hue_max, turning)
        x = (turns @ x.flatten(2)).view(x.shape)
    return torch.lerp(x.mean(1, keepdim=True), x, 2 ** (saturation * pipe.saturation_std))


@pytest.mark.parametrize(
    ("names", "p", "shape"),
    [
        (AUGMENTATIONS, 0.0, (2, 3, 12, 12)),
        (AUGMENTATIONS, 0.2, (3, 3, 40, 33)),
        (AUGMENTATIONS, 0.9, (17, 3, 9, 14)),
        (AUGMENTATIONS, 0.6, (2, 1, 30, 24)),
        (("scale", "rotate"), 1.0, (1, 5, 28, 28)),
        (("xint", "rotate90", "hue"), 0.8, (4, 3, 16, 21)),
    ],
)
def test_augmentation(device, names, p, shape):
    pipe = pipeline(names, p, device)
    for seed in range(3):
        x = torch.randn(shape, device=device, requires_grad=True)
        torch.manual_seed(seed)
        found = with_two_derivatives(augmentation.augment_pipe(None, pipe, x), x)
        found = [each.cpu() for each in (*found, torch.rand(3, device=device))]
        torch.manual_seed(seed)
        wide = x.detach().cpu().double().requires_grad_()
        y = recoloured(pipe, warped(wide, warps(pipe, x), pipe.Hz_geom.cpu()), x)
        assert_near(
            found, [*with_two_derivatives(y, wide), torch.rand(3, device=device).cpu()], 3e-5
        )
        assert found[0].is_contiguous()


def test_augmentation_follows_its_probability(device):
    pipe, x = pipeline(("xflip",), 0.0, device), torch.randn(40, 1, 12, 12, device=device)
    unflipped = augmentation.augment_pipe(None, pipe, x)
    for p in 1, 1, 0, 0, 1, 0:
        if p != pipe.p:
            pipe.p.fill_(p)
        assert torch.allclose(augmentation.augment_pipe(None, pipe, x), unflipped) == (p == 0)


@pytest.mark.gpu
def test_augmentation_does_not_wait_for_earlier_work():
    pipe, x = pipeline(AUGMENTATIONS, 0.0, "cuda"), torch.randn(32, 3, 256, 256, device="cuda")
    for _ in range(3):
        pipe.p.zero_()
        augmentation.augment_pipe(None, pipe, x)
    torch.cuda.synchronize()
    torch.cuda._sleep(2_000_000_000)
    augmentation.augment_pipe(None, pipe, x)
    assert not torch.cuda.current_stream().query()
    torch.cuda.synchronize()


def test_number_changed_through_data_is_read_each_time():
    number, watched = torch.zeros(()), WatchedNumber("it")
    for value in range(9):
        (number if value % 4 == 3 else number.data).fill_(value)
        assert watched.read(number) == value


def test_hidden_change_after_counted_ones_is_reported_and_ends_the_reuse(monkeypatch):
    monkeypatch.setattr(watched_number, "say_once", said := mock.Mock())
    number, watched = torch.zeros(()), WatchedNumber("it")
    assert [watched.read(number.fill_(value)) for value in (1, 2)] == [1, 2]
    number.data.fill_(3)
    assert [watched.read(number) for _ in range(40)][::39] == [2, 3]
    said.assert_called_once()
    number.data.fill_(4)
    assert watched.read(number) == 4


def test_augmentation_samples_images_of_few_sizes(monkeypatch):
    pipe, x = pipeline(AUGMENTATIONS, 0.6, "cpu"), torch.randn(4, 1, 32, 32)
    monkeypatch.setattr(ops, "grid_sample", spy := mock.Mock(wraps=ops.grid_sample))
    for _ in range(40):
        augmentation.augment_pipe(None, pipe, x)
    widths = {call.args[0].shape[3] for call in spy.call_args_list}
    assert 1 < len(widths) < 10


@pytest.mark.parametrize("change", [{"noise": 1}, {"cutout": 1}, {"imgfilter": 1}, {"xflip": 0}])
def test_other_augmentations_are_declined_before_any_draw(change):
    vars(pipe := pipeline(("xflip", "hue"), 1.0, "cpu")).update(change)
    x, state = torch.randn(2, 3, 8, 8), torch.get_rng_state()
    assert augmentation.augment_pipe(None, pipe, x) is NotImplemented
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(("dtype", "limit"), [(torch.float32, 1e-5), (torch.float16, 3e-3)])
@pytest.mark.parametrize("magnitude", [1e-5, 1, 1e5])
def test_stylegan3_normalises_weights_and_styles_of_any_magnitude(device, dtype, limit, magnitude):
    x, gain = torch.randn(3, 8, 6, 6, device=device).to(dtype), torch.tensor(0.7, device=device)
    leaves = [x, *[magnitude * torch.randn(s, device=device) for s in ((5, 8, 3, 3), (3, 8))]]
    x, w, styles = wide = [leaf.double().requires_grad_() for leaf in leaves]
    w, styles = w / w.square().mean((1, 2, 3), True).sqrt(), styles / styles.square().mean().sqrt()
    each = w * styles[:, None, :, None, None]
    each = each * gain / (each.square().sum((2, 3, 4), True) + 1e-8).sqrt()
    truth = torch.stack([functional.conv2d(*pair, padding=2) for pair in zip(x, each, strict=True)])
    leaves = [leaf.requires_grad_() for leaf in leaves]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        y = stylegan3.modulated_conv2d(None, *leaves, padding=2, input_gain=gain)
    found, truths = ([y, *grad(y.sin().sum(), of)] for y, of in ((y, leaves), (truth, wide)))
    assert_near(found, truths, limit)


def test_stylegan3s_input(device):
    shapes = {"weight": (6, 6), "transform": (3, 3), "freqs": (6, 2), "phases": (6,)}
    layer = types.SimpleNamespace(**{n: torch.randn(s, device=device) for n, s in shapes.items()})
    vars(layer).update(size=(5, 4), sampling_rate=6, bandwidth=1, channels=6, affine=lambda w: w)
    w = torch.randn(2, 4, device=device, requires_grad=True)
    xs, ys = ((torch.arange(n, device=device) - (n - 1) / 2) / 6 for n in layer.size)
    truths = []
    for cosine, sine, *shift in w / w[:, :2].norm(dim=1, keepdim=True):
        rows = layer.transform[:2] - torch.stack(shift)[:, None] * layer.transform[2]
        rows = torch.stack([cosine * rows[0] - sine * rows[1], sine * rows[0] + cosine * rows[1]])
        fx, fy, offset = (layer.freqs @ rows).T[:, :, None, None]
        waves = (
            math.tau * (fx * xs + fy * ys[:, None] + offset + layer.phases[:, None, None])
        ).sin()
        waves = waves * ((3 - torch.hypot(fx, fy)) / 2).clamp(0, 1)
        truths.append(torch.tensordot(layer.weight / math.sqrt(6), waves, 1))
    found = stylegan3.synthesis_input(None, layer, w)
    assert_near(*[with_two_derivatives(y, w) for y in (found, torch.stack(truths))], 1e-4)
