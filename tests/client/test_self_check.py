"""The comparison of a GPU with the CPU. The stand-in for the GPU runs the CPU's kernels."""

import contextlib
import ctypes
import functools

import numpy as np
import pytest

import outboard
from outboard._core import cuda
from outboard._core.errors import error_for
from outboard._engines import self_check
from outboard._engines.embedded import Embedded
from outboard._engines.self_check.cases import cases_of
from outboard._ops.samples import SAMPLES
from support.stand_in_gpu import GpuArray, StandInGpu

X = np.ones((1, 2, 4, 4), np.float32)


@pytest.fixture
def gpu(monkeypatch):
    """An Ampere that nothing has been compared on."""
    for name in "_is_wanted", "_first_difference":
        monkeypatch.setattr(
            self_check, name, functools.cache(getattr(self_check, name).__wrapped__)
        )
    monkeypatch.delenv(self_check.SWITCH, raising=False)
    monkeypatch.setattr(cuda, "capability_of", lambda _: 86)
    with contextlib.closing(outboard.connect("embedded")):
        yield StandInGpu(monkeypatch)


def spoil(monkeypatch, operator, change):
    """`change` is given the bytes of that operator's last output, after each run on the GPU."""
    run = Embedded.run_on_gpu  # The stand-in's, which is bound to it.

    def run_and_spoil(_, prepared, stream, tensors):
        run(prepared, stream, tensors)
        if prepared.signature.operator == operator:
            cuda.synchronize(0, stream)
            output = (ctypes.c_uint8 * tensors[-2].spec.nbytes).from_address(tensors[-2].address)
            change(np.asarray(output))

    monkeypatch.setattr(Embedded, "run_on_gpu", run_and_spoil)


def raise_one_element(output):
    output.view(np.float32)[3] += 1


def test_the_samples_lead_to_every_operator_and_derivative():
    reached = {case.call.operator for name in SAMPLES for case in cases_of(name, "float32")}
    assert set(Embedded().operators()) - reached == {"copy"}  # Other calls use its kernels.


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64"])
@pytest.mark.parametrize("name", SAMPLES)
def test_the_samples_have_finite_results_in_every_type(name, dtype):
    outputs = [output.array() for case in cases_of(name, dtype) for output in case.outputs]
    assert outputs
    assert all(np.isfinite(output).all() for output in outputs)


def test_a_good_gpu_passes_and_is_compared_once(gpu):
    assert {finding for _, finding in self_check.findings(0)} == {None}
    before = gpu.launches
    outboard.bias_act(GpuArray(X))
    assert gpu.launches > before + 1
    before = gpu.launches
    outboard.bias_act(GpuArray(X), gain=2)
    assert gpu.launches == before + 1


@pytest.mark.usefixtures("gpu")
def test_one_wrong_element_stops_every_call_of_that_operator(monkeypatch):
    spoil(monkeypatch, "upfirdn2d", raise_one_element)
    for _ in range(2):
        with pytest.raises(outboard.Error, match=r"cuda:0 \(Stand-in\): y of upfirdn2d in float32"):
            outboard.upfirdn2d(GpuArray(X), GpuArray(X[0, 0]))
    assert outboard.bias_act(GpuArray(X), gain=2).values.sum() == 2 * X.size


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize(
    ("operator", "output"),
    [("filtered_lrelu", "signs"), ("gather_tree", "y"), ("upfirdn2d_grad", "dx")],
)
def test_zeros_are_noticed_in_every_type(monkeypatch, operator, output):
    spoil(monkeypatch, operator, lambda memory: memory.fill(0))
    found = [finding for name, finding in self_check.findings(0) if name == operator]
    assert found
    assert all(str(finding).startswith(f"{output} of {operator} in ") for finding in found)


@pytest.mark.usefixtures("gpu")
def test_a_kernel_that_fails_counts_as_wrong(monkeypatch):
    def fail(_):
        raise error_for("INTERNAL", "no kernel image is available")

    spoil(monkeypatch, "bias_act", fail)
    with pytest.raises(outboard.Error, match=r"do not work .* fails \(no kernel image"):
        outboard.bias_act(GpuArray(X))


@pytest.mark.parametrize(
    ("capability", "switch", "compared"), [(90, "", False), (90, "1", True), (86, "0", False)]
)
def test_which_gpus_are_compared(gpu, monkeypatch, capability, switch, compared):
    monkeypatch.setattr(cuda, "capability_of", lambda _: capability)
    monkeypatch.setenv(self_check.SWITCH, switch)
    outboard.bias_act(GpuArray(X))
    assert (gpu.launches > 1) == compared


@pytest.mark.gpu
@pytest.mark.timeout(240)
def test_this_gpu_agrees_with_the_cpu():
    cuda.visible_gpus()
    findings = [finding for _, finding in self_check.findings(0)]
    assert [finding for finding in findings if isinstance(finding, str)] == []
    assert findings.count(None) > len(findings) / 2
