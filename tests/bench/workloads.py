"""The calls to time, and their data."""

import copy
import json
import math
from pathlib import Path

import torch

import outboard.torch as ops
from bench import compositions
from support.filters import low_pass

RESAMPLE_SHAPES = [
    ([32, 3, 536, 536], [524, 524]),
    ([16, 64, 256, 256], [256, 256]),
    ([1, 2, 4096, 4096], [4096, 4096]),
    ([1, 3, 256, 256, 256], [256, 256, 256]),
    ([4, 16, 96, 96, 96], [96, 96, 96]),
]
ARGUMENTS = {
    "bias_act": ("dim", "act", "alpha", "gain", "clamp"),
    "upfirdn2d": ("up", "down", "padding", "flip_filter", "gain"),
    "filtered_lrelu": ("up", "down", "padding", "gain", "slope", "clamp", "flip_filter"),
    "grid_sample": (),
}


def all_rows():
    lines = Path(__file__).with_name("stylegan-calls.jsonl").read_text().splitlines()
    resample = {
        "workload": "resample",
        "op": "grid_sample",
        "forward_calls": 1,
        "backward_calls": 1,
    }
    return list(map(json.loads, lines)) + [
        {**resample, "shape": shape, "out_shape": shape[:2] + size, "dtype": dtype}
        for shape, size in RESAMPLE_SHAPES
        for dtype in ("float32", "float16")
    ]


def near_identity_grid(shape, device):
    """Shrinks by 2% and turns by 0.02 radians."""
    axes = len(shape) - 2
    matrix = 0.98 * torch.eye(axes, axes + 1, device=device)
    cosine, sine = 0.98 * math.cos(0.02), 0.98 * math.sin(0.02)
    matrix[:2, :2] = torch.tensor([[cosine, -sine], [sine, cosine]])
    return torch.nn.functional.affine_grid(matrix.expand(shape[0], -1, -1), shape, False)


class Problem:
    """One row with random data. `second` is its bias, filter or grid."""

    def __init__(self, row, device="cuda"):
        dtype = getattr(torch, row["dtype"])
        self.row = row
        self.arguments = {name: row[name] for name in ARGUMENTS[row["op"]]}
        self.x, self.dy = (
            torch.randn(row[shape], dtype=dtype, device=device) for shape in ("shape", "out_shape")
        )
        if row.get("channels_last"):
            self.x, self.dy = (
                t.movedim(1, -1).contiguous().movedim(-1, 1) for t in (self.x, self.dy)
            )
        if row["op"] == "upfirdn2d":
            # StyleGAN's blur; the 1-D filters of its augmentation are wavelets.
            blur = row["f"] == [4, 4]
            self.second = ops.setup_filter([1, 3, 3, 1] if blur else torch.rand(row["f"]), device)
        elif row["op"] == "grid_sample":
            self.second = near_identity_grid(row["out_shape"], device).to(dtype).requires_grad_()
        else:
            self.second = row["b"] and self.x.new_empty(row["b"]).normal_().requires_grad_()
        self.x.requires_grad_()
        self.served = getattr(ops, row["op"])
        self.composed = getattr(compositions, row["op"])
        if row["op"] == "filtered_lrelu":
            self.arguments |= {name: low_pass(row[name], device) for name in ("fu", "fd")}
            self.served = lambda x, b, **arguments: ops.filtered_lrelu(x, b=b, **arguments)

    def converted(self, dtype, images=None):
        """The same problem in another type, on its first images."""
        other = copy.copy(self)
        other.x, other.dy = (t[:images].detach().to(dtype) for t in (self.x, self.dy))
        other.x.requires_grad_()
        if self.second is not None:
            other.second = self.second.detach().to(dtype).requires_grad_(self.second.requires_grad)
        return other

    def results(self, function):
        y = self.forward(function)
        return y, *self.backward(y)

    def forward(self, function):
        return function(self.x, self.second, **self.arguments)

    def backward(self, y):
        leaves = [t for t in (self.x, self.second) if t is not None and t.requires_grad]
        return torch.autograd.grad(y, leaves, self.dy, retain_graph=True)

    def fewest_bytes(self):
        """What forward and backward must move."""
        both = self.x.nbytes + self.dy.nbytes
        if self.row["op"] == "grid_sample":
            return both + self.second.nbytes, both + self.x.nbytes + 2 * self.second.nbytes
        needs_y = self.row["op"] == "bias_act" and (
            self.row["act"] != "linear" or self.row["clamp"]
        )
        return both, both + (self.dy.nbytes if needs_y else 0)
