"""The stand-ins for correlation and for FlowNet2's extensions, called as their repositories do."""

import importlib.util
import pickle
import sys
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES

import pytest
import torch
from torch.nn import functional

import outboard
from outboard.compat._pytorch import mmcv_correlation, prebuilt
from support import plain_torch
from support.repositories import write_tree

pytestmark = [pytest.mark.usefixtures("server", "flow"), pytest.mark.timeout(60)]

SAMPLER = "spatial_correlation_sampler"
# An importer has to make the extension's call.
CALLS = {
    "correlation_cuda": 11,
    "resample2d_cuda": 5,
    "channelnorm_cuda": 3,
    f"{SAMPLER}_backend": 14,
}
SIZES = {
    "kernel_size": (3, 2),
    "patch_size": (3, 5),
    "padding": (2, 1),
    "dilation": (1, 2),
    "dilation_patch": (2, 3),
    "stride": (2, 1),
}


@pytest.fixture
def flow(repository):
    for name, count in CALLS.items():
        text = f"import {name} as extension\ndef call(x): extension.forward({'x, ' * count})"
        write_tree(repository, {f"flow/{name}/layer.py": text})
    yield repository / "flow"
    for name in *CALLS, SAMPLER, f"{SAMPLER}.{SAMPLER}":
        sys.modules.pop(name, None)


def extension(name):
    return import_module(f"flow.{name}.layer").extension


@pytest.fixture
def normal(device):
    return lambda *shape: torch.randn(shape, dtype=torch.float64, device=device)


def step(function, *inputs):
    """y, some dy, and the gradients."""
    y = function(*(inputs := [x.clone().requires_grad_() for x in inputs]))
    dy = torch.randn_like(y)
    return y.detach(), dy, *torch.autograd.grad(y, inputs, dy)


def test_flownets_correlation(normal):
    a, b = normal(2, 2, 3, 6, 7)
    y, dy, *gradients = step(
        lambda a, b: plain_torch.correlation(a, b, 1, 5, dilation_patch=2).flatten(1, 2) / 3, a, b
    )
    ours, found = extension("correlation_cuda"), [a.new() for _ in range(3)]
    sizes = 4, 1, 4, 1, 2, 1
    with torch.no_grad():
        ours.forward(a, b, a.new(), a.new(), found[0], *sizes)
        ours.backward(a, b, a.new(), a.new(), dy, *found[1:], *sizes)
    torch.testing.assert_close(found, [y, *gradients])
    with pytest.raises(outboard.Error, match="no second derivative"):
        ours.backward(a, b, a.new(), a.new(), dy, *found[1:], *sizes)


def test_flownets_warp(normal):
    def warp(image, flow):
        rows, columns = (torch.arange(n).to(flow) for n in image.shape[2:])
        grid = (flow[:, 0] + columns) / columns[-1], (flow[:, 1] + rows[:, None]) / rows[-1]
        return functional.grid_sample(
            image, 2 * torch.stack(grid, 3) - 1, "bilinear", "border", True
        )

    image, flow = normal(2, 3, 6, 7), 3 * normal(2, 2, 6, 7)
    y, dy, *gradients = step(warp, image, flow)
    ours, found = extension("resample2d_cuda"), [torch.zeros_like(t) for t in (y, image, flow)]
    with torch.no_grad():
        ours.forward(image, flow, found[0], 1, True)
        ours.backward(image, flow, dy, *found[1:], 1, True)
    torch.testing.assert_close(found, [y, *gradients])


def test_flownets_norm(normal):
    x = normal(2, 3, 6, 7)
    x[0, :, 0] = 0
    y, dy, dx = step(lambda x: x.norm(dim=1, keepdim=True), x)
    ours, found = extension("channelnorm_cuda"), [torch.zeros_like(t) for t in (y, x)]
    with torch.no_grad():
        ours.forward(x, found[0], 2)
        ours.backward(x, found[0], dy, found[1], 2)
    torch.testing.assert_close(found, [y, dx])


