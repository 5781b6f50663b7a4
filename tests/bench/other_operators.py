"""The convolutions and poolings beside PyTorch, and the small operators beside their floors."""

import collections
import functools
from typing import Any, NamedTuple

import torch

import outboard
import outboard.torch as ops
from bench import kernels, timing
from support import convolutions

BATCH = 32
# StyleGAN2 at 256²: the lower resolution, and the channels at it and at twice it.
BLOCKS = [
    (4, 512, 512),
    (8, 512, 512),
    (16, 512, 512),
    (32, 512, 256),
    (64, 256, 128),
    (128, 128, 64),
]
FLOAT16_FROM = 16
POOLINGS = [
    ([32, 2048, 7, 7], 1),
    ([32, 256, 56, 56], 1),
    ([32, 512, 14, 14], 7),
    ([8, 2048, 60, 60], 6),
    ([8, 3, 1024, 1024], 256),
    ([8, 3, 256, 256], 112),
]


class Case(NamedTuple):
    name: str
    ours: Any
    inputs: list
    peer: Any = None  # PyTorch's function of the same inputs.
    prepared: Any = None  # The same with weights rearranged beforehand: a function and its inputs.


def normal(shape, dtype, layout=torch.contiguous_format):
    return torch.randn(shape, device="cuda").to(dtype, memory_format=layout).requires_grad_()


def convolution_cases():
    blur = ops.setup_filter([1, 3, 3, 1], "cuda")
    for side, low, high in BLOCKS:
        dtype = torch.float16 if side >= FLOAT16_FROM else torch.float32
        for name, peer, shape, w_shape in [
            ("upsample_conv_2d", convolutions.upsample, (low, side, side), (3, 3, low, high)),
            *[
                ("conv_downsample_2d", convolutions.downsample, (high, 2 * side, 2 * side), w)
                for w in ((3, 3, high, low), (1, 1, high, low))
            ],
        ]:
            for layout in torch.contiguous_format, torch.channels_last:
                x = normal((BATCH, *shape), dtype, layout)
                w = (normal(w_shape, dtype) / 64).detach().requires_grad_()
                weight = convolutions.for_pytorch(w.detach(), x, peer is convolutions.upsample)
                weight = weight.contiguous(memory_format=layout).requires_grad_()
                ours = functools.partial(getattr(ops, name), k=blur)
                theirs = functools.partial(getattr(convolutions, name), f=blur)
                prepared = functools.partial(peer, f=blur), [x, weight]
                yield Case(f"{name} {w_shape[0]}×{w_shape[0]}", ours, [x, w], theirs, prepared)


def pooling_cases():
    for shape, size in POOLINGS:
        for dtype in torch.float32, torch.float16:
            for layout in torch.contiguous_format, torch.channels_last:
                ours, theirs = (
                    functools.partial(module.adaptive_avg_pool2d, output_size=size)
                    for module in (ops, torch.nn.functional)
                )
                inputs = [normal(shape, dtype, layout)]
                yield Case(f"adaptive_avg_pool2d to {size}", ours, inputs, theirs)


