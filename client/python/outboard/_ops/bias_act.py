"""A bias, an activation, a gain and a clamp in one pass."""

from collections.abc import Mapping
from typing import Any

from outboard._core.call import Call, present
from outboard._ops.requests import Array, request
from outboard._ops.rules import LAST_ORDER, RULES, THIRD_ORDER, Fold, Rule, Step, Tensors


def bias_act(
    x: Array,
    b: Any = None,
    dim: int = 1,
    act: str = "linear",
    alpha: float | None = None,
    gain: float | None = None,
    clamp: float | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """Adds the bias `b` along `dim`, applies `act`, scales by `gain` and clamps to ±`clamp`.

    `act` is linear, relu, lrelu (with slope `alpha`, by default 0.2), tanh, sigmoid, elu,
    selu, softplus or swish. `gain` defaults to √2 for relu, lrelu and swish, and else to 1.
    """
    attributes = {"dim": dim, "act": act, "alpha": alpha, "gain": gain, "clamp": clamp}
    return request("bias_act", attributes, out, x=x, b=b)


def _is_piecewise_linear(attributes: Mapping[str, Any]) -> bool:
    return attributes["act"] in ("linear", "relu", "lrelu")


def saved_by_bias_act(attributes: Mapping[str, Any]) -> tuple[str, ...]:
    if attributes["act"] == "linear" and attributes["clamp"] is None:
        return ("b",)
    # The next layer keeps y anyway, so x can be freed if y tells the slope.
    tells_slope = _is_piecewise_linear(attributes) and (attributes["alpha"] or 0) >= 0
    return ("y" if tells_slope else "x", "b")


def unread_by_bias_act(attributes: Mapping[str, Any]) -> tuple[str, ...]:
    return () if "x" in saved_by_bias_act(attributes) else ("b",)


def _bias_act(step: Step) -> Tensors:
    inputs = {"dy": step.cotangents["y"], **step.saved}
    return step.also_needing("x").call("bias_act_grad", inputs, {"x": "dx", "b": "db"})


def _bias_act_grad_saves(attributes: Mapping[str, Any]) -> tuple[str, ...]:
    return ("x", "y", "b") if _is_piecewise_linear(attributes) else ("x", "b", "dy", "dy_bias")


def _with_bias(step: Step, data: Any, bias: Any) -> Any:
    if bias is None:
        return data
    plain = {**dict.fromkeys(step.attributes), "dim": step.attributes["dim"], "act": "linear"}
    return step.apply(Call("bias_act", plain, {"x": data, "b": bias}), None)[0]


def _curvature(step: Step, inputs: Tensors, data: str, bias: str) -> Tensors:
    if not step.needed & {data, bias}:
        return {}
    return step.also_needing(data).call("bias_act_grad2", inputs, {data: "hx", bias: "hb"})


def _bias_act_grad(step: Step) -> Tensors:
    point = {name: tensor for name, tensor in step.saved.items() if name in ("x", "y", "b")}
    vx, vb = step.cotangents["dx"], step.cotangents.get("db")
    inputs = present(dy=vx, dy_bias=vb, **point)
    gradients = step.also_needing("dy").call("bias_act_grad", inputs, {"dy": "dx", "dy_bias": "db"})
    if "dy" not in step.saved:
        return gradients
    dy = _with_bias(step, step.saved["dy"], step.saved.get("dy_bias"))
    return gradients | _curvature(step, present(**point, dy=dy, vx=vx, vb=vb), "x", "b")


def _bias_act_grad2(step: Step) -> Tensors:
    """hx is dy times vx + vb times a function of x and b, so the factors can change places."""
    if step.needed & {"x", "b"}:
        return LAST_ORDER.backward(step)
    ux, ub = step.cotangents["hx"], step.cotangents.get("hb")
    point = {name: tensor for name, tensor in step.saved.items() if name in ("x", "b", "dy")}
    gradients = _curvature(step, present(**point, vx=ux, vb=ub), "vx", "vb")
    if "dy" in step.needed:
        inputs = step.saved | {"dy": _with_bias(step, ux, ub)}
        gradients |= step.call("bias_act_grad2", inputs, {"dy": "hx"})
    return gradients


def _folds(call: Call) -> list[Fold]:
    """Along the batch, or with the biases along the channels."""
    data, biases = ("x", "y", "dy", "dx", "vx", "hx"), ("b", "dy_bias", "db", "vb", "hb")
    if not call.inputs.keys() & biases:
        return [dict.fromkeys(data, 0)]
    dim = 1 if call.attributes["dim"] is None else call.attributes["dim"]
    channels = dict.fromkeys(data, dim) | dict.fromkeys(biases, 0)
    return [channels] if dim == 0 else [dict.fromkeys(data, 0), channels]


RULES.update(
    {
        "bias_act": Rule(saved_by_bias_act, _bias_act, folds=_folds, unread=unread_by_bias_act),
        "bias_act_grad": Rule(
            _bias_act_grad_saves, _bias_act_grad, folds=_folds, unread=unread_by_bias_act
        ),
        "bias_act_grad2": Rule(
            lambda _: ("x", "b", "dy", "vx", "vb"),
            _bias_act_grad2,
            withholds=lambda _: dict.fromkeys(("x", "b"), THIRD_ORDER),
            folds=_folds,
        ),
    }
)
