"""Loads the golden cases, and says each upstream call in Outboard's terms."""

import json
import os
from pathlib import Path

import numpy as np
import torch

import outboard.torch as ops

OPERATORS = ("bias_act", "upfirdn2d", "filtered_lrelu", "resample")
DIFFERENTIABLE = ("x", "b", "w", "coords", "dy")
# These take a convolution, which the server does not have.
WITH_CONVOLUTION = ("upsample_conv_2d", "conv_downsample_2d")


def load_cases(left_out=WITH_CONVOLUTION):
    """Maps a name to the case's parameters and arrays. Empty without OUTBOARD_GOLDEN."""
    cases = {}
    for operator in OPERATORS if os.environ.get("OUTBOARD_GOLDEN") else ():
        with np.load(Path(os.environ["OUTBOARD_GOLDEN"], f"{operator}.npz")) as archive:
            for number in sorted({key.split("/")[0] for key in archive.files}):
                params = json.loads(str(archive[f"{number}/params"]))
                names = params["inputs"] + params["outputs"]
                if not params["api"].endswith(left_out):
                    arrays = {name: archive[f"{number}/{name}"] for name in names}
                    cases[f"{operator}-{number}"] = params, arrays
    return cases


def _channels_last(function, x):
    return function(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def _tensorflow_filtering(name, x, k=None, factor=2, gain=1, padding=0, data_format="NCHW"):
    f = ops.setup_filter([1] * factor if k is None else k, x.device, separable=False)
    function = {
        "filter_2d": lambda x: ops.filter2d(x, f, padding, gain=gain),
        "upsample_2d": lambda x: ops.upsample2d(x, f, factor, padding, gain=gain),
        "downsample_2d": lambda x: ops.downsample2d(x, f, factor, padding * factor, gain=gain),
    }[name]
    return function(x) if data_format == "NCHW" else _channels_last(function, x)


def _tensorflow_upfirdn(x, f, upx, upy, downx, downy, padx0, padx1, pady0, pady1):
    padding = [padx0, padx1, pady0, pady1]
    return _channels_last(lambda x: ops.upfirdn2d(x, f, [upx, upy], [downx, downy], padding), x)


def _scipy_upfirdn(x, f, up, down):
    padding = [len(f) - 1, len(f) - up, 0, 0]
    return ops.upfirdn2d(x[:, None, None], f[None], [up, 1], [down, 1], padding)[:, 0, 0]


def call(params, tensors):
    api, args = params["api"], dict(params["args"])
    name = api.rpartition(".")[2]
    x, b, f = (tensors.get(key) for key in ("x", "b", "f"))
    if api == "torch.nn.functional.grid_sample":
        return ops.grid_sample(x, tensors["coords"], **args)
    if "core" in params:
        return ops.resample(x, tensors["coords"], **params["core"])
    if name == "setup_filter":
        return ops.setup_filter(**args)
    if name in ("bias_act", "fused_bias_act"):
        return ops.bias_act(x, b, **{"dim" if k == "axis" else k: v for k, v in args.items()})
    if name == "filtered_lrelu":
        return ops.filtered_lrelu(x, tensors.get("fu"), tensors.get("fd"), b, **args)
    if name == "fused_leaky_relu":
        return ops.bias_act(x, b, 1, "lrelu", args["negative_slope"], args["scale"])
    if api.startswith("torch_utils."):
        return getattr(ops, name)(x, f, **args)
    if api == "op.upfirdn2d":
        return ops.upfirdn2d(x, f, args["up"], args["down"], (args["pad"] * 2)[:4])
    if api == "scipy.signal.upfirdn":
        return _scipy_upfirdn(x, f, **args)
    if name == "upfirdn_2d":
        return _tensorflow_upfirdn(x, f, **args)
    return _tensorflow_filtering(name, x, **args)


def _gradients(outputs, cotangents, inputs, prefix):
    found = torch.autograd.grad(
        outputs, list(inputs.values()), cotangents, create_graph=True, materialize_grads=True
    )
    return {prefix + name: gradient for name, gradient in zip(inputs, found, strict=True)}


def evaluate(function, params, arrays, dtype, device):
    """The value of `function(params, tensors)` and its derivatives, by PyTorch."""
    tensors = {n: torch.tensor(arrays[n], dtype=dtype, device=device) for n in params["inputs"]}
    leaves = {n: tensors[n].requires_grad_() for n in DIFFERENTIABLE if n in tensors}
    results = {"y": function(params, tensors)}
    if "dy" in tensors:
        inputs = {name: leaf for name, leaf in leaves.items() if name != "dy"}
        results |= _gradients(results["y"], tensors["dy"], inputs, "d")
        if moved := [name for name in inputs if f"v{name}" in tensors]:
            firsts = [results[f"d{name}"] for name in moved]
            results |= _gradients(firsts, [tensors[f"v{name}"] for name in moved], leaves, "h")
    return {name: result.detach().cpu().double().numpy() for name, result in results.items()}


def check(name, params, arrays, results, precision="float64"):
    limit = 2e-5 if precision == "float32" else {"f64": 1e-11, "f32": 2e-6}[params["precision"]]
    for output in params["outputs"]:
        got, expected = np.asarray(results[output]), arrays[output]
        assert got.shape == expected.shape
        scale = np.abs(expected) if name.startswith("bias_act") else np.abs(expected).max(initial=0)
        assert np.all(np.abs(got - expected) <= limit * np.maximum(1, scale)), output
