"""conv2d_resample and modulated_conv2d, against PyTorch's derivatives of their definitions."""

import contextlib
import random
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.autograd import grad

import outboard
import outboard.torch as ops
from outboard._adapters.torch import eager
from outboard._engines.served.batch import ProgramBatch
from support import growth
from support import modulated as defined

BLUR = ops.setup_filter([1, 3, 3, 1])
ACTIVATIONS = [
    {},
    {"gain": 0.7},
    {"clamp": 1.1},
    {"act": "lrelu"},
    {"act": "lrelu", "gain": -0.6, "clamp": 0.9},
    {"act": "relu"},
    {"act": "lrelu", "alpha": -0.5},
    {"act": "swish"},
]


def draw(name, seed, device):
    """Differentiable inputs, and the other arguments."""
    pick = random.Random(seed).choice
    groups = pick([1, 1, 2]) if name == "conv2d_resample" else 1
    shapes = {"x": (2, 3 * groups, pick([12, 13]), 14), "w": (4, 3, pick([1, 3]), pick([1, 2, 3]))}
    taps = pick([None, (4, 4), (4,), (2, 3)])
    options = {
        "f": taps and torch.rand(taps, device=device),
        "up": pick([1, 1, 2, 3]),
        "down": pick([1, 1, 2, 3]),
        "padding": pick([0, 1, (1, 0), 3, (2, -1, 0, 1)]),
        "flip_weight": pick([True, False]),
        "weight_gain": pick([1, -0.3]),
        **pick(ACTIVATIONS),
    }
    if name == "conv2d_resample":
        options |= {"groups": groups, "flip_filter": pick([True, False])}
    else:
        options |= {"demodulate": pick([True, True, False]), "keep_y": pick([True, False])}
        options |= pick([{}, {"input_gain": torch.tensor(0.8, device=device).double()}])
        x, w = (torch.ones(shape, device=device) for shape in shapes.values())
        geometry = {key: options[key] for key in ("f", "up", "down", "padding")}
        height, width = defined.conv2d_resample(x, w, **geometry).shape[2:]
        noises = (2, 1, height, width), (height, width), (2, 1, height, 1), (width,), ()
        shapes |= {"styles": (2, 3)} | pick([{}, *[{"noise": shape} for shape in noises]])
    shapes |= pick([{}, {"b": (4,)}, {"b": (4,)}])
    leaves = {
        key: torch.randn(shape, dtype=torch.float64).to(device) for key, shape in shapes.items()
    }
    for key in "x", "w":
        leaves[key] = leaves[key].to(
            memory_format=pick([torch.contiguous_format, torch.channels_last])
        )
    for key in [pick(list(leaves)), *[key for key in leaves if pick([True, True, False])]]:
        leaves[key].requires_grad_()
    return leaves, options


def derivatives(function, leaves, options, orders):
    """y, and each order's gradients of a curved function of the order before."""
    variables = [leaf for leaf in leaves.values() if leaf.requires_grad]
    found = last = [function(**leaves, **options)]
    for _ in range(orders):
        loss = sum((tensor / 8).sin().sum() for tensor in last)
        last = grad(loss, variables, create_graph=True, materialize_grads=True)
        found = [*found, *last]
    return found


def relative_errors(found, truths):
    pairs = zip(found, truths, strict=True)
    return [
        float((a.detach() - b.detach()).norm() / b.detach().norm().clamp(min=1e-3))
        for a, b in pairs
    ]


@pytest.mark.parametrize("name", ["conv2d_resample", "modulated_conv2d"])
def test_random_calls_and_their_derivatives(engine, device, name):
    for seed in range(60):
        leaves, options = draw(name, seed, device)
        # The modulated layer's third derivative is slow.
        is_deep = options.get("act") != "swish" and (name == "conv2d_resample" or seed < 20)
        most = 3 if is_deep else 2
        found = derivatives(getattr(ops, name), leaves, options, most)
        truths = derivatives(getattr(defined, name), leaves, options, most)
        assert max(relative_errors(found, truths)) < 1e-9, (seed, options)


@pytest.mark.parametrize("name", ["conv2d_resample", "modulated_conv2d"])
def test_a_penalty_on_any_one_gradient(server, device, name):
    leaves = {"x": (2, 3, 5, 5), "w": (4, 3, 3, 3), "b": (4,)}
    leaves |= {"styles": (2, 3), "noise": (3, 3)} if name == "modulated_conv2d" else {}
    leaves = {k: torch.randn(s, device=device).double().requires_grad_() for k, s in leaves.items()}

    def penalised(module, leaf):
        y = getattr(module, name)(**leaves, act="lrelu")
        first = grad(y.square().sum(), list(leaves.values()), create_graph=True)
        return grad(first[leaf].square().sum(), list(leaves.values()))

    for leaf in range(len(leaves)):
        assert max(relative_errors(penalised(ops, leaf), penalised(defined, leaf))) < 1e-10


