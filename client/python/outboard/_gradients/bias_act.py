from collections.abc import Mapping
from typing import Any

from outboard._call import present
from outboard._gradients.rule import LAST_ORDER, Rule, Step, Tensors, no_third_order


def _is_piecewise_linear(attributes: Mapping[str, Any]) -> bool:
    return attributes["act"] in ("linear", "relu", "lrelu")


def _bias_act_saves(attributes: Mapping[str, Any]) -> tuple[str, ...]:
    if attributes["act"] == "linear" and attributes["clamp"] is None:
        return ("b",)
    # The next layer keeps y anyway, so x can be freed if y tells the slope.
    tells_slope = _is_piecewise_linear(attributes) and (attributes["alpha"] or 0) >= 0
    return ("y" if tells_slope else "x", "b")


def _bias_act(step: Step) -> Tensors:
    inputs = {"dy": step.cotangents["y"], **step.saved}
    return step.also_needing("x").call("bias_act_grad", inputs, {"x": "dx", "b": "db"})


def _bias_act_grad_saves(attributes: Mapping[str, Any]) -> tuple[str, ...]:
    return ("x", "y", "b") if _is_piecewise_linear(attributes) else ("x", "b", "dy")


def _bias_act_grad(step: Step) -> Tensors:
    point = {name: tensor for name, tensor in step.saved.items() if name != "dy"}
    vx, vb = step.cotangents["dx"], step.cotangents.get("db")
    inputs = present(dy=vx, dy_bias=vb, **point)
    gradients = step.also_needing("dy").call("bias_act_grad", inputs, {"dy": "dx", "dy_bias": "db"})
    if "dy" not in step.saved:
        return gradients
    if "dy_bias" in step.shapes:
        return no_third_order(step)
    inputs = present(**step.saved, vx=vx, vb=vb)
    return gradients | step.call("bias_act_grad2", inputs, {"x": "hx", "b": "hb"})


RULES = {
    "bias_act": Rule(_bias_act_saves, _bias_act),
    "bias_act_grad": Rule(_bias_act_grad_saves, _bias_act_grad),
    "bias_act_grad2": LAST_ORDER,
}