@pytest.mark.parametrize(
    ("name", "tensors", "options", "refused"),
    [
        ("correlation_cuda", 5, (4, 3, 4, 1, 2, 1), "kernel_size"),
        ("correlation_cuda", 5, (4, 1, 4, 2, 2, 1), "stride1"),
        ("correlation_cuda", 5, (4, 1, 4, 1, 3, 1), "stride2"),
        ("correlation_cuda", 5, (3, 1, 4, 1, 2, 1), "pad_size"),
        ("correlation_cuda", 5, (4, 1, 4, 1, 2, 0), "corr_multiply"),
        ("resample2d_cuda", 3, (2, True), "kernel_size"),
        ("resample2d_cuda", 3, (1, False), "bilinear"),
        ("resample2d_cuda", 3, (1, True), "input2"),
        ("channelnorm_cuda", 2, (1,), "norm_deg"),
    ],
)
def test_doubtful_arguments_are_refused(normal, name, tensors, options, refused):
    with pytest.raises(outboard.InvalidArgumentError, match=f"^{refused}: "):
        extension(name).forward(*normal(tensors, 1, 3, 5, 5), *options)


def test_extension_that_loads_stays(flow, monkeypatch):
    name = "correlation_cuda"
    (flow / name / "correlation_cuda.cc").write_text("int binding;")
    monkeypatch.setenv("OUTBOARD_TRUST_KERNELS", "1")
    monkeypatch.setattr(prebuilt, "_importer", lambda: flow / name / "layer.py")
    built = importlib.util.spec_from_file_location(name, flow / f"{name}{EXTENSION_SUFFIXES[0]}")
    assert prebuilt.redirect(name, built) is not built
    monkeypatch.setattr(importlib.util, "module_from_spec", lambda _: None)
    assert prebuilt.redirect(name, built) is built


def test_samplers_extension_and_mmcvs(normal):
    a, b = normal(2, 2, 3, 6, 7)
    y, dy, *gradients = step(lambda a, b: plain_torch.correlation(a, b, **SIZES), a, b)
    ours, sizes = extension(f"{SAMPLER}_backend"), [n for pair in SIZES.values() for n in pair]
    found = [ours.forward(a, b, *sizes), *ours.backward(a, b, dy, *sizes)]
    torch.testing.assert_close(found, [y, *gradients])

    names = "kH kW patchH patchW padH padW dilationH dilationW dilation_patchH dilation_patchW"
    named = dict(zip([*names.split(), "dH", "dW"], sizes, strict=True))
    found = list(map(torch.zeros_like, found))
    mmcv_correlation.correlation_forward(a, b, found[0], **named)
    mmcv_correlation.correlation_backward(dy, a, b, *found[1:], **named)
    torch.testing.assert_close(found, [y, *gradients])


def test_sampler_that_is_not_installed(normal):
    assert importlib.util.find_spec(SAMPLER) is None
    saved = pickle.dumps(import_module(SAMPLER).SpatialCorrelationSampler(**SIZES))
    assert b"outboard" not in saved
    a, b = normal(2, 2, 3, 6, 7)
    torch.testing.assert_close(pickle.loads(saved)(a, b), plain_torch.correlation(a, b, **SIZES))


def test_sampler_that_is_installed_stays(repository):
    write_tree(repository, {f"{SAMPLER}/__init__.py": "is_theirs = True"})
    assert import_module(SAMPLER).is_theirs


@pytest.mark.parametrize("device", ["cpu"])
def test_addons_correlation_cost(normal):
    tf = pytest.importorskip("tensorflow")
    from outboard.compat._tensorflow_addons.correlation_cost import correlation_cost

    a, b = normal(2, 2, 3, 13, 12)
    whole = plain_torch.correlation(a, b, 3, 3, dilation_patch=2).flatten(1, 2) / 27
    cost = tf.function(
        lambda a, b: correlation_cost(a, b, 3, 3, 2, 2, 0),
        input_signature=[tf.TensorSpec([None, 13, 12, 3], tf.float64)] * 2,
    )
    assert cost.get_concrete_function().structured_outputs.shape == [None, 9, 3, 2]
    found = cost(*(x.permute(0, 2, 3, 1).numpy() for x in (a, b)))
    torch.testing.assert_close(torch.tensor(found.numpy()), whole[:, :, 3:-3:2, 3:-3:2])
    with pytest.raises(outboard.InvalidArgumentError, match=r"^pad: is 1 with stride_1=2"):
        correlation_cost(a.numpy(), b.numpy(), 3, 3, 2, 2, 1)
