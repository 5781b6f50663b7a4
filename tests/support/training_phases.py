"""Runs the phases of one training iteration with a real repository's own networks and losses.

    python -m support.training_phases REPOSITORY KIND DEVICE PRECISION WAY DRAWS OUTPUT

For each draw of the inputs, it saves every layer's result, the images, the losses and every
gradient, in the order in which they arise. WAY is `outboard`, with the drop-ins, or `reference`,
where Outboard is not imported and the repository's slow code does everything.
PRECISION is float32 or mixed, or float64, which in NVIDIA's networks only the reference can do.
"""

import contextlib
import functools
import importlib
import inspect
import pickle
import sys
import types
import warnings
from pathlib import Path

import torch

from bench.training import pacing

BATCH, SIDE, LATENT = 4, 32, 24
PHASES = "Gmain", "Greg", "Dmain", "Dreg"
AUGMENTATIONS = (
    *("xflip", "rotate90", "xint", "scale", "rotate", "aniso", "xfrac"),
    *("brightness", "contrast", "lumaflip", "hue", "saturation"),
)


def without_extensions(kind):
    """Only what the repositories need to import today, and to pick their reference code."""
    from packaging.version import parse
    from torch.utils import cpp_extension

    sys.modules["pkg_resources"] = types.SimpleNamespace(parse_version=parse)
    cpp_extension.load = lambda *_, **__: None
    if kind == "rosinality":
        filters, activations = map(importlib.import_module, ("op.upfirdn2d", "op.fused_act"))
        filters.UpFirDn2d.apply = lambda x, f, up, down, pad: filters.upfirdn2d_native(
            x, f, *up, *down, *pad
        )
        activations.FusedLeakyReLUFunction.apply = lambda x, b, slope, gain: (
            gain * torch.nn.functional.leaky_relu(x + b.view(-1, *[1] * (x.ndim - 2)), slope)
        )
        return
    for name in "bias_act", "upfirdn2d", "filtered_lrelu":
        if importlib.util.find_spec(f"torch_utils.ops.{name}"):
            importlib.import_module(f"torch_utils.ops.{name}")._init = lambda: False
    # StyleGAN2-ADA's own sampler no longer runs.
    sampling = importlib.import_module("torch_utils.ops.grid_sample_gradfix")
    sampling.grid_sample = bilinear


def bilinear(images, grid):
    """grid_sample with zeros outside, in steps that PyTorch can differentiate twice."""
    sizes = grid.new_tensor(images.shape[:1:-1])
    points, total = ((grid + 1) * sizes - 1) / 2, 0
    for corner in grid.new_tensor([[0, 0], [0, 1], [1, 0], [1, 1]]):
        tap = points.floor() + corner
        weights = ((1 - (points - tap).abs()) * (tap >= 0) * (tap < sizes)).prod(-1)
        x, y = tap.clamp(min=0).minimum(sizes - 1).long().unbind(-1)
        batch = torch.arange(len(images), device=images.device)[:, None, None]
        total = total + images[batch, :, y, x] * weights[..., None]
    return total.permute(0, 3, 1, 2)


def in_float64(*networks):
    """The repositories name their types. Random numbers are drawn as they are in float32."""
    narrow = torch.float32

    def widened(draw):
        return lambda *size, **options: draw(*size, **options, dtype=narrow).double()

    torch.rand, torch.randn = widened(torch.rand), widened(torch.randn)
    torch.set_default_dtype(torch.float64)
    torch.randn_like = lambda like: torch.randn(like.shape, device=like.device)
    torch.float32 = torch.float16 = torch.float64
    for network in networks:
        network.double()


def shaken(network, device):
    """Biases and the noise's strengths start at 0, where they would hide mistakes."""
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.add_(torch.randn_like(parameter) / 4)
    return network.to(device)


def nvidias_networks(kind, mixed):
    """KIND is ada, stylegan2, stylegan3-t or stylegan3-r. A suffix may name an architecture."""
    kind, _, architecture = kind.partition("+")
    sizes = {"channel_base": 512, "channel_max": 24, "num_fp16_res": 2 * mixed, "conv_clamp": 4}
    image = {"c_dim": 0, "img_resolution": SIDE, "img_channels": 3}
    latents = {"z_dim": LATENT, "w_dim": LATENT, "mapping_kwargs": {"num_layers": 2}}
    chosen = {"architecture": architecture} if architecture else {}
    second = importlib.import_module(f"training.networks{'' if kind == 'ada' else '_stylegan2'}")
    if kind == "ada":
        generator = second.Generator(**image, **latents, synthesis_kwargs=sizes | chosen)
    elif kind == "stylegan2":
        generator = second.Generator(**image, **latents, **sizes, **chosen)
    else:
        radial = {"conv_kernel": 1, "use_radial_filters": True} if kind.endswith("r") else {}
        third = importlib.import_module("training.networks_stylegan3")
        more = {"num_layers": 5, "magnitude_ema_beta": 0.5, **radial}
        generator = third.Generator(**image, **latents, **sizes, **more)
        generator.synthesis.input.transform.add_(torch.randn(3, 3) / 4)
    return generator, second.Discriminator(**image, **sizes, **chosen)


