"""Whole layers of StyleGAN: a convolution with its resampling, modulation and activation."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from outboard._core.call import Call
from outboard._ops.bias_act import saved_by_bias_act, unread_by_bias_act
from outboard._ops.filters import Ints
from outboard._ops.requests import Array, hashable, request
from outboard._ops.rules import LAST_ORDER, RULES, THIRD_ORDER, Fold, Rule, Step, Tensors

_ACTIVATION = ("act", "alpha", "gain", "clamp")
_LINEAR = dict.fromkeys(_ACTIVATION)
_CONSTANTS = ("f", "input_gain")
_FACTORS = ("x", "w", "styles")
_VARIABLES = (*_FACTORS, "noise", "b")
_INPUTS = (*_VARIABLES, *_CONSTANTS)


def conv2d_resample(
    x: Array,
    w: Any,
    f: Any = None,
    up: int = 1,
    down: int = 1,
    padding: Ints = 0,
    groups: int = 1,
    flip_weight: bool = True,
    flip_filter: bool = False,
    *,
    b: Any = None,
    act: str = "linear",
    alpha: float | None = None,
    gain: float | None = None,
    clamp: float | None = None,
    weight_gain: float = 1,
    channels_last: bool | None = None,
    allow_tf32: bool = False,
    deterministic: bool = False,
    out: Array | None = None,
) -> Array:
    """Upsamples x[N, C, H, W], convolves it and downsamples it. On a GPU this needs cuDNN 9.

    Args:
        w: The weights, as [out_channels, in_channels / groups, height, width].
        f: The resampling filter, from `setup_filter`. It is used only to resample.
        padding: As in `upfirdn2d`. It counts pixels of the upsampled image.
        flip_weight: Whether to correlate, as PyTorch's conv2d does, instead of convolving.
        flip_filter: The same for `f`.
        b: With `act`, `alpha`, `gain` and `clamp`, a `bias_act` of the result.
        weight_gain: Scales `w`, before it is rounded to the type of x.
        channels_last: Whether the result's channels are innermost in memory. By default as in x.
        allow_tf32: Whether float32 products may be rounded to 10 bits, for tensor cores.
        deterministic: Whether the results must have the same bits on every run.
    """
    attributes = {
        **_geometry(up, down, padding, flip_weight, weight_gain),
        **dict(zip(_ACTIVATION, (act, alpha, gain, clamp), strict=True)),
        **_manner(channels_last, allow_tf32, deterministic),
        "groups": groups,
        "flip_filter": bool(flip_filter),
    }
    return request("conv2d_resample", attributes, out, x=x, w=w, f=f, b=b)


def modulated_conv2d(
    x: Array,
    w: Any,
    styles: Any,
    noise: Any = None,
    b: Any = None,
    *,
    up: int = 1,
    down: int = 1,
    padding: Ints = 0,
    f: Any = None,
    demodulate: bool = True,
    flip_weight: bool = True,
    act: str = "linear",
    alpha: float | None = None,
    gain: float | None = None,
    clamp: float | None = None,
    weight_gain: float = 1,
    input_gain: Any = None,
    keep_y: bool = False,
    channels_last: bool | None = None,
    allow_tf32: bool = False,
    deterministic: bool = False,
    out: Array | None = None,
) -> Array:
    """StyleGAN2's layer: scales x by `styles`, convolves, demodulates, adds noise and activates.

    The arguments that are not listed here are those of `conv2d_resample`.

    Args:
        styles: A scale for each image and input channel, as [N, in_channels].
        noise: Is added before the activation. It broadcasts to [N, 1, height, width] of the result.
        demodulate: Whether to divide each output channel by the norm of its scaled weights.
        input_gain: An array without axes that scales x. It does not enter the demodulation, and
            gets no gradient.
        keep_y: Whether to keep the result for the gradient even if the activation does not need
            it. That spares the gradient of the demodulation one convolution.
    """
    attributes = {
        **_geometry(up, down, padding, flip_weight, weight_gain),
        **dict(zip(_ACTIVATION, (act, alpha, gain, clamp), strict=True)),
        **_manner(channels_last, allow_tf32, deterministic),
        "demodulate": _flag(demodulate),
        "keep_y": bool(keep_y),
    }
    inputs = {"styles": styles, "noise": noise, "b": b, "f": f, "input_gain": input_gain}
    return request("modulated_conv2d", attributes, out, x=x, w=w, **inputs)


def _flag(value: Any) -> bool | None:
    """For one whose default is not False."""
    return None if value is None else bool(value)


def _geometry(
    up: int, down: int, padding: Ints, flip_weight: bool, weight_gain: float
) -> dict[str, Any]:
    return {
        "up": up,
        "down": down,
        "padding": hashable(padding),
        "flip_weight": _flag(flip_weight),
        "weight_gain": weight_gain,
    }


def _manner(channels_last: bool | None, allow_tf32: bool, deterministic: bool) -> dict[str, Any]:
    return {
        "channels_last": _flag(channels_last),
        "allow_tf32": bool(allow_tf32),
        "deterministic": bool(deterministic),
    }


def _only(tensors: Mapping[str, Any], names: tuple[str, ...]) -> Tensors:
    return {name: tensors[name] for name in names if name in tensors}


def _activation(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """As bias_act's attributes."""
    return {"dim": 1, **_only(attributes, _ACTIVATION), "act": attributes["act"] or "linear"}


