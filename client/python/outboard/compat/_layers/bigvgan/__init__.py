"""BigVGAN: stands in for its extension, and serves its layer Activation1d as a whole."""

import os
from types import ModuleType

from outboard.compat._layers.bigvgan.versions import definition_of
from outboard.compat._notices import say_once
from outboard.compat._pytorch.versions import BIGVGAN_EXTENSION
from outboard.compat._seams import Replacement, Run, Table

_LOADER = Replacement(
    "load",
    {"9ddd8e42b657cc6a"},
    "outboard.compat._pytorch.bigvgan:replace_loader",
    BIGVGAN_EXTENSION,
)


def _replace_layer(module: ModuleType, run: Run) -> None:
    run()
    found = vars(module).get("Activation1d")
    if not isinstance(found, type) or found.__module__ != module.__name__:
        return
    if os.environ.get("OUTBOARD_LAYERS") == "0":
        return
    if definition_of(vars(found).get("forward")) == "Activation1d.forward":
        from outboard.compat._layers.bigvgan import layer

        layer.stand_before(found)
        say_once("serves BigVGAN's Activation1d as a whole; OUTBOARD_LAYERS=0 turns that off")


TABLE = Table(
    replacements=[_LOADER], patches=dict.fromkeys(("*.act", "*.activation1d"), _replace_layer)
)
