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

class Base(torch.nn.Module):
    def __init__(self, inputs=1, outputs=1, size=1, **attributes):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(outputs, inputs, size, size))
        self.bias = torch.nn.Parameter(torch.randn(outputs))
        self.noise_strength = torch.nn.Parameter(torch.tensor(0.3))
        self.affine = torch.nn.Linear(5, inputs)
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
    def __init__(self, side):
        super().__init__(in_channels=4, img_channels=3, resolution=side, w_dim=5, is_last=False)
        self.architecture, self.num_conv, self.num_torgb = "skip", 2, 1
        self.conv0 = SynthesisLayer(4, 4, 3, up=2, resolution=side)
        self.conv1 = SynthesisLayer(4, 4, 3, resolution=side)
        self.torgb = ToRGBLayer(4, 3, activation="linear")
    def forward(self, x, img, ws):
        x = self.conv1(self.conv0(x.contiguous(), ws[:, 0]), ws[:, 1])
        colours = self.torgb(x, ws[:, 2])
        return x, colours + upfirdn2d.upsample2d(img, self.resample_filter)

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
        super().__init__(block_resolutions=[4, 8], b4=SynthesisBlock(4), b8=SynthesisBlock(8))
    def forward(self, ws):
        x = torch.linspace(-1, 1, 16).reshape(1, 4, 2, 2).repeat(len(ws), 1, 1, 1)
        return self.b8(*self.b4(x, x[:, :3], ws), ws)[1]

@persistence.persistent_class
class Discriminator(Base):
    def __init__(self):
        super().__init__(block_resolutions=[8, 4])
        self.b8, self.b4 = DiscriminatorBlock(8, 0), DiscriminatorBlock(4, 4)
    def forward(self, img):
        return self.b4(*self.b8(None, img))[0].view(len(img), -1).square().sum(1)
"""

FILES = {**_OPERATORS, "networks/__init__.py": NETWORKS}
# The digests of the versions that they imitate.
IMITATED_FILES = {
    "torch_utils/ops/fma.py": "e5868d5bd48d062f",
    "torch_utils/ops/conv2d_gradfix.py": "3f7590ab0c0bc203",
    "torch_utils/ops/conv2d_resample.py": "3655590e9e4a0fbd",
}
IMITATED_DEFINITIONS = {
    "modulated_conv2d": "3fc50f7e1797a196",
    "Conv2dLayer.forward": "0686a0b2ad5e15a7",
    "SynthesisLayer.forward": "ceb12f6b37d23091",
    "ToRGBLayer.forward": "59e5dc416329098d",
    "SynthesisBlock.forward": "7f1b0deea80a7ce5",
    "DiscriminatorBlock.forward": "a7fb312224af91a9",
    "SynthesisNetwork.forward": "3fd6f7a859b13527",
    "Discriminator.forward": "3ba25e32011fbf2b",
}