def _slope_needs(attributes: Mapping[str, Any]) -> str:
    """The activation's argument x, its result y, or just b, which is to say nothing."""
    return saved_by_bias_act(_activation(attributes))[0]


def through_activation(attributes: Mapping[str, Any], dy: Any, saved: Tensors) -> Call:
    """Multiplies dy by the slope of a derivative's activation, which is piecewise linear."""
    inputs = {"dy": dy, **_only(saved, ("y",) if _slope_needs(attributes) == "y" else ())}
    return Call("bias_act_grad", _activation(attributes), inputs, ("dx",))


def _saves(attributes: Mapping[str, Any]) -> tuple[str, ...]:
    needs = _slope_needs(attributes)
    return (
        (*_INPUTS, "y") if needs == "y" or (needs == "b" and attributes.get("keep_y")) else _INPUTS
    )


def _unread(attributes: Mapping[str, Any]) -> tuple[str, ...]:
    """Only without demodulation, whose gradient takes the bias off y again."""
    return unread_by_bias_act(_activation(attributes))


def _backward(operator: str, step: Step) -> Tensors:
    gradients = {name: f"d{name}" for name in _VARIABLES}
    if _slope_needs(step.attributes) != "x":
        return step.call(f"{operator}_grad", {**step.saved, "dy": step.cotangents["y"]}, gradients)
    # Only the rarer activations need their argument, so it is made again rather than kept.
    (z,) = step.apply(Call(operator, {**step.attributes, **_LINEAR}, step.saved), None)
    through = Call(
        "bias_act_grad", _activation(step.attributes), {"dy": step.cotangents["y"], "x": z}, ("dx",)
    )
    inputs = {**step.saved, "y": z, "dy": step.apply(through, None)[0]}
    return step.call(f"{operator}_grad", inputs, gradients, **_LINEAR)


def _directions(step: Step, prefix: str) -> Tensors:
    """The cotangents of the outputs with that prefix, under the names of grad2's inputs."""
    given = step.cotangents
    return {f"v{name}": given[prefix + name] for name in _VARIABLES if prefix + name in given}


def _conv2d_resample_grad(step: Step) -> Tensors:
    """dx is linear in w and dy, and dw in x and dy. The slope is a constant."""
    moved = {name[1:]: tensor for name, tensor in _directions(step, "d").items()}
    vb = moved.pop("b", None)
    crossed = {name: f"d{name}" for name, other in ("xw", "wx") if other in moved}
    gradients = step.call("conv2d_resample_grad", step.saved | moved, crossed)
    if "dy" not in step.needed:
        return gradients
    point = _only(step.saved, ("x", "w", "f"))
    calls = [point | {name: tensor} for name, tensor in moved.items()]
    if calls:
        calls[0] |= {} if vb is None else {"b": vb}
        z = step.total(*[step.call("conv2d_resample", c, {"dy": "y"}, **_LINEAR) for c in calls])
        inputs = {"dy": z["dy"]}
    else:  # The bias has to be spread over zeros.
        zeros = step.call("conv2d_resample", point, {"dy": "y"}, **_LINEAR, weight_gain=0)
        inputs = {"dy": zeros["dy"], "dy_bias": vb, "b": step.saved["b"]}
    if _slope_needs(step.attributes) == "y":
        inputs["y"] = step.saved["y"]
    sloped = Call("bias_act_grad", _activation(step.attributes), inputs, ("dx",), ("dy",))
    return gradients | {"dy": step.apply(sloped, None)[0]}


