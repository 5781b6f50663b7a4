"""The drop-ins for whole layers give the same results, and step aside for whoever looks."""

import ast
import contextlib
import functools
import itertools
import types
from importlib import import_module
from unittest import mock

import pytest
import torch
from torch.autograd import grad
from torch.nn import functional

import outboard
from outboard._adapters.torch import eager, pruning
from outboard._core.errors import error_for, lost_server
from outboard.compat import _digests
from outboard.compat._layers import constants, readiness, recognising, serving, switch
from support import layer_repositories as imitations
from support import repositories

NETWORKS = imitations.NETWORKS


@pytest.fixture
def load(repository, known_versions, pass_for, monkeypatch):
    """Runs a module of networks, as unpickling does."""
    repositories.write_tree(repository, imitations.FILES)
    pass_for({repository / name: digest for name, digest in imitations.IMITATED_FILES.items()})
    own, of_syntax = (
        recognising.digests_in(ast.parse(NETWORKS + imitations.LOSS)),
        _digests.of_syntax,
    )
    aliases = {own[name]: digest for name, digest in imitations.IMITATED_DEFINITIONS.items()}
    monkeypatch.setattr(_digests, "of_syntax", lambda node: aliases.get(d := of_syntax(node), d))
    monkeypatch.setenv("OUTBOARD_LAYERS", "1")
    monkeypatch.setattr(serving, "_DEVICES", switch.devices())
    monkeypatch.setattr(serving, "_ASKED_FOR", switch.is_set())
    monkeypatch.setattr(pruning, "vetoes", [])
    with contextlib.closing(outboard.connect("embedded")):
        yield lambda source=NETWORKS: import_module("torch_utils.persistence").load(source)


@pytest.fixture
def calls(monkeypatch):
    """The layers' calls, each with whether its image was planar."""
    made, run = [], eager.TorchShortcut.run

    def noting(shortcut, inputs):
        if shortcut._call.operator in ("conv2d_resample", "modulated_conv2d"):
            made.append((shortcut._call.operator, shortcut._names, inputs[0].is_contiguous()))
        return run(shortcut, inputs)

    monkeypatch.setattr(eager.TorchShortcut, "run", noting)
    return made


def trained(networks, prepare=lambda _generator, _discriminator: None):
    """The scores, every gradient of a loss with a penalty, and the next random number."""
    generator, discriminator = networks.SynthesisNetwork(), networks.Discriminator()
    prepare(generator, discriminator)
    ws = torch.randn(2, 6, 5, requires_grad=True)
    scores = discriminator(generator(ws))
    (scores.sum() + grad(scores.sum(), ws, create_graph=True)[0].square().sum()).backward()
    parameters = [*generator.parameters(), *discriminator.parameters()]
    return [scores, *[p.grad for p in parameters if p.grad is not None], torch.rand(1)]


def assert_same_results(results, monkeypatch):
    torch.manual_seed(1)
    found = results()
    with monkeypatch.context() as patches:
        patches.setattr(serving, "_DEVICES", frozenset())
        torch.manual_seed(1)
        truths = results()
    for got, truth in zip(found, truths, strict=True):
        assert got.shape == truth.shape
        assert (got - truth).norm() <= 1e-4 * truth.norm()


def assert_as_without_us(networks, monkeypatch, *preparation):
    assert_same_results(lambda: trained(networks, *preparation), monkeypatch)


def with_derivatives(y, leaves, orders=2):
    found = last = [y]
    for _ in range(orders):
        loss = sum((tensor / 8).sin().sum() for tensor in last)
        found = [*found, *(last := grad(loss, leaves, create_graph=True, materialize_grads=True))]
    return found


def count_calls(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, spy := mock.Mock(wraps=getattr(owner, name)))
    return spy


