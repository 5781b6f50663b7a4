"""The stand-ins for deformable attention's extensions, and torchvision's answers for mmcv."""

import sys
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader
from types import ModuleType

import pytest
import torch

import outboard
from support import eventually, growth, plain_torch
from support.repositories import write_tree

pytestmark = pytest.mark.timeout(120)

SHAPES, STARTS = [[4, 5], [2, 3]], [0, 20]
FUNCTION = """
import torch
class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value, shapes, starts, at, weights):
        ctx.save_for_backward(value, shapes, starts, at, weights)
        return extension.ms_deform_attn_forward(value, shapes, starts, at, weights, {step}64)
    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, dy):
        value, _, _, at, weights = ctx.saved_tensors
        {backward}
        return found[0], None, None, found[1], found[2]
"""
RETURNING = FUNCTION.format(
    step="", backward="found = extension.ms_deform_attn_backward(*ctx.saved_tensors, dy, 64)"
)
WRITING = FUNCTION.format(
    step="im2col_step=",
    backward="found = [torch.zeros_like(t) for t in (value, at, weights)]; "
    "extension.ms_deform_attn_backward(*ctx.saved_tensors, dy, *found, im2col_step=64)",
)
# Each repository's module with its text, and a file of its kernels with a known digest.
REPOSITORIES = {
    "detr": (
        "detr.ops.functions.attention",
        "import MultiScaleDeformableAttention as extension" + RETURNING,
        {"detr/ops/src/cuda/ms_deform_im2col_cuda.cuh": "6714ef324ae75e47"},
    ),
    "groundingdino": (
        "groundingdino.models.attention",
        "from groundingdino import _C as extension" + RETURNING,
        {"groundingdino/models/csrc/MsDeformAttn/ms_deform_attn_cuda.cu": "1e55f07529ab1da9"},
    ),
    "mmcv": (
        "mmcv.ops.attention",
        "from mmcv import _ext as extension" + WRITING,
        {"mmcv/ops/csrc/common/cuda/ms_deform_attn_cuda_kernel.cuh": "0e0dac4b4976ec60"},
    ),
}


@pytest.fixture
def load(repository, pass_for):
    def imported(name, is_known=True):
        module, text, kernels = REPOSITORIES[name]
        files = {f"{module.replace('.', '/')}.py": text, f"{name}/__init__.py": ""}
        write_tree(repository, files | dict.fromkeys(kernels, "int kernel;"))
        if is_known:
            pass_for({repository / file: digest for file, digest in kernels.items()})
        return import_module(module)

    yield imported
    sys.modules.pop("MultiScaleDeformableAttention", None)


def results(function, device, tables=(SHAPES, STARTS)):
    torch.manual_seed(1)
    shapes = (2, 26, 3, 8), (2, 5, 3, 2, 4, 2), (2, 5, 3, 2, 4)
    value, at, weights = (torch.rand(s).to(device).requires_grad_() for s in shapes)
    y = function(value, *tables, at, weights)
    return y, torch.autograd.grad(y.transpose(1, 2).sin().sum(), (value, at, weights))


def through(module, device):
    tables = [torch.tensor(table, device=device) for table in (SHAPES, STARTS)]
    return results(module.Attention.apply, device, tables)


@pytest.mark.parametrize("name", REPOSITORIES)
def test_repositorys_own_function_gives_the_formula(server, device, load, name):
    calls = growth(server, "outboard_requests_total", operator="ms_deform_attn")
    truth = results(plain_torch.ms_deform_attn, device)
    torch.testing.assert_close(through(load(name), device), truth, rtol=1e-5, atol=1e-4)
    assert eventually(lambda: calls() == 1)


@pytest.mark.parametrize("name", REPOSITORIES)
def test_changed_kernel_gets_no_stand_in(load, name, caplog):
    with pytest.raises((ImportError, outboard.Error), match=r"Attention|_C|cannot run.*differs"):
        through(load(name, is_known=False), "cpu")
    assert "differs from the versions that Outboard knows" in caplog.text


