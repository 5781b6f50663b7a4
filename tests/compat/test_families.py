"""At either seam, each family's arguments keep their own meaning."""

import runpy
from importlib import import_module
from pathlib import Path

import pytest
import torch

import outboard
import outboard.torch as ops
from outboard.compat import _hook
from outboard.compat._pytorch import versions
from release import cases
from support import eventually, growth, upstream_checks

pytestmark = pytest.mark.usefixtures("server", "repository", "seam")

ROW = torch.tensor([[-1.0, 2.0]])
IMAGE = torch.arange(12.0).reshape(1, 1, 3, 4)
ROOT_2 = 2**0.5


@pytest.mark.parametrize("package", ["op", "basicsr.ops", "face_model.op"])
def test_calls_reach_the_server(server, device, seam, package, caplog):
    served = growth(server, "outboard_requests_total", operator="bias_act")
    y = import_module(package).FusedLeakyReLU(2).to(device)(ROW.to(device))
    torch.testing.assert_close(y.cpu(), torch.tensor([[-0.2, 2]]) * ROOT_2)
    assert eventually(lambda: served() == 1)
    assert (f"replaced {package}.fused_act" in caplog.text) == (seam == "functions")
    assert ("Activation" in y.grad_fn.name()) == (seam == "extension")


def test_second_argument_of_the_activation_module():
    assert import_module("op").FusedLeakyReLU(2, False).bias is None
    for module in "basicsr.ops", "face_model.op":
        layer = import_module(module).FusedLeakyReLU(2, 0.5)
        assert {k: v.tolist() for k, v in layer.state_dict().items()} == {"bias": [0, 0]}
        torch.testing.assert_close(layer(ROW), torch.tensor([[-0.5, 2]]) * ROOT_2)
    assert import_module("face_model.op").fused_leaky_relu(ROW, None, 0, 1, "cpu").tolist() == [
        [0, 2]
    ]


def test_a_pair_of_pads():
    one = torch.ones(1, 1)
    assert import_module("op").upfirdn2d(IMAGE, one, 1, 1, (2, 0)).shape[2:] == (5, 6)
    nvidias = import_module("torch_utils.ops.upfirdn2d")
    assert nvidias.upfirdn2d(IMAGE, one, 1, 1, (2, 0)).shape[2:] == (3, 8)


def test_results_can_be_viewed_as_the_extensions_can(device):
    image = torch.randn(2, 4, 5, 3, device=device).permute(0, 3, 1, 2)
    op = import_module("op")
    assert op.fused_leaky_relu(image, None, 1, 1).view(2, -1).equal(image.flatten(1))
    assert op.upfirdn2d(image, image.new_ones(1, 1)).view(2, -1).equal(image.flatten(1))


def test_extension_filters_each_minor_channel():
    x, kernel = torch.randn(2, 4, 5, 3), torch.rand(2, 3)
    extension = import_module("op.upfirdn2d").extension
    expected = ops.upfirdn2d(x.permute(0, 3, 1, 2), kernel, [2, 1], [1, 2], [1, 0, 2, 3])
    found = extension.upfirdn2d(x, kernel, 2, 1, 1, 2, 1, 0, 2, 3)
    torch.testing.assert_close(found, expected.permute(0, 2, 3, 1))


