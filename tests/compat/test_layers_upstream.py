"""Whole training iterations of the real repositories in OUTBOARD_UPSTREAM, with and without us."""

import concurrent.futures
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from support.training_phases import PHASES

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


DRAWS = 10


@pytest.fixture
def run(server, device, tmp_path):
    """Gives each draw's results, for each pair of a precision and a way."""

    def one(kind, draws, precision, way):
        output = tmp_path / f"{precision}-{way}"
        arguments = CASES[kind], kind, device, precision, way, str(draws), output
        variables = {"OUTBOARD_ADDRESS": server.address, "OUTBOARD_LAYERS": "1"}
        subprocess.run(
            [sys.executable, "-m", "support.training_phases", *arguments],
            cwd=Path(__file__).parents[1],
            env=os.environ | variables,
            check=True,
        )
        results, calls = torch.load(output)
        if way == "outboard":
            assert min(calls["modulated_conv2d_grad2"], calls["conv2d_resample_grad"]) > 0
        return results

    def results(kind, draws, *ways):
        with concurrent.futures.ThreadPoolExecutor(len(ways) if device == "cuda" else 1) as pool:
            return list(pool.map(lambda way: one(kind, draws, *way), ways))

    return results


def errors_of(found, truths):
    """Relative to the norm. One number alone may be a sum that nearly cancels, so all the
    gradients of a phase that are single numbers count as one vector."""

    def joined(results):
        groups = {}
        for name, truth in truths.items():
            if truth is not None:
                value = torch.zeros_like(truth) if results[name] is None else results[name]
                is_number = truth.numel() == 1 and "gradient" in name
                key = f"{name.split()[0]} gradient of single numbers" if is_number else name
                groups.setdefault(key, []).append(value.flatten())
        return {key: torch.cat(values) for key, values in groups.items()}

    found, wanted = joined(found), joined(truths)
    return {n: float((found[n] - t).norm() / t.norm().clamp(min=1e-30)) for n, t in wanted.items()}


def assert_same_gradients_exist(kind, found, truths):
    """An optimiser skips a parameter without a gradient, but not one whose gradient is 0. In the
    path-length penalty, which StyleGAN3 does not use, its plugin and reference differ in that."""
    absent = {name for name in truths if (found[name] is None) != (truths[name] is None)}
    assert not absent or kind.startswith("stylegan3")
    assert all(name.startswith("Greg") and not truths[name].any() for name in absent)


def phase_of_slopes(name):
    """The phase, if the tensor depends on the activations' slopes and not only on their values."""
    phase = name.split()[0]
    is_penalty = phase.endswith("reg") and "scores" not in name
    return phase if is_penalty or "gradient" in name else None


def draws_that_agree(title, ours, theirs, phase, limit):
    """Counts ours. Prints the first tensor that differs in each draw, beside upstream's error."""
    names = [name for name in ours[0] if phase_of_slopes(name) == phase]
    our_worst, their_worst = (
        torch.tensor([[errors[name] for name in names] for errors in way]).amax(1)
        for way in (ours, theirs)
    )
    agreeing = int((our_worst < limit).sum())
    print(
        f"{title}, {phase or 'values'}: {agreeing} of {len(ours)} draws agree, the best within "
        f"{our_worst.min():.0e}; upstream's: {(their_worst < limit).sum()}, {their_worst.min():.0e}"
    )
    if phase is None:
        print("  the largest error:", max((errors[n], n) for errors in ours for n in names))
    for draw, (errors, upstreams) in enumerate(zip(ours, theirs, strict=True)):
        if wrong := [name for name in names if not errors[name] < limit]:
            first = wrong[0]
            print(
                f"  draw {draw}: {len(wrong)} of {len(names)} differ, first `{first}` by "
                f"{errors[first]:.1e} (upstream's: {upstreams[first]:.1e})"
            )
    return agreeing


def errors_in(run, kind, draws, precision):
    """Ours and the reference's in that precision, against the reference in float64."""
    ways = (precision, "outboard"), (precision, "reference"), ("float64", "reference")
    ours, theirs, truths = run(kind, draws, *ways)
    assert_same_gradients_exist(kind, ours[0], truths[0])
    return [list(map(errors_of, results, truths)) for results in (ours, theirs)]


@pytest.mark.parametrize("kind", [kind for kind in CASES if kind != "rosinality"])
def test_float32_agrees_with_nvidias_reference(run, kind):
    """Rounding now and then puts an activation on the other side of a kink, for upstream too. That
    moves a whole phase's gradients by a thousandth. A mistake would do so in every draw."""
    ours, theirs = errors_in(run, kind, DRAWS, "float32")
    values, *phases = [draws_that_agree(kind, ours, theirs, p, 1e-4) for p in (None, *PHASES)]
    assert values == DRAWS
    assert min(phases) > 0


@pytest.mark.skipif(
    "rosinality" not in CASES, reason="needs stylegan2-pytorch in OUTBOARD_UPSTREAM"
)
def test_stylegan2_pytorch_agrees_with_its_reference(run):
    """It has so many activations that in float32 every draw crosses a kink."""
    ways = [
        (precision, way)
        for precision in ("float64", "float32")
        for way in ("outboard", "reference")
    ]
    wide, truths, *narrow = (results[0] for results in run("rosinality", 1, *ways))
    assert_same_gradients_exist("rosinality", wide, truths)
    errors = errors_of(wide, truths)
    print("rosinality, float64: within", max(errors.values()))
    assert {name: error for name, error in errors.items() if not error < 1e-10} == {}
    # Its random numbers have the networks' type.
    errors = {name: e for name, e in errors_of(*narrow).items() if not phase_of_slopes(name)}
    assert {name: error for name, error in errors.items() if not error < 1e-4} == {}


@pytest.mark.parametrize(
    "kind", [kind for kind in CASES if kind != "rosinality" and "+" not in kind]
)
def test_mixed_precision_is_as_near_to_float64_as_the_references(run, device, kind):
    if device == "cpu" and kind != "ada":
        pytest.skip("StyleGAN3 keeps to float32 on the CPU")
    ours, theirs = (
        torch.tensor([[*errors.values()] for errors in way]).mean()
        for way in errors_in(run, kind, DRAWS if device == "cuda" else 2, "mixed")
    )
    print(f"{kind}, mixed: a mean error of {ours:.2e}; upstream's: {theirs:.2e}")
    assert ours <= theirs
