"""Runs stored cases. A case is a callable, and the PyTorch tensors that it takes by name."""

import copy
import pickle

import numpy as np
import torch


def load(path):
    return pickle.loads(path.read_bytes())


def _outputs_and_gradients(function, inputs, device):
    inputs = {k: x.detach().to(device).requires_grad_(x.requires_grad) for k, x in inputs.items()}
    leaves = [x for x in inputs.values() if x.requires_grad]
    if isinstance(function, torch.nn.Module):
        function = copy.deepcopy(function).to(device)
        leaves += function.parameters()
    y = function(**inputs)
    if not leaves:
        return {"y": y}
    firsts = torch.autograd.grad(y.square().sum(), leaves, create_graph=True)
    seconds = torch.autograd.grad(sum(first.square().sum() for first in firsts), leaves)
    return {
        "y": y,
        **{f"gradient {index}": first for index, first in enumerate(firsts)},
        **{f"second gradient {index}": second for index, second in enumerate(seconds)},
    }


def numbers(cases, device="cpu"):
    """Each case's y; the gradients of sum(y²); and those of the sum of their squares."""
    return {
        f"{name}: {part}": tensor.detach().cpu().numpy()
        for name, (function, inputs) in cases.items()
        for part, tensor in _outputs_and_gradients(function, inputs, device).items()
    }


def traced(folder):
    """The cases of a release's traces."""

    def by_position(trace):
        return lambda **inputs: trace(*inputs.values())

    return {
        name: (by_position(torch.jit.load(folder / f"traces/{name}.pt")), inputs)
        for name, inputs in load(folder / "traces/inputs.pkl").items()
    }


def assert_as_recorded(found, path):
    with np.load(path) as recorded:
        assert sorted(found) == sorted(recorded)
        for name, expected in recorded.items():
            # The bound of support.layers, as other processors and GPUs round differently.
            bound = 2e-5 * np.abs(expected).max()
            got = np.asarray(found[name])
            assert (got.shape, got.dtype) == (expected.shape, expected.dtype), name
            np.testing.assert_allclose(got, expected, 0, bound, err_msg=name)
