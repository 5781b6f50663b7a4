"""The stand-ins for DCNv2's, BasicSR's and mmcv's deformable convolutions."""

import functools
import sys
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader
from types import ModuleType

import pytest
import torch

import outboard
import outboard.torch as ops
from support import deformable
from support.deformable import LEAVES, assert_within
from support.repositories import write_tree

pytestmark = [pytest.mark.timeout(120), pytest.mark.usefixtures("server")]

SOURCES = {
    "deform_conv_ext.cpp": "37b348ce12b26373",
    "deform_conv_cuda.cpp": "d52f17c95c038fb7",
    "deform_conv_cuda_kernel.cu": "e86655c94b61f21a",
}
CALL = "\ndef unused(): extension.{}({})"
# Each repository's module with its text, and files of its kernels with known digests.
REPOSITORIES = {
    "dcn": (
        "dcn.dcn_v2",
        "import _ext as extension" + CALL.format("dcn_v2_forward", "0, " * 14),
        {"dcn/src/cuda/dcn_v2_im2col_cuda.cu": "59e0e1c8183419c1"},
    ),
    "restoring": (
        "restoring.dcn.deform_conv",
        "from . import deform_conv_ext as extension"
        + CALL.format("modulated_deform_conv_forward", "0, " * 19),
        {f"restoring/dcn/src/{name}": digest for name, digest in SOURCES.items()},
    ),
    "compiling": (
        "compiling.deform_conv",
        "import pathlib, torch.utils.cpp_extension as cpp\n"
        "extension = cpp.load('deform_conv', list(pathlib.Path(__file__).parent.glob('src/*')))",
        {f"compiling/src/{name}": digest for name, digest in SOURCES.items()},
    ),
    "mmcv": (
        "mmcv.ops.deform_conv",
        "from mmcv import _ext as extension",
        {"mmcv/ops/csrc/common/cuda/deform_conv_cuda_kernel.cuh": "5b16591ca1187777"},
    ),
}
LAYER = {
    "taps": (2, 3),
    "offset_groups": 3,
    "stride": (2, 1),
    "padding": (1, 2),
    "dilation": (1, 2),
}
SIZES = 2, 3, 2, 1, 1, 2, 1, 2


@pytest.fixture
def extension_of(repository, pass_for):
    def imported(name, is_known=True):
        module, text, kernels = REPOSITORIES[name]
        files = {f"{module.replace('.', '/')}.py": text, f"{name}/__init__.py": ""}
        write_tree(repository, files | {f: f"int v{digest};" for f, digest in kernels.items()})
        if is_known:
            pass_for({repository / file: digest for file, digest in kernels.items()})
        return import_module(module).extension

    yield imported
    sys.modules.pop("_ext", None)


def layer(device, groups, **changes):
    """Its operands, their results, and the dy behind those. Some taps meet the edge exactly."""
    arguments = deformable.operands((2, 6, 7, 8), 4, groups=groups, device=device, **LAYER)
    arguments["offset"][0].round_()
    arguments |= changes
    truth = deformable.results(functools.partial(deformable.deform_conv2d, edge="open"), arguments)
    return [arguments[name] for name in LEAVES], truth, deformable.pattern_like(truth["y"])


def test_dcn_v2(device, extension_of):
    extension = extension_of("dcn")
    (x, offset, w, b, mask), truth, dy = layer(device, 1)
    y = extension.dcn_v2_forward(x, w, b, offset, mask, *SIZES, 3)
    found = extension.dcn_v2_backward(x, w, b, offset, mask, dy, *SIZES, 3)
    names = "y", "input", "offset", "mask", "weight", "bias"
    assert_within(2e-6, dict(zip(names, (y, *found), strict=True)), truth)


@pytest.mark.parametrize("no_trans", [0, 1])
def test_dcn_v2s_pooling_takes_offsets_for_more_boxes(device, extension_of, no_trans):
    extension, numbers = extension_of("dcn"), (no_trans, 0.5, 4, 1, 3, 2, 4, 0.1)
    x, trans = (torch.rand(shape, device=device) for shape in ((2, 4, 9, 9), (5, 2, 2, 2)))
    rois = torch.tensor([[1.0, 2, 2, 11, 13], [0, 90, 90, 99, 99]], device=device)
    y, count = extension.dcn_v2_psroi_pooling_forward(x, rois, trans, *numbers)
    found = extension.dcn_v2_psroi_pooling_backward(y, x, rois, trans, count, *numbers)
    assert count.dtype == x.dtype
    assert count.mean((1, 2, 3)).tolist() == [16, 0]
    leaves = x.requires_grad_(), trans.requires_grad_()
    options = {"pooled_size": 3, "part_size": 2, "sample_per_part": 4, "trans_std": 0.1}
    moves = None if no_trans else trans[:2]
    truth = ops.deformable_psroi_pooling(x, rois, moves, spatial_scale=0.5, **options)
    gradients = torch.autograd.grad(truth, leaves, y, materialize_grads=True)
    torch.testing.assert_close((y, *found), (truth, *gradients))


def modulated(extension, tensors, dy, with_bias=True):
    x, offset, w, b, mask = tensors
    y, none, rest = torch.empty_like(dy), x.new_empty(0), (*SIZES, 2, 3, with_bias)
    dx, doffset, dw, db, dmask = found = [torch.zeros_like(t) for t in tensors]
    extension.modulated_deform_conv_forward(x, w, b, none, offset, mask, y, none, *rest)
    extension.modulated_deform_conv_backward(
        x, w, b, none, offset, mask, none, dx, dw, db, doffset, dmask, dy, *rest
    )
    return {"y": y, **dict(zip(LEAVES, found, strict=True))}


