"""How derivatives are composed from operators, written once for every framework.

A rule's `backward` makes further calls. Those have rules too, which is where second derivatives
come from.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from outboard._call import Apply, Call, present
from outboard._errors import error_for

Tensors = dict[str, Any]

INTEGER_TENSORS = frozenset({"signs"})


class Step(NamedTuple):
    """What is known of a call when its gradients are wanted."""

    apply: Apply
    attributes: Mapping[str, Any]
    shapes: Mapping[str, tuple[int, ...]]  # Of the inputs.
    saved: Tensors
    cotangents: Tensors  # By output.
    needed: frozenset[str]  # The inputs that need a gradient.

    def call(
        self, operator: str, inputs: Tensors, gradients: dict[str, str], **attributes: Any
    ) -> Tensors:
        """Calls for those of `gradients`, a map from input to output, that are needed."""
        wanted = {name: output for name, output in gradients.items() if name in self.needed}
        if not wanted:
            return {}
        attributes = {**self.attributes, **attributes}
        call = Call(operator, attributes, inputs, tuple(wanted.values()), tuple(wanted))
        return dict(zip(wanted, self.apply(call, None), strict=True))


class Rule(NamedTuple):
    saves: Callable[[Mapping[str, Any]], tuple[str, ...]]  # Inputs and outputs, where present.
    backward: Callable[[Step], Tensors]
    residuals: tuple[str, ...] = ()  # Outputs that are asked for only to be saved.
    # A saved input of which only the shape matters, unless the second one needs a gradient.
    shape_unless: tuple[str, str] | None = None


def _is_piecewise_linear(attributes: Mapping[str, Any]) -> bool:
    return attributes["act"] in ("linear", "relu", "lrelu")


def _bias_act_saves(attributes: Mapping[str, Any]) -> tuple[str, ...]:
    if attributes["act"] == "linear" and attributes["clamp"] is None:
        return ("b",)
    # The next layer keeps y anyway, so x can be freed if y tells the slope.
    tells_slope = _is_piecewise_linear(attributes) and (attributes["alpha"] or 0) >= 0
    return ("y" if tells_slope else "x", "b")


def _with_dx(step: Step, name: str) -> Step:
    """A gradient makes dx on its way to db, and the next derivative starts from both."""
    return step._replace(needed=step.needed | {name})


def _bias_act(step: Step) -> Tensors:
    inputs = {"dy": step.cotangents["y"], **step.saved}
    return _with_dx(step, "x").call("bias_act_grad", inputs, {"x": "dx", "b": "db"})


def _bias_act_grad_saves(attributes: Mapping[str, Any]) -> tuple[str, ...]:
    return ("x", "y", "b") if _is_piecewise_linear(attributes) else ("x", "b", "dy")


def _bias_act_grad(step: Step) -> Tensors:
    point = {name: tensor for name, tensor in step.saved.items() if name != "dy"}
    vx, vb = step.cotangents["dx"], step.cotangents.get("db")
    inputs = present(dy=vx, dy_bias=vb, **point)
    gradients = _with_dx(step, "dy").call("bias_act_grad", inputs, {"dy": "dx", "dy_bias": "db"})
    if "dy" not in step.saved:
        return gradients
    if "dy_bias" in step.shapes:
        return _no_third_order(step)
    inputs = present(**step.saved, vx=vx, vb=vb)
    return gradients | step.call("bias_act_grad2", inputs, {"x": "hx", "b": "hb"})


def _upfirdn2d(step: Step) -> Tensors:
    inputs = {"dy": step.cotangents["y"], **step.saved}
    return step.call("upfirdn2d_grad", inputs, {"x": "dx"}, size=step.shapes["x"][2:])


def _upfirdn2d_grad(step: Step) -> Tensors:
    inputs = {"x": step.cotangents["dx"], **step.saved}
    return step.call("upfirdn2d", inputs, {"dy": "y"}, size=None)


def _filtered_lrelu(step: Step) -> Tensors:
    inputs = {"dy": step.cotangents["y"], **step.saved}
    gradients = {"x": "dx", "b": "db"}
    return _with_dx(step, "x").call(
        "filtered_lrelu_grad", inputs, gradients, size=step.shapes["x"][2:]
    )


def _filtered_lrelu_grad(step: Step) -> Tensors:
    inputs = present(vx=step.cotangents["dx"], vb=step.cotangents.get("db"), **step.saved)
    return step.call("filtered_lrelu_grad2", inputs, {"dy": "hdy"}, size=None)


def _filtered_lrelu_grad2(step: Step) -> Tensors:
    saved = {"b" if name == "vb" else name: tensor for name, tensor in step.saved.items()}
    inputs, size = {"dy": step.cotangents["hdy"], **saved}, step.shapes["vx"][2:]
    return _with_dx(step, "vx").call(
        "filtered_lrelu_grad", inputs, {"vx": "dx", "vb": "db"}, size=size
    )


def _resample(step: Step) -> Tensors:
    inputs = {**step.saved, "dy": step.cotangents["y"]}
    return step.call("resample_grad", inputs, {"x": "dx", "coords": "dcoords"})


def _resample_grad(step: Step) -> Tensors:
    vx, vcoords = step.cotangents.get("dx"), step.cotangents.get("dcoords")
    if "coords" not in step.needed and vcoords is None:
        # With constant coordinates the operator is linear in x, to any order.
        inputs = {"x": vx, "coords": step.saved["coords"]}
        return step.call("resample", inputs, {"dy": "y"}, cval=0)
    inputs = present(**step.saved, vx=vx, vcoords=vcoords)
    return step.call("resample_grad2", inputs, {"x": "hx", "coords": "hcoords", "dy": "hdy"})


def _no_third_order(step: Step) -> Tensors:
    message = "this operator is differentiable twice; a third derivative was asked for"
    raise error_for("UNIMPLEMENTED", message)


def with_residuals(call: Call) -> Call:
    """The call to make when its gradients will be wanted."""
    missing = [name for name in RULES[call.operator].residuals if name not in call.outputs]
    return call._replace(outputs=(*call.outputs, *missing))


def to_save(call: Call, outputs: Sequence[Any]) -> Tensors:
    tensors = {**call.inputs, **dict(zip(call.outputs, outputs, strict=True))}
    names = RULES[call.operator].saves(call.attributes)
    return {name: tensors[name] for name in names if name in tensors}


RULES = {
    "bias_act": Rule(_bias_act_saves, _bias_act),
    "bias_act_grad": Rule(_bias_act_grad_saves, _bias_act_grad),
    "bias_act_grad2": Rule(lambda _: (), _no_third_order),
    "upfirdn2d": Rule(lambda _: ("f",), _upfirdn2d),
    "upfirdn2d_grad": Rule(lambda _: ("f",), _upfirdn2d_grad),
    "filtered_lrelu": Rule(lambda _: ("b", "fu", "fd", "signs"), _filtered_lrelu, ("signs",)),
    "filtered_lrelu_grad": Rule(lambda _: ("fu", "fd", "signs"), _filtered_lrelu_grad),
    "filtered_lrelu_grad2": Rule(lambda _: ("vb", "fu", "fd", "signs"), _filtered_lrelu_grad2),
    "resample": Rule(lambda _: ("x", "coords"), _resample, shape_unless=("x", "coords")),
    "resample_grad": Rule(lambda _: ("x", "coords", "dy"), _resample_grad),
    "resample_grad2": Rule(lambda _: (), _no_third_order),
}
