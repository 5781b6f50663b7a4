"""A stand-in for NVIDIA's networks, with upstream's attributes, written from the formulas."""

_OPERATORS = {
    "torch_utils/persistence.py": """
        import inspect, sys, types
        def _module_to_src(module):
            return getattr(module, "SOURCE", None) or inspect.getsource(module)
        def persistent_class(cls):
            return type(cls.__name__, (cls,), {"__module__": cls.__module__})
        def load(source):
            sys.modules["networks.stored"] = module = types.ModuleType("networks.stored")
            module.SOURCE = source
            exec(source, vars(module))
            return module
    """,
    "torch_utils/training_stats.py": """
        import torch
        _counters = {}
        def report(name, value):
            moments = torch.stack([value.double().pow(k).sum().detach() for k in range(3)])
            _counters.setdefault(name, {value.device: 0 * moments})[value.device] += moments
            return value
    """,
    "torch_utils/ops/fma.py": "def fma(a, b, c): return a * b + c",
    "torch_utils/ops/conv2d_gradfix.py": """
        from torch.nn import functional
        enabled, weight_gradients_disabled = True, False
        def conv2d(*arguments, **options): return functional.conv2d(*arguments, **options)
        def conv_transpose2d(*arguments, **options):
            return functional.conv_transpose2d(*arguments, **options)
    """,
    "torch_utils/ops/conv2d_resample.py": """
        from support import modulated
        from . import conv2d_gradfix, upfirdn2d
        def conv2d_resample(x, w, *arguments, **options):
            return modulated.conv2d_resample(x, w, *arguments, **options).contiguous()
    """,
}

NETWORKS = """
import torch
from support import modulated
from torch_utils import persistence
from torch_utils.ops import bias_act, conv2d_resample, fma, upfirdn2d

def modulated_conv2d(x, weight, styles, noise=None, resample_filter=None, **options):
    return modulated.modulated_conv2d(x, weight, styles, noise, f=resample_filter, **options)

@persistence.persistent_class
class FullyConnectedLayer(torch.nn.Module):
    def __init__(self, inputs, outputs, activation="linear"):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(outputs, inputs))
        self.bias = torch.nn.Parameter(torch.randn(outputs))
        self.activation, self.weight_gain, self.bias_gain = activation, 0.4, 0.7
    def forward(self, x):
        x = x @ (self.weight * self.weight_gain).T
        return bias_act.bias_act(x, self.bias * self.bias_gain, act=self.activation)

def normalize_2nd_moment(x):
    return torch.nn.functional.rms_norm(x, x.shape[1:])

@persistence.persistent_class
class MappingNetwork(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.z_dim, self.c_dim, self.num_ws, self.fc = 3, 2, 6, FullyConnectedLayer(5, 5, "lrelu")
        self.register_buffer("w_avg", torch.zeros(5))
    def forward(self, z, c, update_emas=False):
        w = self.fc(torch.cat([normalize_2nd_moment(z), c], 1))
        if update_emas:
            self.w_avg.copy_(w.detach().mean(0))
        return torch.stack([w] * self.num_ws, 1)

@persistence.persistent_class
class MinibatchStdLayer(torch.nn.Module):
    def forward(self, x):
        groups = len(x) // min(self.group_size or len(x), len(x))
        spreads = [x[i % groups :: groups].var(0, correction=0) for i in range(len(x))]
        spreads = (torch.stack(spreads) + 1e-8).sqrt().reshape(len(x), self.num_channels, -1)
        return torch.cat([x, spreads.mean(2)[:, :, None, None] * torch.ones(x.shape[2:])], 1)

class Base(torch.nn.Module):
    def __init__(self, inputs=1, outputs=1, size=1, **attributes):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(outputs, inputs, size, size))
        self.bias = torch.nn.Parameter(torch.randn(outputs))
        self.noise_strength = torch.nn.Parameter(torch.tensor(0.3))
        self.affine = FullyConnectedLayer(5, inputs)
        self.register_buffer("resample_filter", torch.tensor([1.0, 3, 3, 1]) / 8)
        usual = dict(up=1, down=1, padding=size // 2, weight_gain=0.2, conv_clamp=3, use_noise=True)
        usual |= dict(activation="lrelu", act_gain=1.4, use_fp16=False, channels_last=False)
        for name, value in (usual | attributes).items():
            setattr(self, name, value)
    def activated(self, x, gain):
        clamp = self.conv_clamp and self.conv_clamp * gain
        options = dict(act=self.activation, gain=self.act_gain * gain, clamp=clamp)
        return bias_act.bias_act(x.contiguous(), self.bias, **options)

@persistence.persistent_class
class Conv2dLayer(Base):
    def forward(self, x, gain=1):
        geometry = self.resample_filter, self.up, self.down, self.padding, 1, self.up == 1
        x = conv2d_resample.conv2d_resample(x, self.weight * self.weight_gain, *geometry)
        return self.activated(x, gain)

@persistence.persistent_class
class SynthesisLayer(Base):
    def forward(self, x, w, noise_mode="random", fused_modconv=True, gain=1):
        noise = self.noise_strength * torch.randn(len(x), 1, self.resolution, self.resolution)
        geometry = dict(up=self.up, padding=self.padding, flip_weight=self.up == 1)
        x = modulated_conv2d(
            x, self.weight, self.affine(w), noise, resample_filter=self.resample_filter, **geometry
        )
        return self.activated(x, gain)

@persistence.persistent_class
class ToRGBLayer(Base):
    def forward(self, x, w, fused_modconv=True):
        x = modulated_conv2d(x, self.weight, self.affine(w) * self.weight_gain, demodulate=False)
        return bias_act.bias_act(x.contiguous(), self.bias, clamp=self.conv_clamp)

@persistence.persistent_class
class SynthesisBlock(Base):
    def __init__(self, side, inputs, outputs):
        super().__init__(in_channels=inputs, img_channels=3, resolution=side, w_dim=5)
        self.architecture, self.num_conv, self.num_torgb = "skip", 2 if inputs else 1, 1
        self.const, self.is_last = torch.nn.Parameter(torch.randn(outputs, side, side)), False
        self.conv0 = SynthesisLayer(inputs, outputs, 3, up=2, resolution=side)
        self.conv1 = SynthesisLayer(outputs, outputs, 3, resolution=side)
        self.torgb = ToRGBLayer(outputs, 3, activation="linear")
    def forward(self, x, img, ws):
        start = self.const.repeat(len(ws), 1, 1, 1)
        x = start if x is None else self.conv0(x.contiguous(), ws[:, 0])
        x = self.conv1(x, ws[:, -2])
        below = 0 if img is None else upfirdn2d.upsample2d(img, self.resample_filter)
        return x, self.torgb(x, ws[:, -1]) + below

@persistence.persistent_class
class DiscriminatorBlock(Base):
    def __init__(self, side, in_channels):
        super().__init__(in_channels=in_channels, img_channels=3, resolution=side)
        self.architecture, self.fromrgb = "resnet", Conv2dLayer(3, 4)
        self.conv0, self.conv1 = Conv2dLayer(4, 4, 3), Conv2dLayer(4, 4, 3, down=2)
        self.skip = Conv2dLayer(4, 4, down=2, bias=None, activation="linear", conv_clamp=None)
    def forward(self, x, img):
        x = x.contiguous() if self.in_channels else self.fromrgb(img)
        return self.skip(x, 0.5**0.5) + self.conv1(self.conv0(x), 0.5**0.5), None

@persistence.persistent_class
class SynthesisNetwork(Base):
    def __init__(self):
        super().__init__(block_resolutions=[2, 4, 8], num_ws=6, w_dim=5, b2=SynthesisBlock(2, 0, 7))
        self.b4, self.b8 = SynthesisBlock(4, 7, 4), SynthesisBlock(8, 4, 4)
    def forward(self, ws):
        return self.b8(*self.b4(*self.b2(None, None, ws[:, :2]), ws[:, 1:4]), ws[:, 3:])[1]

@persistence.persistent_class
class Discriminator(Base):
    def __init__(self):
        super().__init__(block_resolutions=[8, 4])
        self.b8, self.b4 = DiscriminatorBlock(8, 0), DiscriminatorBlock(4, 4)
    def forward(self, img):
        return self.b4(*self.b8(None, img))[0].view(len(img), -1).square().sum(1)
"""