@pytest.mark.parametrize("name", ["restoring", "compiling", "mmcv"])
def test_modulated(device, extension_of, name):
    tensors, truth, dy = layer(device, 2)
    assert_within(2e-6, modulated(extension_of(name), tensors, dy), truth)


def test_modulated_ignores_a_stand_in_for_the_bias(device, extension_of):
    tensors, truth, dy = layer(device, 2, bias=None)
    tensors[3] = dy.new_ones(1)
    found = modulated(extension_of("restoring"), tensors, dy, with_bias=False)
    assert found.pop("bias").tolist() == [0]
    assert_within(2e-6, found, truth)


def test_only_mmcv_reads_the_start_of_larger_offsets(device, extension_of):
    def enlarged(tensor, filler):
        rest = torch.full_like(tensor, filler).flatten(1).repeat(1, 3)
        shape = *tensor.shape[:2], *(2 * size for size in tensor.shape[2:])
        return torch.cat([tensor.flatten(1), rest], 1).view(shape)

    (x, offset, w, b, mask), truth, dy = layer(device, 2)
    tensors = x, enlarged(offset, 7), w, b, enlarged(mask, 7)
    truth |= {name: enlarged(truth[name], 0) for name in ("offset", "mask")}
    assert_within(2e-6, modulated(extension_of("mmcv"), tensors, dy), truth)
    with pytest.raises(outboard.InvalidArgumentError, match=r"^offset: "):
        modulated(extension_of("restoring"), tensors, dy)


def test_unmodulated_adds_to_some_gradients(device, extension_of):
    extension = extension_of("mmcv")
    (x, offset, w, _, _), truth, dy = layer(device, 2, bias=None, mask=None)
    sizes = {"kW": 3, "kH": 2, "dW": 1, "dH": 2, "padW": 2, "padH": 1, "dilationW": 2}
    sizes |= {"dilationH": 1, "group": 2, "deformable_group": 3, "im2col_step": 2}
    y, dx, doffset, dw = map(torch.ones_like, (dy, x, offset, w))
    extension.deform_conv_forward(x, w, offset, y, None, None, **sizes)
    extension.deform_conv_backward_input(x, offset, dy, dx, doffset, w, None, **sizes)
    extension.deform_conv_backward_parameters(x, offset, dy, dw, None, None, scale=3, **sizes)
    assert_within(2e-6, {"y": y, "input": dx - 1, "offset": doffset, "weight": (dw - 1) / 3}, truth)
    for name, change in ("weight", {"group": 1}), ("offset", {"deformable_group": 1}):
        with pytest.raises(outboard.InvalidArgumentError, match=f"^{name}: has shape"):
            extension.deform_conv_forward(x, w, offset, y, None, None, **sizes | change)


@pytest.mark.parametrize("name", ["dcn", "restoring"])
def test_changed_kernel_gets_no_stand_in(extension_of, name, caplog):
    with pytest.raises(ImportError, match="_ext"):
        extension_of(name, is_known=False)
    assert "differs from the versions that Outboard knows" in caplog.text


def test_anothers_ext_is_still_missing(repository, caplog):
    write_tree(repository, {"boxes.py": "import _ext\n_ext.nms(1)"})
    with pytest.raises(ModuleNotFoundError, match="_ext"):
        import_module("boxes")
    assert not caplog.text


@pytest.mark.parametrize("loads", [True, False])
@pytest.mark.parametrize(
    ("name", "binary"), [("dcn", "_ext"), ("restoring", "restoring/dcn/deform_conv_ext")]
)
def test_built_extension_is_kept_if_it_loads(
    repository, extension_of, monkeypatch, name, binary, loads
):
    write_tree(repository, {binary + EXTENSION_SUFFIXES[0]: "for another PyTorch"})
    built, create = ModuleType(binary.replace("/", ".")), ExtensionFileLoader.create_module
    monkeypatch.setattr(
        ExtensionFileLoader,
        "create_module",
        lambda self, spec: built if loads and spec.name == built.__name__ else create(self, spec),
    )
    assert (extension_of(name) is built) == loads


@pytest.mark.parametrize("is_patched", [False, True])
def test_basicsr_gets_ours_for_torchvisions_function(device, repository, monkeypatch, is_patched):
    home, operators = ModuleType("torchvision.ops.deform_conv"), ModuleType("torchvision.ops")
    exec("def deform_conv2d(*arguments, **options): return 'original'", vars(home))
    operators.deform_conv2d = (lambda **_: "patched") if is_patched else home.deform_conv2d
    for module in home, operators:
        monkeypatch.setitem(sys.modules, module.__name__, module)
    write_tree(repository, {"basicsr/archs/arch_util.py": "class DCNv2Pack: pass"})
    import_module("basicsr.archs.arch_util")
    arguments = deformable.operands((1, 2, 4, 4), 3, device=device)
    if is_patched:
        assert operators.deform_conv2d(**arguments) == "patched"
        return
    truth = deformable.deform_conv2d(**arguments)
    torch.testing.assert_close(operators.deform_conv2d(**arguments), truth)
    assert operators.deform_conv2d(**arguments | {"stride": 0}) == "original"
    with torch.autocast(device):
        assert operators.deform_conv2d(**arguments) == "original"