def psroi_case(device):
    """R-FCN's head, on two images."""
    boxes = 600 if device == "cuda" else 20
    corners = torch.rand(boxes, 2, 2, device=device).cumsum(1).flatten(1) * 400
    rois = torch.cat([torch.arange(boxes, device=device)[:, None] * 2 // boxes, corners], 1)
    sizes = {"group_size": 7, "pooled_size": 7, "sample_per_part": 4, "spatial_scale": 1 / 16}
    pool = functools.partial(ops.deformable_psroi_pooling, **sizes, trans_std=0.1)
    x, offsets = (
        torch.randn(shape, device=device, requires_grad=True)
        for shape in ((2, 81 * 49, 50, 63), (boxes, 2, 7, 7))
    )
    return Case("deformable_psroi_pooling", pool, [x, rois, offsets])


def cases_without_peers():
    adjust = functools.partial(ops.adjust_hsv_in_yiq, delta_hue=0.4, scale_saturation=1.2)
    shape = 32, 1024, 1024, 3
    for dtype in torch.float32, torch.float16:
        yield Case("adjust_hsv_in_yiq", adjust, [normal(shape, dtype)])
    yield Case("adjust_hsv_in_yiq", adjust, [torch.randint(256, shape, device="cuda").byte()])

    for shape in (100, 64, 8), (256, 4096, 16):
        ids = [torch.randint(n, shape, device="cuda").int() for n in (30000, shape[2])]
        lengths = torch.full(shape[1:2], shape[0], device="cuda").int()
        yield Case("gather_tree", functools.partial(ops.gather_tree, end_token=0), [*ids, lengths])


def passes(function, inputs):
    """The result, and a function for each direction."""
    y, leaves = function(*inputs), [tensor for tensor in inputs if tensor.requires_grad]
    backward = functools.partial(torch.autograd.grad, y, leaves, y.detach(), retain_graph=True)
    return y, [lambda: function(*inputs), *[backward] * bool(leaves)]


def check(case, y):
    """A time counts only if the result is right: the peer's, or else the CPU back end's."""
    inputs = case.inputs if case.peer else [tensor.cpu() for tensor in case.inputs]
    truth = (case.peer or case.ours)(*inputs).to(y.device).float()
    limit = 2 * kernels.ERROR_LIMITS.get(str(y.dtype).removeprefix("torch."), 1e-3)
    assert (y - truth).norm() < limit * truth.norm(), case.name


def in_process(function, inputs):
    return [timing.in_process(direction) for direction in passes(function, inputs)[1]]


def measure(case, server, copy_rate):
    """In µs by direction: ours on the server, the floor, and the peers' in this process."""
    connection = outboard.connect(server.address)
    y, directions = passes(case.ours, case.inputs)
    ours = [timing.of_calls(direction)[1] for direction in directions]
    connection.close()
    floor = [(y.nbytes + sum(tensor.nbytes for tensor in case.inputs)) / copy_rate] * len(ours)
    outboard.connect("embedded")
    check(case, y)
    peer = in_process(case.peer, case.inputs) if case.peer else []
    return ours, floor, peer, in_process(*case.prepared) if case.prepared else []


def print_row(title, times):
    ours, floor, peer, prepared = times
    cells = (" / ".join(f"{time:.1f}" for time in column) for column in times)
    ratios = (f"{sum(ours) / sum(other):.2f}" for other in (peer or floor, prepared) if other)
    print(f"{title:<72}", *(f"{cell:>17}" for cell in (*cells, ", ".join(ratios))))


def time_others(options):
    copy_rate = timing.copy_rate()
    columns = "outboard", "floor", "PyTorch", "weights prepared", "time ratios"
    print(f"\n{'µs forward / backward':<72}", *(f"{column:>17}" for column in columns))
    layers = collections.defaultdict(list)
    with (
        timing.server_for(options) as server,
        torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False),
    ):
        for cases in convolution_cases, pooling_cases, cases_without_peers:
            for case in cases():
                times = measure(case, server, copy_rate)
                x = case.inputs[0]
                layout = "" if x.is_contiguous() else " channels-last"
                title = f"{case.name} {str(x.dtype).removeprefix('torch.')} {list(x.shape)}{layout}"
                print_row(title, times)
                if case.prepared:
                    layers[f"{case.name}, all layers{layout}"].append(times)
    for title, rows in layers.items():
        print_row(title, torch.tensor(rows).sum(0).tolist())


def time_psroi(options):
    case = psroi_case(options.device)
    with timing.server_for(options) as server:
        times = measure(case, server, timing.copy_rate(options.device))
    print(f"\n{'µs forward / backward':<72}", *(f"{c:>17}" for c in ("outboard", "floor")))
    print_row(f"{case.name} float32 {list(case.inputs[0].shape)}", times)
    wide = [t.detach().cpu().double().requires_grad_(t.requires_grad) for t in case.inputs]
    gradients = (passes(case.ours, inputs)[1][1]() for inputs in (case.inputs, wide))
    # Rounding moves a few samples into the next cell, or across the image's edge.
    for got, truth, limit in zip(*gradients, (2e-3, kernels.GRID_GRADIENT_LIMIT), strict=True):
        assert (got.cpu() - truth).norm() < limit * truth.norm(), f"{case.name}: wrong gradient"
