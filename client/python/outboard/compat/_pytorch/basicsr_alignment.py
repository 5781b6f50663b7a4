"""Serves EDVR and BasicVSR++, which call torchvision's deform_conv2d rather than an extension."""

import sys
from types import ModuleType
from typing import Any

import torch

import outboard.torch
from outboard._adapters.torch.private import is_autocasting
from outboard.compat._notices import say_once
from outboard.compat._pytorch.overriding import operators_for, override

_HOME = "torchvision.ops.deform_conv"


def _deform_conv2d(input: Any, *arguments: Any, **options: Any) -> Any:
    """torchvision keeps autocast, under which it computes in float32, and torch.compile."""
    if (
        operators_for(input) is not outboard.torch
        or is_autocasting()
        or torch.compiler.is_compiling()
    ):
        return NotImplemented
    y = outboard.torch.deform_conv2d(input, *arguments, **options)
    say_once("replaced torchvision.ops.deform_conv2d for BasicSR")
    return y.contiguous()


def replace_in(operators: ModuleType) -> None:
    """`operators` is torchvision.ops. A function that somebody has patched stays."""
    original = getattr(operators, "deform_conv2d", None)
    home = sys.modules.get(_HOME)
    is_own = getattr(original, "__module__", None) == _HOME and not hasattr(original, "__wrapped__")
    if home and is_own and original is home.deform_conv2d:
        override(home, "deform_conv2d", _deform_conv2d)
        vars(operators)["deform_conv2d"] = home.deform_conv2d
