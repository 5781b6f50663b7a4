"""Stand-ins for PyTorch repositories, written from the operators' formulas.

They have upstream's signatures, and reach their extensions in upstream's ways, on any device. They
have no kernel sources, and no version that Outboard knows.
"""

_LOAD = """
import pathlib
from torch.utils import cpp_extension
_here = pathlib.Path(__file__).parent
try:
    extension = cpp_extension.load({name!r}, [_here / f for f in {files!r}], build_directory=_here)
except OSError:
    raise RuntimeError("nvcc failed") from None
"""
_GET_PLUGIN = """
import pathlib
from .. import custom_ops
extension = custom_ops.get_plugin({name!r}, {files!r}, source_dir=pathlib.Path(__file__).parent)
"""
_CUSTOM_OPS = """
import importlib
def get_plugin(module_name, sources, headers=None, source_dir=None):
    from torch.utils import cpp_extension
    files = [source_dir / name for name in sources]
    try:
        cpp_extension.load(module_name, files, build_directory=source_dir)
    except OSError:
        raise RuntimeError("nvcc failed") from None
    return importlib.import_module(module_name)
"""
_MMCV = "import importlib\nextension = importlib.import_module('mmcv._ext')\n"

_LINEAR = """
import torch
NONE = torch.empty(0)
class Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, apply, adjoint):
        ctx.pair = adjoint, apply
        return apply(x)
    @staticmethod
    def backward(ctx, dy):
        return Linear.apply(dy, *ctx.pair), None, None
def summed(dx, dim):
    return dx.movedim(dim, 0).reshape(dx.shape[dim], dx.numel() // dx.shape[dim]).sum(1)
def adjoint_pads(before, taps, size, result, up, down):
    return taps - 1 - before, size * up - result * down + before - up + 1
def pair(value):
    return (value, value) if isinstance(value, int) else tuple(value)
"""

_FUSED_ACT = """
class Activation(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, b, slope, scale):
        y = extension.{call}(x, NONE if b is None else b, NONE, 3, 0, slope, scale)
        kept = y.detach()
        ctx.slopes = lambda v: extension.{call}(v, NONE, kept, 3, 1, slope, scale)
        return y
    @staticmethod
    def backward(ctx, dy):
        dx = Linear.apply(dy, ctx.slopes, ctx.slopes)
        return dx, summed(dx, 1) if ctx.needs_input_grad[1] else None, None, None
def {function}(input, bias=None, negative_slope=0.2, scale=2 ** 0.5{device}):
    return Activation.apply(input, bias, negative_slope, scale)
class {layer}(torch.nn.Module):
    def __init__(self, {channel}, {bias}negative_slope=0.2, scale=2 ** 0.5{device}):
        super().__init__()
        wanted = locals().get("bias", True)
        self.bias = torch.nn.Parameter(torch.zeros({channel})) if wanted else None
        self.negative_slope, self.scale = negative_slope, scale
    def forward(self, input):
        return {function}(input, self.bias, self.negative_slope, self.scale)
"""

_UPFIRDN2D_OF_OP = """
def upfirdn2d(input, kernel, up=1, down=1, pad=(0, 0){device}):
    up, down, pads = pair(up), pair(down), (*pad, *pad)[:4]
    def run(x, taps, ux, uy, dx, dy, x0, x1, y0, y1):
        planes = x.reshape(-1, *x.shape[2:], 1)
        y = extension.upfirdn2d(planes, taps, ux, uy, dx, dy, x0, x1, y0, y1)
        return y.view(*x.shape[:2], *y.shape[1:3])
    def adjoint(dy):
        axes = zip(pads[::2], kernel.shape[::-1], input.shape[:1:-1], dy.shape[:1:-1], up, down)
        return run(dy, kernel.flip(0, 1), *down, *up, *(p for a in axes for p in adjoint_pads(*a)))
    return Linear.apply(input, lambda x: run(x, kernel, *up, *down, *pads), adjoint)
"""

_BIAS_ACT = """
NAMES = "linear relu lrelu tanh sigmoid elu selu softplus swish".split()
activation_funcs = {{
    name: dict(
        func=name,
        def_alpha=0.2 if name == "lrelu" else 0,
        def_gain=2 ** 0.5 if name in ("relu", "lrelu", "swish") else 1,
        cuda_idx=index,
    )
    for index, name in enumerate(NAMES, 1)
}}
class Activation(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, b, settings):
        ctx.save_for_backward(x, b)
        ctx.settings = settings
        return extension.bias_act(x, b, NONE, NONE, NONE, 0, *settings)
    @staticmethod
    def backward(ctx, dy):
        x, b = ctx.saved_tensors
        dx = Slope.apply(dy, x, b, ctx.settings)
        return dx, summed(dx, ctx.settings[0]) if b.requires_grad else None, None
class Slope(torch.autograd.Function):
    @staticmethod
    def forward(ctx, dy, x, b, settings):
        ctx.save_for_backward(dy, x, b)
        ctx.settings = settings
        return extension.bias_act(dy, b, x, NONE, NONE, 1, *settings)
    @staticmethod
    def backward(ctx, v):
        dy, x, b = ctx.saved_tensors
        hx = extension.bias_act(v, b, x, NONE, dy, 2, *ctx.settings)
        hb = summed(hx, ctx.settings[0]) if b.requires_grad else None
        return Slope.apply(v, x, b, ctx.settings), hx, hb, None
def bias_act({x}, {b}=None, dim=1, act="linear", alpha=None, gain=None, clamp=None, {last}):
    entry = activation_funcs[act]
    alpha = entry["def_alpha"] if alpha is None else alpha
    gain = entry["def_gain"] if gain is None else gain
    settings = dim, entry["cuda_idx"], alpha, gain, -1 if clamp is None else clamp
    return Activation.apply({x}, NONE if {b} is None else {b}, settings)
"""

