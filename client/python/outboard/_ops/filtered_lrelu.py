"""StyleGAN3's activation, which is applied at a higher resolution."""

import math
from collections.abc import Callable
from typing import Any

from outboard._core.call import Call, present
from outboard._ops.filters import Ints
from outboard._ops.requests import Array, hashable, request
from outboard._ops.rules import RULES, Fold, Rule, Step, Tensors


def filtered_lrelu(
    x: Array,
    fu: Any = None,
    fd: Any = None,
    b: Any = None,
    up: int = 1,
    down: int = 1,
    padding: Ints = 0,
    gain: float = math.sqrt(2),
    slope: float = 0.2,
    clamp: float | None = None,
    flip_filter: bool = False,
    *,
    out: Array | None = None,
) -> Array:
    """Adds the bias `b` to x[N, C, H, W], and applies a leaky ReLU at a higher resolution.

    It upsamples by `up` with the filter `fu` and `padding`, applies the activation with
    `slope`, scales by `gain`, clamps to ±`clamp`, and downsamples by `down` with `fd`.
    """
    attributes = {
        "up": up,
        "down": down,
        "padding": hashable(padding),
        "gain": gain,
        "slope": slope,
        "clamp": clamp,
        "flip_filter": bool(flip_filter),
    }
    return request("filtered_lrelu", attributes, out, x=x, b=b, fu=fu, fd=fd)


def _filtered_lrelu(step: Step) -> Tensors:
    inputs = {"dy": step.cotangents["y"], **step.saved}
    gradients = {"x": "dx", "b": "db"}
    return step.also_needing("x").call(
        "filtered_lrelu_grad", inputs, gradients, size=step.shapes["x"][2:]
    )


def _filtered_lrelu_grad(step: Step) -> Tensors:
    inputs = present(vx=step.cotangents["dx"], vb=step.cotangents.get("db"), **step.saved)
    return step.call("filtered_lrelu_grad2", inputs, {"dy": "hdy"}, size=None)


def _filtered_lrelu_grad2(step: Step) -> Tensors:
    saved = {"b" if name == "vb" else name: tensor for name, tensor in step.saved.items()}
    inputs, size = {"dy": step.cotangents["hdy"], **saved}, step.shapes["vx"][2:]
    return step.also_needing("vx").call(
        "filtered_lrelu_grad", inputs, {"vx": "dx", "vb": "db"}, size=size
    )


def _folds(_call: Call) -> list[Fold]:
    """Along the batch, or with the biases along the channels."""
    data, biases = ("x", "y", "signs", "dy", "dx", "vx", "hdy"), ("b", "db", "vb")
    return [dict.fromkeys(data, 0), dict.fromkeys(data, 1) | dict.fromkeys(biases, 0)]


def _rule(saved: tuple[str, ...], backward: Callable[[Step], Tensors]) -> Rule:
    filters = "fu", "fd"
    return Rule(lambda _: (*saved, *filters, "signs"), backward, filters=filters, folds=_folds)


RULES.update(
    {
        "filtered_lrelu": _rule(("b",), _filtered_lrelu)._replace(
            residuals=("signs",), unread=lambda _: ("b",)
        ),
        "filtered_lrelu_grad": _rule((), _filtered_lrelu_grad),
        "filtered_lrelu_grad2": _rule(("vb",), _filtered_lrelu_grad2),
    }
)