_OF_HESSIAN = {name: f"h{name}" for name in _FACTORS}


def _modulated_conv2d_grad(step: Step) -> Tensors:
    inputs = step.saved | _directions(step, "d")
    return step.call("modulated_conv2d_grad2", inputs, {**_OF_HESSIAN, "dy": "hdy"})


def _modulated_conv2d_grad2(step: Step) -> Tensors:
    """hθ is the Hessian of <dy, y> times v, and hdy the Jacobian of y times v."""
    point = _only(step.saved, (*_INPUTS, "y"))
    v = _only(step.saved, tuple(f"v{name}" for name in _VARIABLES))
    terms = []
    if u := _directions(step, "h"):
        if step.needed.intersection(_FACTORS):
            return LAST_ORDER.backward(step)
        turned = {**point, "dy": step.saved["dy"], **u}
        of_v = {f"v{name}": output for name, output in _OF_HESSIAN.items()}
        both = {**point, **_only(v, tuple(of_v)), **{f"u{n[1:]}": t for n, t in u.items()}}
        terms.append(step.call("modulated_conv2d_grad2", turned, of_v))
        terms.append(step.call("modulated_conv2d_curvature", both, {"dy": "ddy"}))
    if "hdy" in step.cotangents:
        pulled = {**point, "dy": step.cotangents["hdy"]}
        terms.append(step.call("modulated_conv2d_grad", pulled, {n: f"d{n[1:]}" for n in v}))
        terms.append(step.call("modulated_conv2d_grad2", pulled | v, _OF_HESSIAN))
    return step.total(*terms)


def _third_order(call: Call) -> dict[str, str]:
    return {} if call.outputs == ("hdy",) else dict.fromkeys(_FACTORS, THIRD_ORDER)


def _folds(call: Call) -> list[Fold]:
    """Along the batch. The noise may be shared by all images."""
    noise = call.inputs.get("noise", ())
    is_shared = len(noise) < 4 or noise[:1] != call.inputs["x"][:1]
    names = ("x", "styles", "y", "dy") if is_shared else ("x", "styles", "y", "dy", "noise")
    return [{prefix + name: 0 for prefix in ("", "d", "u", "v", "h") for name in names}]


def _of_layer(operator: str) -> Rule:
    # A second derivative reaches a layer through its y, with no cotangent. As with PyTorch's own
    # layers, only a bent activation turns that into gradients of zero, which optimisers act on.
    return Rule(
        _saves,
        functools.partial(_backward, operator),
        filters=_CONSTANTS,
        folds=_folds,
        weights="w",
        sparse=lambda attributes: attributes["act"] in (None, "linear"),
    )


def _of_derivative(backward: Callable[[Step], Tensors]) -> Rule:
    saved = *_INPUTS, "y", "dy", *[f"v{name}" for name in _VARIABLES]
    return Rule(
        lambda _: saved,
        backward,
        filters=_CONSTANTS,
        folds=_folds,
        weights="w",
        sparse=lambda _: True,
    )


RULES.update(
    {
        "conv2d_resample": _of_layer("conv2d_resample")._replace(unread=_unread),
        "conv2d_resample_grad": _of_derivative(_conv2d_resample_grad)._replace(unread=_unread),
        "modulated_conv2d": _of_layer("modulated_conv2d"),
        "modulated_conv2d_grad": _of_derivative(_modulated_conv2d_grad),
        "modulated_conv2d_grad2": _of_derivative(_modulated_conv2d_grad2)._replace(
            withholds=_third_order
        ),
        "modulated_conv2d_curvature": LAST_ORDER._replace(folds=_folds),
    }
)