_FOUR_PADS = """
def four(padding):
    padding = pair(padding)
    return padding if len(padding) == 4 else (padding[0],) * 2 + (padding[1],) * 2
def square(f, x):
    return x.new_ones(1, 1) if f is None else f.outer(f) if f.ndim == 1 else f
"""

_UPFIRDN2D = """
def upfirdn2d({x}, {f}, up=1, down=1, padding=0, flip_filter=False, gain=1, {last}):
    up, down, pads, taps = pair(up), pair(down), four(padding), square({f}, {x})
    def adjoint(dy):
        axes = zip(pads[::2], taps.shape[::-1], {x}.shape[:1:-1], dy.shape[:1:-1], up, down)
        others = [p for axis in axes for p in adjoint_pads(*axis)]
        return extension.upfirdn2d(dy, taps, *down, *up, *others, not flip_filter, gain)
    def apply(v):
        return extension.upfirdn2d(v, taps, *up, *down, *pads, flip_filter, gain)
    return Linear.apply({x}, apply, adjoint)
def _padded(x, f, padding, factors, rule):
    added = [p for axis in zip(square(f, x).shape[::-1], factors) for p in rule(*axis)]
    return [a + b for a, b in zip(four(padding), added)]
def filter2d({x}, {f}, padding=0, flip_filter=False, gain=1, {last}):
    return upsample2d({x}, {f}, 1, padding, flip_filter, gain)
def upsample2d({x}, {f}, up=2, padding=0, flip_filter=False, gain=1, {last}):
    up = pair(up)
    pads = _padded({x}, {f}, padding, up, lambda k, r: ((k + r - 1) // 2, (k - r) // 2))
    return upfirdn2d({x}, {f}, up, 1, pads, flip_filter, gain * up[0] * up[1])
def downsample2d({x}, {f}, down=2, padding=0, flip_filter=False, gain=1, {last}):
    pads = _padded({x}, {f}, padding, pair(down), lambda k, r: ((k - r + 1) // 2, (k - r) // 2))
    return upfirdn2d({x}, {f}, 1, down, pads, flip_filter, gain)
"""

# With FUSED false, it filters around the plugin's activation, as upstream does for float64.
_FILTERED_LRELU = """
from .upfirdn2d import upfirdn2d
FUSED = True
class Filtered(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, b, signs, fu, fd, up, down, pads, shift, gain, slope, clamp, flip):
        act, status, wanted = (*shift, gain, slope, clamp), -1, not signs.numel()
        if FUSED:
            y, made, status = extension.filtered_lrelu(
                x, fu, fd, b, signs, up, down, *pads, *act, flip, wanted
            )
        if status < 0:
            z = upfirdn2d(x + b[:, None, None], fu, up, 1, pads, flip, up ** 2)
            made = extension.filtered_lrelu_act_(z, signs, *act, wanted)
            y = upfirdn2d(z, fd, 1, down, 0, flip)
        others, moved = [], []
        for before, start, axis, tap in zip(pads[::2], shift, (3, 2), (-1, 0)):
            taps = fu.shape[tap] + fd.shape[tap] - 1
            others += adjoint_pads(before, taps, x.shape[axis], y.shape[axis], up, down)
            moved.append(start + before + 1 - fu.shape[tap])
        ctx.adjoint = (
            *(torch.zeros_like(b), made if wanted else signs, fd, fu, down, up, others, moved),
            *(gain * up ** 2 / down ** 2, slope, float("inf"), not flip),
        )
        return y
    @staticmethod
    def backward(ctx, dy):
        dx = Filtered.apply(dy, *ctx.adjoint)
        return dx, summed(dx, 1), *[None] * 11
def filtered_lrelu(
    {x}, {fu}=None, {fd}=None, {b}=None, up=1, down=1, padding=0, gain=2 ** 0.5, slope=0.2,
    clamp=None, flip_filter=False, {last}
):
    filters = [{x}.new_ones(1, 1) if f is None else f for f in ({fu}, {fd})]
    bias = {x}.new_zeros({x}.shape[1]) if {b} is None else {b}
    act = gain, slope, float("inf") if clamp is None else clamp, flip_filter
    return Filtered.apply({x}, bias, NONE, *filters, up, down, four(padding), (0, 0), *act)
"""