def test_empty_batch(device):
    x = torch.zeros(0, 3, 8, 8, device=device)
    b = torch.ones(3, device=device, requires_grad=True)
    for activate in (
        import_module("op").fused_leaky_relu,
        import_module("torch_utils.ops.bias_act").bias_act,
    ):
        y = activate(x, b)
        assert (y.shape, torch.autograd.grad(y.sum(), b)[0].tolist()) == (x.shape, [0, 0, 0])


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(
    ("up_taps", "down_taps", "settings"),
    [
        ([12], [12], {"up": 2, "down": 2, "padding": [9, 8, 11, 10], "clamp": 60}),
        ([24], [5, 6], {"up": 4, "down": 2, "padding": [-3, 23, 14, 9], "flip_filter": True}),
        # With these pads the gradient's signs are not shifted, just like a second derivative's.
        ([4], [3], {"up": 2, "down": 3, "padding": 3}),
        ([1, 1], [1, 1], {"slope": 0.5, "clamp": 0.7}),
    ],
)
def test_derivatives_of_filtered_lrelu(device, fused, up_taps, down_taps, settings, monkeypatch):
    module = import_module("torch_utils.ops.filtered_lrelu")
    monkeypatch.setattr(module, "FUSED", fused)
    if fused:  # No derivative may take the slow way.
        monkeypatch.setattr(module.extension, "filtered_lrelu_act_", None)
    fu, fd = upstream_checks.taps(*up_taps), upstream_checks.taps(*down_taps)
    inputs = upstream_checks.random(2, 2, 9, 11), upstream_checks.random(2)
    expected = upstream_checks.numbers(
        lambda x, b: ops.filtered_lrelu(x, fu, fd, b, **settings), *inputs
    )
    found = upstream_checks.numbers(
        lambda x, b: module.filtered_lrelu(x, fu.to(x), fd.to(x), b, **settings),
        *(x.to(device) for x in inputs),
    )
    for got, wanted in zip(found, expected, strict=True):
        torch.testing.assert_close(got, wanted, rtol=0, atol=1e-10 * wanted.abs().max())


def test_plugin_takes_the_slope_from_the_output():
    plugin, none = import_module("torch_utils.ops.bias_act").extension, torch.empty(0)
    y, dy = torch.tensor([[-0.5, 2, 4]]), torch.ones(1, 3)
    assert plugin.bias_act(dy, none, none, y, none, 1, 1, 3, 0.25, 2, 4).tolist() == [[0.5, 2, 0]]
    assert plugin.bias_act(dy, none, none, none, none, 1, 1, 1, 0, 2, 4).tolist() == [[2, 2, 2]]
    with pytest.raises(outboard.InvalidArgumentError, match="is 10"):
        plugin.bias_act(dy, none, none, none, none, 0, 1, 10, 0, 1, -1)


def test_mmcv_without_its_extension():
    blur = ops.setup_filter([1, 3, 3, 1])
    got = import_module("mmcv.ops.upfirdn2d").upsample2d(input=IMAGE, filter=blur)
    torch.testing.assert_close(got, ops.upsample2d(IMAGE, blur))
    got = import_module("mmcv.ops.filtered_lrelu").filtered_lrelu(
        -IMAGE, filter_down=blur, padding=2
    )
    torch.testing.assert_close(got, ops.filtered_lrelu(-IMAGE, fd=blur, padding=2))
    assert import_module("mmcv.ops.bias_act").bias_act(ROW, bias=ROW[0]).tolist() == [[-2, 4]]
    layer = import_module("mmcv.ops.fused_bias_leakyrelu").FusedBiasLeakyReLU(
        num_channels=2, scale=5
    )
    assert layer(ROW).tolist() == [[-1, 10]]
    with pytest.raises(outboard.Error, match="softnms cannot run, because mmcv's extension is not"):
        import_module("mmcv.ops").softnms()


def test_autocast_keeps_half_data_and_a_float_bias(device):
    bias = torch.full((2,), 0.5, device=device, requires_grad=True)
    with torch.autocast(device, torch.float16):
        y = import_module("op").fused_leaky_relu(ROW.to(device).half(), bias)
    torch.testing.assert_close(y.cpu(), torch.tensor([[-0.1414, 3.535]]).half())
    assert torch.autograd.grad(y.sum(), bias)[0].dtype == torch.float32


def test_what_a_release_pickled_gives_its_numbers(device):
    release = Path(cases.__file__).with_name("0.1.0")
    found = cases.numbers(cases.load(release / "drop-ins.pkl"), device)
    cases.assert_as_recorded(found, release / "drop-ins.npz")


def test_start_up_hook_knows_every_module(monkeypatch):
    monkeypatch.delenv("OUTBOARD_DROP_INS")
    monkeypatch.setattr("importlib.machinery.PathFinder.find_spec", lambda *_: None)
    triggers = runpy.run_path(str(_hook.SITE / "sitecustomize.py"))["_TRIGGERS"]
    assert {replacement.module for replacement in versions.REPLACEMENTS} <= triggers
