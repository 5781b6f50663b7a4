"""BigVGAN's loader and layer, on files of our own that pass for upstream's."""

import ast
from importlib import import_module

import pytest
import torch

from outboard.compat._layers.bigvgan import versions
from outboard.compat._layers.recognising import digests_in
from support import eventually, growth
from support.repositories import write_tree

pytestmark = [pytest.mark.usefixtures("server"), pytest.mark.timeout(60)]

LAYERS = """
    import torch
    from torch.nn import functional as F

    class Part(torch.nn.Module):
        def __init__(self, **attributes):
            super().__init__()
            for name, value in attributes.items():
                setattr(self, name, value)

    class Snake(Part):
        def forward(self, x):
            a = (self.alpha.exp() if self.alpha_logscale else self.alpha)[:, None]
            return x + (a * x).sin() ** 2 / (a + self.no_div_by_zero)

    class SnakeBeta(Part):
        def forward(self, x):
            a, b = (p.exp() if self.alpha_logscale else p for p in (self.alpha, self.beta))
            return x + (a[:, None] * x).sin() ** 2 / (b[:, None] + self.no_div_by_zero)

    class UpSample1d(Part):
        def forward(self, x):
            rows = F.pad(x, [self.pad] * 2, "replicate").flatten(0, 1)[:, None]
            u = F.conv_transpose1d(rows, self.ratio * self.filter, stride=self.stride)
            return u[:, 0, self.pad_left : -self.pad_right].unflatten(0, x.shape[:2])

    class LowPassFilter1d(Part):
        def forward(self, x):
            x = F.pad(x, [self.pad_left, self.pad_right], self.padding_mode) if self.padding else x
            return x.unfold(2, self.filter.shape[2], self.stride) @ self.filter[0, 0]

    class DownSample1d(Part):
        def forward(self, x):
            return self.lowpass(x)

    class Activation1d(Part):
        def forward(self, x):
            return self.downsample(self.act(self.upsample(x)))
"""
LOADER = """
    def load():
        raise RuntimeError("nvcc is missing")
"""
KERNEL = "vocoder/cuda/anti_alias_activation_cuda.cu"


@pytest.fixture
def vocoder(repository, pass_for, monkeypatch):
    files = {"vocoder/act.py": LAYERS, "vocoder/cuda/load.py": LOADER, KERNEL: "int kernel;"}
    write_tree(repository, files)
    loader, kernel = repository / "vocoder/cuda/load.py", repository / KERNEL
    pass_for({loader: "9ddd8e42b657cc6a", kernel: "ee149c9a9f4389ca"})
    for name, digest in digests_in(ast.parse((repository / "vocoder/act.py").read_text())).items():
        monkeypatch.setitem(versions.KNOWN, name, {digest})
    return repository


@pytest.fixture
def layer_of(vocoder, device):
    def make(kind="SnakeBeta", logscale=True):
        parts = import_module("vocoder.act")
        fu, fd = torch.randn(2, 1, 1, 12, dtype=torch.float64, device=device) / 4
        names = ("alpha", "beta") if kind == "SnakeBeta" else ("alpha",)
        values = {n: torch.nn.Parameter(torch.rand(3).to(fu) + 0.5) for n in names}
        pads = {"pad_left": 5, "pad_right": 6, "padding": True, "padding_mode": "replicate"}
        return parts.Activation1d(
            upsample=parts.UpSample1d(
                filter=fu, ratio=2, stride=2, pad=5, pad_left=15, pad_right=15
            ),
            act=getattr(parts, kind)(**values, alpha_logscale=logscale, no_div_by_zero=1e-9),
            downsample=parts.DownSample1d(
                lowpass=parts.LowPassFilter1d(filter=fd, stride=2, **pads)
            ),
        )

    return make


@pytest.fixture
def x(device):
    return torch.randn(2, 3, 20, dtype=torch.float64, device=device, requires_grad=True)


def original(layer, x):
    return layer.downsample(layer.act(layer.upsample(x)))


def calls(server, operator):
    return growth(server, "outboard_requests_total", operator=operator)


def test_loader_gives_the_stand_in(layer_of, x):
    layer, extension = layer_of(), import_module("vocoder.cuda.load").load()
    filters = layer.upsample.filter, layer.downsample.lowpass.filter
    y = extension.forward(x, *filters, layer.act.alpha, layer.act.beta)
    torch.testing.assert_close(y, original(layer, x))


def test_loader_of_a_changed_kernel_stays(vocoder):
    (vocoder / KERNEL).write_text("int changed;")
    with pytest.raises(RuntimeError, match="nvcc is missing"):
        import_module("vocoder.cuda.load").load()


@pytest.mark.parametrize(("kind", "logscale"), [("Snake", False), ("SnakeBeta", True)])
def test_layer_trains_through_the_operator(layer_of, x, server, kind, logscale):
    layer, served = layer_of(kind, logscale), calls(server, "filtered_snake_grad")
    leaves = x, *layer.parameters()

    def derivatives(y):
        firsts = torch.autograd.grad(y.square().sum(), leaves, retain_graph=True)
        again = torch.autograd.grad(y.square().sum(), leaves, create_graph=True)
        return y, *firsts, *torch.autograd.grad(sum(g.square().sum() for g in again), leaves)

    torch.testing.assert_close(derivatives(layer(x)), derivatives(original(layer, x)))
    assert eventually(served)


CHANGES = {
    "zero padding": lambda layer: setattr(layer.downsample.lowpass, "padding_mode", "constant"),
    "another crop": lambda layer: vars(layer.upsample).update(pad_left=14, pad_right=16),
    "another offset": lambda layer: setattr(layer.act, "no_div_by_zero", 0.5),
    "a hook": lambda layer: layer.act.register_forward_hook(lambda _layer, _x, y: 2 * y),
    "a patch": lambda layer: setattr(type(layer.act), "forward", lambda _layer, x: x),
    "another activation": lambda layer: setattr(layer, "act", torch.nn.Tanh()),
    "a trained filter": lambda layer: layer.upsample.filter.requires_grad_(),
    "one alpha": lambda layer: setattr(layer.act.alpha, "data", layer.act.alpha.data[:1]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_layer_runs_its_own_code(layer_of, x, change):
    layer = layer_of()
    assert "Outboard" in layer(x).grad_fn.name()
    CHANGES[change](layer)
    assert "Outboard" not in layer(x).grad_fn.name()
    assert torch.equal(layer(x), original(layer, x))


def test_layer_can_be_switched_off(layer_of, x, monkeypatch):
    monkeypatch.setenv("OUTBOARD_LAYERS", "0")
    assert "Outboard" not in layer_of()(x).grad_fn.name()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_trace_holds_pytorchs_own_operators(layer_of, x):
    traced = torch.jit.trace(layer := layer_of(), x)
    assert {node.kind().split("::")[0] for node in traced.inlined_graph.nodes()} == {"aten", "prim"}
    assert torch.equal(traced(x), original(layer, x))