_GRID_SAMPLE = """
import torch
enabled = False
def _hats(coordinates, size):
    positions = ((coordinates[..., None] + 1) * size - 1) / 2
    return (1 - (positions - torch.arange(size, device=positions.device)).abs()).relu()
def grid_sample(input, grid):
    across, down = _hats(grid[..., 0], input.shape[3]), _hats(grid[..., 1], input.shape[2])
    return torch.einsum("ncyx,nijy,nijx->ncij", input, down, across)
"""

_NVIDIAS_NAMES = {"x": "x", "b": "b", "f": "f", "fu": "fu", "fd": "fd", "last": "impl='cuda'"}
_MMCVS_NAMES = {"x": "input", "b": "bias", "f": "filter", "fu": "filter_up", "fd": "filter_down"}


def nvidia(package):
    def plugin(name, kernel):
        return _GET_PLUGIN.format(name=f"{name}_plugin", files=[f"{name}.cpp", f"{kernel}.cu"])

    return {
        f"{package}/custom_ops.py": _CUSTOM_OPS,
        f"{package}/ops/grid_sample_gradfix.py": _GRID_SAMPLE,
        **_like_nvidias(f"{package}/ops", plugin, _NVIDIAS_NAMES),
    }


def _like_nvidias(package, extension, names):
    bodies = {
        "bias_act": ("bias_act", _BIAS_ACT),
        "upfirdn2d": ("upfirdn2d", _FOUR_PADS + _UPFIRDN2D),
        "filtered_lrelu": ("filtered_lrelu_wr", _FOUR_PADS + _FILTERED_LRELU),
    }
    return {
        f"{package}/{name}.py": extension(name, kernel) + _LINEAR + body.format(**names)
        for name, (kernel, body) in bodies.items()
    }


def op(package, bias="", device="", prebuilt=False):
    def extension(name, stem, built):
        if prebuilt:
            return f"from . import {built} as extension\n"
        return _LOAD.format(name=name, files=[f"{stem}.cpp", f"{stem}_kernel.cu"])

    names = {"call": "fused_bias_act", "function": "fused_leaky_relu", "layer": "FusedLeakyReLU"}
    return {
        f"{package}/__init__.py": "from .fused_act import FusedLeakyReLU, fused_leaky_relu\n"
        "from .upfirdn2d import upfirdn2d",
        f"{package}/fused_act.py": extension("fused", "fused_bias_act", "fused_act_ext")
        + _LINEAR
        + _FUSED_ACT.format(**names, channel="channel", bias=bias, device=device),
        f"{package}/upfirdn2d.py": extension("upfirdn2d", "upfirdn2d", "upfirdn2d_ext")
        + _LINEAR
        + _UPFIRDN2D_OF_OP.format(device=device),
    }


def _mmcv():
    names = dict.fromkeys(("call", "function"), "fused_bias_leakyrelu")
    names |= {"layer": "FusedBiasLeakyReLU", "channel": "num_channels", "bias": "", "device": ""}
    return {
        "mmcv/ops/__init__.py": _MMCV + "softnms = extension.softnms",
        "mmcv/ops/fused_bias_leakyrelu.py": _MMCV + _LINEAR + _FUSED_ACT.format(**names),
        **_like_nvidias(
            "mmcv/ops", lambda *_: _MMCV, {**_MMCVS_NAMES, "last": "use_custom_op=True"}
        ),
    }


FILES = {
    **nvidia("torch_utils"),
    **op("op", bias="bias=True, "),
    **op("basicsr/ops", prebuilt=True),
    **op("face_model/op", device=", device='cpu'"),
    **_mmcv(),
}
# The digests of the versions that they imitate.
IMITATED = {
    "torch_utils/ops/bias_act.py": "791b4cae5f825a58",
    "torch_utils/ops/upfirdn2d.py": "04a5667b26724d33",
    "torch_utils/ops/filtered_lrelu.py": "f94dbbc68da8735d",
    "torch_utils/ops/grid_sample_gradfix.py": "97a959f7c776d6f0",
    "op/fused_act.py": "3215daf1d1249fe5",
    "op/upfirdn2d.py": "bf0bcc2325ee96c0",
    "basicsr/ops/fused_act.py": "ad16c9e98a1b6c85",
    "basicsr/ops/upfirdn2d.py": "d3ff9876fac56562",
    "face_model/op/fused_act.py": "61a90b764b6588d7",
    "face_model/op/upfirdn2d.py": "ed8aea49eeb73e11",
    "mmcv/ops/bias_act.py": "b205679e82738320",
    "mmcv/ops/upfirdn2d.py": "87a1c3f018e4e1cb",
    "mmcv/ops/filtered_lrelu.py": "dab1551068f88759",
    "mmcv/ops/fused_bias_leakyrelu.py": "09f420da49243492",
}