@pytest.mark.parametrize("how", ["imported", "unpickled"])
def test_each_layer_is_one_call_and_images_stay_channels_last(load, calls, monkeypatch, how):
    networks = load() if how == "unpickled" else import_module("networks")
    networks.Discriminator()(networks.SynthesisNetwork()(torch.randn(2, 6, 5)))
    planar = [is_planar for _, _, is_planar in calls]
    assert planar == [True, *[False] * 7, True, *[False] * 6]
    assert_as_without_us(networks, monkeypatch)


def test_by_default_they_are_for_a_gpu_only(monkeypatch):
    monkeypatch.delenv("OUTBOARD_LAYERS", raising=False)
    assert switch.devices() == {"cuda"}
    monkeypatch.setenv("OUTBOARD_LAYERS", "")
    assert (switch.devices(), switch.is_set()) == ({"cuda"}, False)


@pytest.mark.parametrize("code", ["FAILED_PRECONDITION", "UNIMPLEMENTED"])
def test_by_default_they_leave_out_an_engine_that_cannot_convolve(load, monkeypatch, caplog, code):
    refusal = mock.Mock(side_effect=error_for(code, "cuDNN 9 is missing"))
    for name in "conv2d_resample", "modulated_conv2d":
        monkeypatch.setattr(outboard.torch, name, refusal)
    monkeypatch.setattr(serving, "_ASKED_FOR", False)
    monkeypatch.setenv("_OUTBOARD_SAID", "")
    assert_as_without_us(load(), monkeypatch)
    assert refusal.call_count == 1
    assert caplog.text.count("leaves the layers to PyTorch, because a trial failed: cuDNN 9") == 1


def test_a_lost_server_is_not_taken_for_one_that_cannot_convolve(load, monkeypatch):
    monkeypatch.setattr(outboard.torch, "conv2d_resample", mock.Mock(side_effect=lost_server("a")))
    monkeypatch.setattr(serving, "_ASKED_FOR", False)
    with pytest.raises(ConnectionError):
        trained(load())


def test_each_engine_passes_the_trial(engine, device):
    assert readiness.can_run_layers(torch.zeros(1, device=device).device)


def test_one_variable_turns_them_off(load, monkeypatch):
    monkeypatch.setenv("OUTBOARD_LAYERS", "0")
    assert load().Conv2dLayer.forward.__globals__["__name__"] == "networks.stored"


