"""The table that StyleGAN's networks read their default gains from."""

import functools
import math
from collections.abc import Callable
from typing import Any

_NAMES = ("linear", "relu", "lrelu", "tanh", "sigmoid", "elu", "selu", "softplus", "swish")


class _Entry(dict[str, Any]):
    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def activation_table(bias_act: Callable[..., Any], unused_alpha: float | None) -> dict[str, Any]:
    def activate(name: str, x: Any, alpha: float | None = None, **_: Any) -> Any:
        return bias_act(x, act=name, alpha=alpha, gain=1)

    return {
        name: _Entry(
            func=functools.partial(activate, name),
            def_alpha=0.2 if name == "lrelu" else unused_alpha,
            def_gain=math.sqrt(2) if name in ("relu", "lrelu", "swish") else 1,
            cuda_idx=index + 1,
            ref={"linear": "", "swish": "x"}.get(name, "y"),
            has_2nd_grad=index > 2,
            zero_2nd_grad=index <= 2,
        )
        for index, name in enumerate(_NAMES)
    }
