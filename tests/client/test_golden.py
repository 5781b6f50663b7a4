"""Values that the upstream programs computed, through the server and autograd."""

import numpy as np
import pytest
import torch

from support import golden

CASES = golden.load_cases()
DIFFERENTIABLE = ("x", "b", "coords", "dy")

pytestmark = pytest.mark.skipif(not CASES, reason="OUTBOARD_GOLDEN names no folder of cases")


def gradients(outputs, cotangents, inputs, prefix):
    found = torch.autograd.grad(
        outputs, list(inputs.values()), cotangents, create_graph=True, materialize_grads=True
    )
    return {prefix + name: gradient for name, gradient in zip(inputs, found, strict=True)}


def evaluate(params, arrays, dtype, device):
    tensors = {n: torch.tensor(arrays[n], dtype=dtype, device=device) for n in params["inputs"]}
    leaves = {n: tensors[n].requires_grad_() for n in DIFFERENTIABLE if n in tensors}
    results = {"y": golden.call(params, tensors)}
    if "dy" in tensors:
        inputs = {name: leaf for name, leaf in leaves.items() if name != "dy"}
        results |= gradients(results["y"], tensors["dy"], inputs, "d")
        if moved := [name for name in inputs if f"v{name}" in tensors]:
            firsts = [results[f"d{name}"] for name in moved]
            results |= gradients(firsts, [tensors[f"v{name}"] for name in moved], leaves, "h")
    return results


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("name", CASES)
def test_case(engine, device, name, precision):
    params, arrays = CASES[name]
    results = evaluate(params, arrays, getattr(torch, precision), device)
    limit = 2e-5 if precision == "float32" else {"f64": 1e-11, "f32": 2e-6}[params["precision"]]
    for output in params["outputs"]:
        got, expected = results[output].detach().cpu().double().numpy(), arrays[output]
        assert got.shape == expected.shape
        scale = np.abs(expected) if name.startswith("bias_act") else np.abs(expected).max(initial=0)
        assert np.all(np.abs(got - expected) <= limit * np.maximum(1, scale)), output
