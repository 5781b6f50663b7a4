"""Deformable attention, which samples a pyramid of images."""

from typing import Any

from outboard._core.call import Call
from outboard._ops.requests import Array, request
from outboard._ops.rules import RULES, Fold, Rule, Step, Tensors, first_order_only

_OF_SAMPLES = ("sampling_locations", "attention_weights")
INPUTS = ("value", "spatial_shapes", "level_start_index", *_OF_SAMPLES)
GRADIENTS = {name: f"d{name}" for name in ("value", *_OF_SAMPLES)}


def ms_deform_attn(
    value: Array,
    spatial_shapes: Any,
    level_start_index: Any,
    sampling_locations: Any,
    attention_weights: Any,
    *,
    deterministic: bool = False,
    out: Array | None = None,
) -> Array:
    """Samples the levels of value[N, pixels, heads, C], and gives [N, queries, heads · C].

    It is differentiable once.

    Args:
        spatial_shapes: [levels, 2] integers: each level's height and width.
        level_start_index: [levels] integers: each level's first pixel.
        sampling_locations: [N, queries, heads, levels, points, 2]: (x, y), from 0 to 1 between a
            level's edges. Outside is zero.
        attention_weights: [N, queries, heads, levels, points]: what each sample is multiplied by.
        deterministic: Whether the gradient for value must have the same bits on every run.
    """
    return request(
        "ms_deform_attn",
        {"deterministic": bool(deterministic)},
        out,
        value=value,
        spatial_shapes=spatial_shapes,
        level_start_index=level_start_index,
        sampling_locations=sampling_locations,
        attention_weights=attention_weights,
    )


def _backward(step: Step) -> Tensors:
    if "attention_weights" in step.needed:  # One pass over value gives both.
        step = step.also_needing("sampling_locations")
    return step.call("ms_deform_attn_grad", {**step.saved, "dy": step.cotangents["y"]}, GRADIENTS)


def _folds(_call: Call) -> list[Fold]:
    """Along the batch, or along the queries."""
    of_queries = [prefix + name for prefix in ("", "d") for name in (*_OF_SAMPLES, "y")]
    along_batch = dict.fromkeys((*of_queries, "value", "dvalue"), 0)
    return [along_batch, dict.fromkeys(of_queries, 1)]


RULES["ms_deform_attn"] = Rule(lambda _: INPUTS, _backward, folds=_folds)
RULES["ms_deform_attn_grad"] = first_order_only("ms_deform_attn")._replace(folds=_folds)