def nvidias_phases(generator, discriminator, device):
    """Gives a function that runs a phase, and returns what its loss reported."""
    from torch_utils import training_stats
    from torch_utils.ops import conv2d_gradfix
    from training.augment import AugmentPipe
    from training.loss import StyleGAN2Loss

    conv2d_gradfix.enabled = True
    pipe = AugmentPipe(**dict.fromkeys(AUGMENTATIONS, 1)).to(device)
    pipe.p.fill_(0.6)
    options = {"D": discriminator, "augment_pipe": pipe, "style_mixing_prob": 0.9, "pl_weight": 2}
    if "G" in inspect.signature(StyleGAN2Loss).parameters:
        loss = StyleGAN2Loss(device, generator, **options, pl_no_weight_grad=True)
        more = {"cur_nimg": 0}
    else:
        loss = StyleGAN2Loss(device, generator.mapping, generator.synthesis, **options)
        more = {"sync": True}
    loss.pl_mean = loss.pl_mean.to(torch.float32)

    def run(phase, images, z):
        reported, labels = {}, z[:, :0]
        loss.pl_mean.zero_()  # It would carry one draw's error into the next.
        training_stats.report = lambda name, value: reported.update({name: value})
        loss.accumulate_gradients(phase, images, labels, z, labels, gain=1, **more)
        return {name: value for name, value in reported.items() if "signs" not in name}

    return run


def rosinalitys_phases(generator, discriminator):
    """Its train.py needs more packages than the tests have, so these losses are our own."""
    softplus = torch.nn.functional.softplus

    def run(phase, images, z):
        fake, latents = generator([z, z.flip(0)], return_latents=True, inject_index=3)
        if phase == "Gmain":
            loss = softplus(-discriminator(fake))
        elif phase == "Dmain":
            loss = softplus(discriminator(fake.detach())) + softplus(-discriminator(images))
        else:
            images = images.detach().requires_grad_()
            score = (
                fake * torch.randn_like(fake) / SIDE if phase == "Greg" else discriminator(images)
            )
            point = latents if phase == "Greg" else images
            loss = torch.autograd.grad(score.sum(), point, create_graph=True)[0].square().sum(2)
        loss.mean().backward()
        return {"loss": loss}

    return run


def rosinalitys_networks():
    import model

    # Its channels are fixed, so a small image is the only way to keep it quick.
    return model.Generator(SIDE // 2, LATENT, 2), model.Discriminator(SIDE // 2)


def results_of_layers(generator, discriminator, z, is_nvidias):
    """With hooks, under which each layer is called by itself."""
    results, networks = {}, torch.nn.ModuleDict({"G": generator, "D": discriminator})

    def note(name, _layer, _inputs, output):
        output = output[0] if isinstance(output, tuple) else output
        results[f"layer {name}"] = output.clone()

    with contextlib.ExitStack() as hooks, torch.no_grad():
        for name, layer in networks.named_modules():
            hooks.enter_context(layer.register_forward_hook(functools.partial(note, name)))
        discriminator(generator(z, None), None) if is_nvidias else discriminator(generator([z])[0])
    return results


def results_of_draw(generator, discriminator, run, is_nvidias, device):
    pacing.note_progress()
    side = SIDE if is_nvidias else SIDE // 2
    images, z = (
        torch.randn(size, device=device) for size in ((BATCH, 3, side, side), (BATCH, LATENT))
    )
    results = results_of_layers(generator.train(), discriminator, z, is_nvidias)
    for phase in PHASES:
        trained = generator if phase.startswith("G") else discriminator
        for network in generator, discriminator:
            network.requires_grad_(network is trained).zero_grad()
        found = run(phase, images, z)
        found |= {f"gradient {n}": p.grad for n, p in reversed([*trained.named_parameters()])}
        results |= {f"{phase} {name}": value for name, value in found.items()}
    results |= {f"buffer {name}": value for name, value in generator.named_buffers()}
    generator.eval()
    for mode in "random", "const":
        if is_nvidias:
            results[f"image {mode}"] = generator(z, None, noise_mode=mode)
        else:
            results[f"image {mode}"] = generator([z], randomize_noise=mode == "random")[0]
    results["random next"] = torch.randn(4, device=device)
    wide = {"device": "cpu", "dtype": torch.float64, "copy": True}
    return {n: v if v is None else v.detach().to(**wide) for n, v in results.items()}


def results_of(kind, device, precision, draws):
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    is_nvidias = kind != "rosinality"
    made = nvidias_networks(kind, precision == "mixed") if is_nvidias else rosinalitys_networks()
    generator, discriminator = (shaken(network, device) for network in made)
    if is_nvidias:  # From here on, the layers' code is that of a snapshot.
        snapshot = pickle.dumps(generator).replace(b"Copyright", b"COPYRIGHT")
        generator = pickle.loads(snapshot)
    if precision == "float64" and is_nvidias:
        in_float64(generator, discriminator)
    elif precision == "float64":
        torch.set_default_dtype(torch.float64)
        generator, discriminator = generator.double(), discriminator.double()
    run = (
        nvidias_phases(generator, discriminator, torch.device(device))
        if is_nvidias
        else rosinalitys_phases(generator, discriminator)
    )
    return [
        results_of_draw(generator, discriminator, run, is_nvidias, device) for _ in range(draws)
    ]


def counting_calls():
    from outboard._adapters.torch.eager import TorchShortcut

    counts, run = {}, TorchShortcut.run

    def counted(shortcut, inputs):
        counts[shortcut._call.operator] = counts.get(shortcut._call.operator, 0) + 1
        return run(shortcut, inputs)

    TorchShortcut.run = counted
    return counts


def main(repository, kind, device, precision, way, draws, output):
    pacing.end_after(150 if device == "cuda" else 280)
    warnings.simplefilter("ignore")
    sys.dont_write_bytecode = True
    sys.path.insert(0, repository)
    if way == "reference":
        without_extensions(kind)
        counts = {}
    else:
        importlib.import_module("outboard").compat.install()
        counts = counting_calls()
    results = results_of(kind, device, precision, int(draws))
    assert ("outboard" in sys.modules) == (way != "reference")
    torch.save((results, counts), Path(output))


if __name__ == "__main__":
    main(*sys.argv[1:])
