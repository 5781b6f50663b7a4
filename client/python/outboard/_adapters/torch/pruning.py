"""Spares a backward pass the gradients that nobody asked for.

`needs_input_grad` is true for every weight, even when a penalty differentiates with respect to the
image alone. PyTorch's own convolutions ask the engine instead, and so do ours.
"""

from collections.abc import Callable, Sequence
from typing import Any

from outboard._adapters.torch import private

# While any of these is true, weights get no gradient. StyleGAN's `no_weight_gradients` adds one.
vetoes: list[Callable[[], bool]] = []


def wanted_gradients(ctx: Any, needs: Sequence[bool], weights: int) -> list[bool]:
    """`needs` has an entry for each tensor that the Function took, of which one is the weights."""
    edges = zip(needs, ctx.next_functions, strict=True)
    wanted = [need and private.will_be_run(node) for need, (node, _) in edges]
    for veto in vetoes:
        wanted[weights] = wanted[weights] and not veto()
    return wanted