LOSS = """
import torch
class StyleGAN2Loss:
    def run_G(self, z, c, update_emas=False):
        ws = self.G.mapping(z, c, update_emas)
        first = int(torch.zeros((), dtype=torch.long).random_(1, ws.shape[1]))
        first = first if torch.rand(()) < self.style_mixing_prob else ws.shape[1]
        ws = torch.cat([ws[:, :first], self.G.mapping(torch.randn_like(z), c)[:, first:]], 1)
        return self.G.synthesis(ws, update_emas=update_emas), ws
"""

FILES = {**_OPERATORS, "networks/__init__.py": NETWORKS, "networks/loss.py": LOSS}
# The digests of the versions that they imitate.
IMITATED_FILES = {
    "torch_utils/training_stats.py": "b3e70a825e8a3566",
    "torch_utils/ops/fma.py": "e5868d5bd48d062f",
    "torch_utils/ops/conv2d_gradfix.py": "3f7590ab0c0bc203",
    "torch_utils/ops/conv2d_resample.py": "3655590e9e4a0fbd",
}
IMITATED_DEFINITIONS = {
    "FullyConnectedLayer.forward": "7d82aae5d6d40010",
    "normalize_2nd_moment": "47d131189d63441c",
    "MappingNetwork.forward": "1ac3b6b6f0bd05f2",
    "MinibatchStdLayer.forward": "edbee570310ecdf5",
    "StyleGAN2Loss.run_G": "63e5af0a909b36ca",
    "modulated_conv2d": "3fc50f7e1797a196",
    "Conv2dLayer.forward": "0686a0b2ad5e15a7",
    "SynthesisLayer.forward": "ceb12f6b37d23091",
    "ToRGBLayer.forward": "59e5dc416329098d",
    "SynthesisBlock.forward": "7f1b0deea80a7ce5",
    "DiscriminatorBlock.forward": "a7fb312224af91a9",
    "SynthesisNetwork.forward": "3fd6f7a859b13527",
    "Discriminator.forward": "3ba25e32011fbf2b",
}
