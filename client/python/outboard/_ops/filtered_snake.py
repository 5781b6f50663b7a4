"""BigVGAN's activation, which is applied at a higher rate."""

from typing import Any

from outboard._core.call import Call
from outboard._ops.requests import Array, request
from outboard._ops.rules import RULES, Fold, Rule, Step, Tensors, first_order_only


def filtered_snake(
    x: Array,
    alpha: Any,
    beta: Any,
    fu: Any,
    fd: Any,
    *,
    logscale: bool = False,
    out: Array | None = None,
) -> Array:
    """Applies u + sin²(alpha · u) / (beta + 1e-9) to x[N, C, T], at twice its rate.

    It is differentiable once.

    Args:
        alpha: [C], each channel's frequency.
        beta: [C], which divides each channel's sine.
        fu: The filter for upsampling, [taps] or [1, 1, taps]. The number of taps is even.
        fd: The filter for downsampling, with as many taps.
        logscale: Whether `alpha` and `beta` hold the logarithms of their values.
    """
    attributes = {"logscale": bool(logscale)}
    return request("filtered_snake", attributes, out, x=x, alpha=alpha, beta=beta, fu=fu, fd=fd)


def _backward(step: Step) -> Tensors:
    inputs = {**step.saved, "dy": step.cotangents["y"]}
    return step.call("filtered_snake_grad", inputs, {"x": "dx", "alpha": "dalpha", "beta": "dbeta"})


def _folds(_call: Call) -> list[Fold]:
    """Along the batch, or with the parameters along the channels."""
    data, parameters = ("x", "y", "dy", "dx"), ("alpha", "beta", "dalpha", "dbeta")
    return [dict.fromkeys(data, 0), dict.fromkeys(data, 1) | dict.fromkeys(parameters, 0)]


RULES["filtered_snake"] = Rule(
    lambda _: ("x", "alpha", "beta", "fu", "fd"), _backward, filters=("fu", "fd"), folds=_folds
)
RULES["filtered_snake_grad"] = first_order_only("filtered_snake")._replace(folds=_folds)