def test_mmcvs_other_operators_outlive_a_changed_kernel(server, load):
    load("mmcv", is_known=False)
    assert import_module("mmcv.ops.bias_act").bias_act(torch.ones(1, 1), gain=3).item() == 3


@pytest.mark.parametrize("loads", [True, False])
@pytest.mark.parametrize(
    ("name", "binary"),
    [
        ("detr", "MultiScaleDeformableAttention"),
        ("groundingdino", "groundingdino/_C"),
        ("mmcv", "mmcv/_ext"),
    ],
)
def test_built_extension_is_kept_if_it_loads(repository, load, monkeypatch, name, binary, loads):
    write_tree(repository, {binary + EXTENSION_SUFFIXES[0]: "for another PyTorch"})
    built = ModuleType(binary.replace("/", "."))
    built.softnms = None
    if loads:
        create = ExtensionFileLoader.create_module
        monkeypatch.setattr(
            ExtensionFileLoader,
            "create_module",
            lambda self, spec: built if spec.name == built.__name__ else create(self, spec),
        )
    assert (load(name).extension is built) == loads


def test_backward_is_deterministic_when_pytorch_asks(server, device, load, monkeypatch):
    from outboard._adapters.torch import eager

    asked, apply = [], eager.apply
    monkeypatch.setattr(eager, "apply", lambda call, *a: asked.append(call) or apply(call, *a))
    torch.use_deterministic_algorithms(True)
    try:
        through(load("detr"), device)
    finally:
        torch.use_deterministic_algorithms(False)
    assert asked[-1].operator == "ms_deform_attn_grad"
    assert asked[-1].attributes == {"deterministic": True}


def test_boxes_are_refused_where_torchvision_cannot_answer(repository, monkeypatch):
    import_module("mmcv.ops")
    extension = import_module("mmcv._ext")
    monkeypatch.setitem(sys.modules, "torchvision.ops", None)
    with pytest.raises(outboard.Error, match=r"^nms cannot run.*install torchvision"):
        extension.nms(torch.ones(1, 4), torch.ones(1), iou_threshold=0.5, offset=0)
    with pytest.raises(outboard.Error, match=r"only for pool_mode='avg'"):
        extension.roi_align_forward(*[torch.ones(1)] * 5, 1, 1, 1.0, 0, 0, True)


@pytest.mark.parametrize(("gamma", "alpha"), [(2.0, 0.25), (0.5, 0.6), (0.0, 1.0)])
def test_mmcvs_focal_loss_gives_the_formula(repository, device, gamma, alpha):
    import_module("mmcv.ops")
    extension = import_module("mmcv._ext")
    logits = (4 * torch.randn(9, 3, device=device)).double().requires_grad_()
    target = torch.arange(9, device=device) % 4
    p = logits.sigmoid()
    truth = -torch.where(
        torch.nn.functional.one_hot(target)[:, :3].bool(),
        alpha * (1 - p) ** gamma * p.log(),
        (1 - alpha) * p**gamma * (1 - p).log(),
    )
    given = logits.detach(), target, logits.new_empty(0)
    losses, slopes = torch.zeros_like(logits), torch.zeros_like(logits)
    extension.sigmoid_focal_loss_forward(*given, losses, gamma=gamma, alpha=alpha)
    extension.sigmoid_focal_loss_backward(*given, slopes, gamma=gamma, alpha=alpha)
    torch.testing.assert_close((losses, slopes), (truth, *torch.autograd.grad(truth.sum(), logits)))
    for others in (target - 1, given[2]), (target + 1, given[2]), (target, p[0]):
        with pytest.raises(outboard.Error, match="only targets from 0 to 3, and no weights"):
            extension.sigmoid_focal_loss_forward(given[0], *others, losses, gamma, alpha)