@pytest.mark.parametrize("watched", ["b4", "b8", "b4.conv0", "b8.conv1"])
@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook"])
def test_hooks_fire_and_can_view_what_they_get(load, monkeypatch, watched, kind):
    seen = []

    def hook(_layer, inputs, outputs=()):
        tensors = [*inputs, *(outputs if isinstance(outputs, tuple) else [outputs])]
        seen.append([t.view(-1) for t in tensors if torch.is_tensor(t) and t.shape[1:2] == (4,)])

    def prepare(*networks):
        for network in networks:
            getattr(network.get_submodule(watched), f"register_{kind}")(hook)

    assert_as_without_us(load(), monkeypatch, prepare)
    assert len(seen) == 4
    torch.testing.assert_close(seen[:2], seen[2:], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("is_watched", [False, True])
def test_styles_take_one_product_unless_a_hook_would_miss_its_own(load, monkeypatch, is_watched):
    network, seen = load().SynthesisNetwork(), []
    if is_watched:
        network.b8.torgb.affine.register_forward_hook(lambda *given: seen.append(given[2].shape))
    single, batched = (count_calls(monkeypatch, torch, name) for name in ("addmm", "baddbmm"))
    assert_same_results(lambda: [network(torch.randn(2, 6, 5))], monkeypatch)
    assert (single.call_count, batched.call_count) == ((8, 0) if is_watched else (0, 1))
    assert seen == [(2, 4)] * 2 * is_watched


def test_a_network_that_first_ran_in_inference_mode_can_be_trained(load, monkeypatch):
    constants._cached.cache_clear()
    with torch.inference_mode():
        (networks := load()).SynthesisNetwork()(torch.randn(2, 6, 5))
    assert_as_without_us(networks, monkeypatch)


@pytest.mark.parametrize("is_hidden", [False, True])
@pytest.mark.parametrize("is_watched", [False, True])
def test_parameters_may_change_before_the_backward_pass(load, is_hidden, is_watched):
    """Optimisers that write to `data` are hidden from autograd's check."""
    networks = load()
    both = torch.nn.Sequential(networks.SynthesisNetwork(), networks.Discriminator())
    for layer in both.modules() if is_watched else ():
        layer.register_forward_hook(lambda *_: None)
    leaves = [ws := torch.randn(2, 6, 5, requires_grad=True), *both.parameters()]
    loss = both(ws).sum()
    truths = grad(loss, leaves, retain_graph=True, materialize_grads=True)
    with torch.no_grad():
        for parameter in both.parameters():
            (parameter.data if is_hidden else parameter).add_(1)
    torch.testing.assert_close(grad(loss, leaves, materialize_grads=True), truths, rtol=0, atol=0)


def test_a_third_derivative(load, calls, monkeypatch):
    network, ws = load().SynthesisNetwork(), torch.randn(2, 6, 5, requires_grad=True)
    leaves = ws, network.b4.conv0.weight
    assert_same_results(lambda: with_derivatives(network(ws), leaves, 3), monkeypatch)
    assert calls


@pytest.mark.parametrize("noise", [(2, 1, 4, 5), (4, 5)])
@pytest.mark.usefixtures("load")
def test_fma(monkeypatch, noise):
    fma = import_module("torch_utils.ops.fma").fma
    leaves = [torch.randn(s, requires_grad=True) for s in ((2, 3, 4, 5), (2, 3, 1, 1), noise)]
    assert "ScaledPlanes" in fma(*leaves).grad_fn.name()
    assert_same_results(lambda: with_derivatives(fma(*leaves), leaves), monkeypatch)


@pytest.mark.parametrize(("group_size", "features"), [(2, 1), (3, 2), (None, 1), (8, 4), (1, 1)])
def test_minibatch_deviation(load, monkeypatch, group_size, features):
    layer, x = load().MinibatchStdLayer(), torch.randn(6, 4, 3, 2, requires_grad=True)
    layer.group_size, layer.num_channels = group_size, features
    assert layer(x.to(memory_format=torch.channels_last)).is_contiguous()
    assert_same_results(lambda: with_derivatives(layer(x), x), monkeypatch)


@pytest.mark.usefixtures("load")
def test_statistics_are_added_up(monkeypatch):
    statistics = import_module("torch_utils.training_stats")
    originals = count_calls(monkeypatch, torch, "stack")
    for values in [[1.0], [2.0]], [0.0, -4.0], 3.0:
        value = torch.tensor(values, requires_grad=True)
        assert statistics.report("name", value) is value
    assert statistics._counters["name"][value.device].tolist() == [5, 2, 30]
    assert originals.call_count == 1


@pytest.mark.parametrize("how", ["plainly", "with the average", "with a hook"])
def test_styles_are_mixed_without_reading_a_tensor(load, monkeypatch, how):
    loss, mapping, seen = (
        import_module("networks.loss").StyleGAN2Loss(),
        load().MappingNetwork(),
        [],
    )
    loss.G = types.SimpleNamespace(mapping=mapping, synthesis=lambda ws, update_emas: ws.square())
    loss.style_mixing_prob = 0.6
    if how == "with a hook":
        mapping.fc.register_forward_hook(lambda *given: seen.append(len(given[2])))

    def results():
        for _ in range(8):
            images, ws = loss.run_G(torch.randn(4, 3), torch.randn(4, 2), "average" in how)
            yield from (ws, *grad(images.sum(), mapping.fc.weight), mapping.w_avg.clone())

    with monkeypatch.context() as patches:
        for reading in "__bool__", "__int__", "__index__", "item":
            patches.setattr(torch.Tensor, reading, None)
        products = count_calls(patches, torch, "addmm")
        list(results())
    assert products.call_count == (8 if how == "plainly" else 16)
    assert set(seen) <= {4}
    assert_same_results(lambda: list(results()), monkeypatch)


def test_a_block_that_the_script_calls_gives_planes(load):
    networks = load()
    x, ws = torch.randn(2, 7, 2, 2), torch.randn(2, 3, 5)
    assert networks.SynthesisNetwork().b4(x, x[:, :3], ws)[0].is_contiguous()
    assert networks.Discriminator().b8(None, torch.randn(2, 3, 8, 8))[0].is_contiguous()


@pytest.mark.parametrize(
    "path",
    [
        "modulated_conv2d",
        "bias_act.bias_act",
        "conv2d_resample.conv2d_resample",
        "Conv2dLayer.forward",
        "FullyConnectedLayer.forward",
    ],
)
def test_a_patched_function_is_called(load, monkeypatch, path):
    networks, (*owners, name) = load(), path.split(".")
    owner = functools.reduce(getattr, owners, networks)
    original, counter = getattr(owner, name), itertools.count()

    @functools.wraps(original)
    def halved(*arguments, **options):
        next(counter)
        return original(*arguments, **options) / 2

    setattr(owner, name, halved)
    assert_as_without_us(networks, monkeypatch)
    assert next(counter) > 0


def test_a_changed_activation_is_honoured(load, monkeypatch):
    networks = load()
    networks.bias_act.activation_funcs["lrelu"]["def_alpha"] = 0.6
    assert_as_without_us(networks, monkeypatch)


def test_a_fork_keeps_its_layer_and_gains_from_the_pieces(load, calls, monkeypatch):
    networks = load(
        NETWORKS.replace("self.noise_strength * torch", "2 * self.noise_strength * torch")
    )
    networks.SynthesisNetwork()(torch.randn(2, 6, 5))
    assert ["b" in names for _, names, _ in calls] == [False, True, *[False, False, True] * 2]
    assert_as_without_us(networks, monkeypatch)


@pytest.mark.parametrize("rebinding", ["modulated_conv2d = print", "from math import *"])
def test_a_name_that_may_be_rebound_is_not_recognised(rebinding):
    assert "modulated_conv2d" in recognising.digests_in(ast.parse(NETWORKS))
    assert "modulated_conv2d" not in recognising.digests_in(ast.parse(NETWORKS + rebinding))


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
@pytest.mark.parametrize(("stride", "padding"), [(1, 0), (1, (2, 1)), (2, 0), (2, 1), (3, (0, 3))])
@pytest.mark.usefixtures("load")
def test_the_gradient_fix_is_pytorchs_convolution(calls, name, stride, padding):
    fix = import_module("torch_utils.ops.conv2d_gradfix")
    leaves = [torch.randn(s).double().requires_grad_() for s in ((2, 3, 9, 8), (3, 3, 3, 2), (3,))]

    def results(module):
        y = getattr(module, name)(*leaves, stride, padding)
        return y, grad(
            grad(y.square().sum(), leaves[0], create_graph=True)[0].square().sum(), leaves
        )

    torch.testing.assert_close(results(fix), results(functional))
    assert calls


def test_no_weight_gradients_is_honoured(load):
    layer, fix = load().Conv2dLayer(3, 4), import_module("torch_utils.ops.conv2d_gradfix")
    for disabled in True, False:
        fix.weight_gradients_disabled = disabled
        layer(torch.randn(2, 3, 4, 4)).sum().backward()
        assert (layer.weight.grad is None, layer.bias.grad is None) == (disabled, False)


@pytest.mark.parametrize("allowed", [False, True])
def test_the_scripts_choices_for_cudnn_are_followed(allowed):
    with torch.backends.cudnn.flags(allow_tf32=allowed, deterministic=not allowed):
        assert serving.cudnn_options() == {"allow_tf32": allowed, "deterministic": not allowed}
