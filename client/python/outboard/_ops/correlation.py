"""The cost volume of optical flow and stereo networks."""

from outboard._ops.filters import Ints
from outboard._ops.requests import Array, hashable, request
from outboard._ops.rules import RULES, Rule, Step, Tensors, along_batch, by_names


def correlation(
    a: Array,
    b: Array,
    kernel_size: Ints = 1,
    patch_size: Ints = 1,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    dilation_patch: Ints = 1,
    *,
    out: Array | None = None,
) -> Array:
    """Multiplies windows of a[N, C, H, W] by shifted windows of b, and sums over the channels.

    The result is [N, patch height, patch width, height, width], and is not normalised. Each of the
    other arguments is an integer or [height, width].

    Args:
        kernel_size: The pixels of a window.
        patch_size: The number of shifts.
        stride: The pixels from one window to the next.
        padding: The zeros around both images. A negative value leaves windows out.
        dilation: The spacing of a window's pixels.
        dilation_patch: The spacing of the shifts.
    """
    attributes = {
        "kernel_size": hashable(kernel_size),
        "patch_size": hashable(patch_size),
        "stride": hashable(stride),
        "padding": hashable(padding),
        "dilation": hashable(dilation),
        "dilation_patch": hashable(dilation_patch),
    }
    return request("correlation", attributes, out, a=a, b=b)


def _of_the_gradient(step: Step) -> Tensors:
    """y is linear in each input, so a gradient's cotangent can take that input's place."""
    terms = []
    for name, other in ("a", "b"), ("b", "a"):
        if f"d{name}" in step.cotangents:
            moved = {**step.saved, name: step.cotangents[f"d{name}"]}
            terms.append(step.call("correlation", {"a": moved["a"], "b": moved["b"]}, {"dy": "y"}))
            terms.append(step.call("correlation_grad", moved, {other: f"d{other}"}))
    return step.total(*terms)


_INPUTS = "a", "b", "dy"
_FOLDS = along_batch(*_INPUTS, "y", "da", "db")
RULES["correlation"] = by_names("correlation_grad", _INPUTS, ("da", "db"))._replace(folds=_FOLDS)
RULES["correlation_grad"] = Rule(lambda _: _INPUTS, _of_the_gradient, folds=_FOLDS)