@pytest.mark.parametrize(
    ("dtype", "limit"), [(torch.float32, 1e-5), (torch.float16, 3e-3), (torch.bfloat16, 2.4e-2)]
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("channels", "up"), [(32, 1), (32, 2), (37, 1)])
def test_a_real_layer_in_each_type(server, device, dtype, limit, layout, channels, up):
    x = torch.randn(3, channels, 18, 22, device=device).to(dtype, memory_format=layout)
    shapes = {"w": (40, channels, 3, 3), "styles": (3, channels), "noise": (3, 1, 18 * up, 22 * up)}
    leaves = {"x": x} | {key: torch.randn(shape, device=device) for key, shape in shapes.items()}
    options = {"up": up, "padding": 1, "f": BLUR.to(device), "keep_y": True}
    wide = {key: leaf.double().requires_grad_() for key, leaf in leaves.items()}
    leaves = {key: leaf.requires_grad_() for key, leaf in leaves.items()}
    found = derivatives(ops.modulated_conv2d, leaves, options, 1)
    assert found[0].is_contiguous(memory_format=layout)
    assert [tensor.dtype for tensor in found[1:]] == [leaf.dtype for leaf in leaves.values()]
    truths = derivatives(defined.modulated_conv2d, wide, options, 1)
    assert max(relative_errors(found, truths)) < limit


@pytest.mark.parametrize(
    ("w", "styles", "demodulate"), [(1e25, 1e25, True), (1e-9, 1e9, False), (1e9, 1e-9, False)]
)
def test_weights_and_styles_of_any_magnitude(server, device, w, styles, demodulate):
    x = torch.randn(2, 8, 6, 6, device=device).half() * 100
    small = w * torch.randn(8, 8, 3, 3, device=device), styles * torch.randn(2, 8, device=device)
    y = ops.modulated_conv2d(x, *small, demodulate=demodulate)
    truth = defined.modulated_conv2d(*[t.double() for t in (x, *small)], demodulate=demodulate)
    assert relative_errors([y], [truth])[0] < 2e-3


@pytest.mark.parametrize("channels_last", [False, True])
def test_the_results_layout_can_be_chosen(server, device, channels_last):
    formats = torch.contiguous_format, torch.channels_last
    x = torch.randn(2, 8, 6, 6, device=device).to(memory_format=formats[not channels_last])
    w = torch.randn(4, 8, 3, 3, device=device)
    y = ops.conv2d_resample(x, w, channels_last=channels_last)
    assert y.is_contiguous(memory_format=formats[channels_last])
    torch.testing.assert_close(y, ops.conv2d_resample(x, w))


def test_a_penalty_makes_one_call_for_each_order_and_no_needless_gradient(monkeypatch):
    made, run = [], eager.TorchShortcut.run

    def noting(shortcut, inputs):
        made.append((shortcut._call.outputs, [n for n in shortcut._names if n.startswith("v")]))
        return run(shortcut, inputs)

    monkeypatch.setattr(eager.TorchShortcut, "run", noting)
    x, w, styles = (torch.randn(s).requires_grad_() for s in ((2, 3, 5, 5), (4, 3, 3, 3), (2, 3)))
    with contextlib.closing(outboard.connect("embedded")):
        first, _ = grad(ops.modulated_conv2d(x, w, styles).sum(), [styles, x], create_graph=True)
        first.square().sum().backward()
    assert made == [(("y",), []), (("dx", "dstyles"), []), (("hx", "hw", "hstyles"), ["vstyles"])]


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("x", {"x": torch.ones(3, 5, 5)}),
        ("w", {"w": torch.ones(4, 2, 3, 3)}),
        ("w", {"w": torch.ones(4, 3, 3, 3).double()}),
        ("styles", {"styles": torch.ones(1, 3)}),
        ("styles", {"styles": None}),
        ("noise", {"noise": torch.ones(2, 4, 3, 3)}),
        ("b", {"b": torch.ones(3)}),
        ("f", {"f": torch.ones(0)}),
        ("input_gain", {"input_gain": torch.ones(3)}),
        ("up", {"up": 0}),
        ("padding", {"padding": -2}),
        ("padding", {"padding": (1, 2, 3)}),
        ("act", {"act": "gelu"}),
    ],
)
def test_bad_arguments_are_named(server_on, field, change):
    good = {"x": torch.ones(2, 3, 5, 5), "w": torch.ones(4, 3, 3, 3), "styles": torch.ones(2, 3)}
    with (
        contextlib.closing(outboard.connect(server_on("cpu").address)),
        pytest.raises(outboard.InvalidArgumentError, match=f"^{field}: "),
    ):
        ops.modulated_conv2d(**good | change)


def test_the_example_sends_one_small_request_for_an_image(server, monkeypatch):
    example = runpy.run_path(Path(__file__).parents[2] / "examples/stylegan2_generator.py")
    constant, layers = example["random_network"](side=16, channels=32)
    latent = np.ones((1, example["LATENT"]), np.float32)
    outboard.connect(server.addresses[1])
    resident = [example["uploaded"](layer) for layer in layers]
    sent, send = [], ProgramBatch.send
    monkeypatch.setattr(ProgramBatch, "send", lambda batch: (sent.append(batch), send(batch)))
    moved = growth(server, "outboard_copied_bytes_total", reason="inline")
    image = example["generate"](constant, resident, latent)
    assert len(sent) == 1
    styles = 4 * 32 * len(layers)
    assert moved() <= constant.nbytes + styles + example["BLUR"].nbytes + image.nbytes

    def by_definition(*arguments, **options):
        def tensor(value):
            return torch.as_tensor(value) if isinstance(value, np.ndarray) else value

        options = {name: tensor(value) for name, value in options.items()}
        return defined.modulated_conv2d(*map(tensor, arguments), **options)

    monkeypatch.setattr(outboard, "modulated_conv2d", by_definition)
    truth = example["generate"](constant, layers, latent)
    assert truth.shape == (1, 3, 16, 16)
    assert relative_errors([torch.tensor(image)], [truth])[0] < 1e-5
