"""Stands in for BigVGAN's extension, and for the function that would compile it."""

import functools
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

import outboard.torch
from outboard.compat import _extensions
from outboard.compat._pytorch.overriding import IN_PLAIN_PYTORCH, is_being_saved
from outboard.compat._pytorch.versions import BIGVGAN_EXTENSION
from outboard.compat._seams import Run

__all__ = ["forward"]


def forward(
    inputs: torch.Tensor,
    up_ftr: torch.Tensor,
    down_ftr: torch.Tensor,
    alpha: torch.Tensor,
    beta: torch.Tensor,
) -> torch.Tensor:
    """`alpha` and `beta` are logarithms."""
    operators: Any = IN_PLAIN_PYTORCH if is_being_saved() else outboard.torch
    y: torch.Tensor = operators.filtered_snake(inputs, alpha, beta, up_ftr, down_ftr, logscale=True)
    return y


def replace_loader(module: ModuleType, run: Run) -> None:
    """Before it compiles, the original asks nvcc for its version and makes a folder."""
    run()
    sources = _extensions.sources_near(BIGVGAN_EXTENSION, Path(str(module.__file__)).parent)

    @functools.wraps(module.load)
    def load() -> Any:
        return _extensions.stand_in(BIGVGAN_EXTENSION, sources)

    vars(module)["load"] = load
