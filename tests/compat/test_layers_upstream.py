"""Whole training iterations of the real repositories in OUTBOARD_UPSTREAM, with and without us."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(os.environ.get("OUTBOARD_UPSTREAM", os.devnull))
KINDS = {
    "stylegan2-ada-pytorch": ["ada", "ada+resnet"],
    "stylegan3": ["stylegan2", "stylegan2+orig", "stylegan2+skip", "stylegan3-t", "stylegan3-r"],
    "stylegan2-pytorch": ["rosinality"],
}
OWNERS = "", "NVlabs+", "rosinality+"
CASES = {
    kind: folder
    for name, kinds in KINDS.items()
    for owner in OWNERS
    if (folder := ROOT / f"{owner}{name}").is_dir()
    for kind in kinds
}


@pytest.fixture
def run(server, device, tmp_path):
    def results(kind, precision, way):
        arguments = CASES[kind], kind, device, precision, way, tmp_path / "results"
        variables = {"OUTBOARD_ADDRESS": server.address, "OUTBOARD_LAYERS": "1"}
        subprocess.run(
            [sys.executable, "-m", "support.training_phases", *arguments],
            cwd=Path(__file__).parents[1],
            env=os.environ | variables,
            check=True,
            timeout=300,
        )
        return torch.load(tmp_path / "results")

    return results


def errors_of(found, truths):
    """Relative to the norm. One number alone may be a sum that nearly cancels, so all the
    gradients of a phase that are single numbers count as one vector."""

    def joined(results):
        groups = {}
        for name, value in results.items():
            if value is not None:
                key = f"{name.split()[0]} numbers" if value.numel() == 1 else name
                groups.setdefault(key, []).append(value.flatten())
        return {key: torch.cat(values) for key, values in groups.items()}

    found, truths = joined(found), joined(truths)
    return {n: float((found[n] - t).norm() / t.norm().clamp(min=1e-30)) for n, t in truths.items()}


def assert_agree(run, kind, precision, limit, compared=lambda _name: True):
    found, calls = run(kind, precision, "outboard")
    truths = run(kind, "float64" if kind != "rosinality" else precision, "reference")[0]
    # An optimiser skips a parameter without a gradient, but not one whose gradient is 0. In the
    # path-length penalty, which StyleGAN3 does not use, its plugin and reference differ in that.
    absent = {name for name in truths if (found[name] is None) != (truths[name] is None)}
    assert not absent or kind.startswith("stylegan3")
    assert all(name.startswith("Greg") and not truths.pop(name).any() for name in absent)
    errors = {name: error for name, error in errors_of(found, truths).items() if compared(name)}
    print(kind, precision, len(errors), "tensors; worst", max((e, n) for n, e in errors.items()))
    assert {name: error for name, error in errors.items() if not error < limit} == {}
    assert min(calls["modulated_conv2d_grad2"], calls["conv2d_resample_grad"]) > 0


@pytest.mark.parametrize("kind", [kind for kind in CASES if kind != "rosinality"])
def test_float32_agrees_with_nvidias_reference(run, kind):
    """That runs in float64, since in float32 its own sums lose more digits than ours."""
    assert_agree(run, kind, "float32", 1e-4)


@pytest.mark.skipif(
    "rosinality" not in CASES, reason="needs stylegan2-pytorch in OUTBOARD_UPSTREAM"
)
def test_stylegan2_pytorch_agrees_with_its_reference(run, device):
    """Among its millions of activations, float32 puts a few on the other side of 0. Each of those
    moves a gradient by a thousandth, so the gradients are compared in float64."""
    if device == "cuda":
        pytest.skip("its reference code runs only on the CPU")
    assert_agree(run, "rosinality", "float64", 1e-10)
    assert_agree(
        run, "rosinality", "float32", 1e-4, lambda name: "image" in name or "main loss" in name
    )


@pytest.mark.parametrize(
    "kind", [kind for kind in CASES if kind != "rosinality" and "+" not in kind]
)
def test_mixed_precision_is_as_near_to_float64_as_the_references(run, device, kind):
    if device == "cpu" and kind != "ada":
        pytest.skip("StyleGAN3 keeps to float32 on the CPU")
    truths = run(kind, "float64", "reference")[0]
    ours, theirs = (
        torch.tensor([*errors_of(run(kind, "mixed", way)[0], truths).values()]).mean()
        for way in ("outboard", "reference")
    )
    print(kind, "mean error:", ours, "; the reference's:", theirs)
    assert ours <= theirs
