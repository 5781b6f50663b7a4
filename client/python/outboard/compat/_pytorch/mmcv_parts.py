"""Puts a stand-in for mmcv._ext together. Each family of operators goes by its own sources."""

import functools
import importlib.abc
import pkgutil
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from outboard._core.errors import error_for
from outboard.compat import _extensions
from outboard.compat._notices import say_once
from outboard.compat._pytorch.attention_versions import MMCV_ATTENTION, MMCV_HELPER
from outboard.compat._pytorch.deform_conv_versions import MMCV_DEFORM_CONV
from outboard.compat._pytorch.flow_versions import MMCV_CORRELATION
from outboard.compat._pytorch.versions import MMCV_EXTENSION, _extension

# From 1.4.0 on.
_BOXES = _extension(
    "nms and roi_align",
    "mmcv_boxes",
    {
        "csrc/pytorch/nms.cpp": (
            "6dd82dacc8ba1218 1e0ab5cbcc8f01a5 ff77efc25cd9f339 f04aeddc4ab1fbaf"
        ),
        "csrc/pytorch/cpu/nms.cpp": "d38e4ffc44b48cd6",
        "csrc/pytorch/cuda/nms_cuda.cu": "e291d1103f74fc37 f189c39e1d2367df 92c27091a0489025",
        "csrc/common/cuda/nms_cuda_kernel.cuh": (
            "2c8d445cfe174cf9 3021e2ca5406f0f1 23aa175838937091 1aab2687dd88e878"
        ),
        "csrc/pytorch/roi_align.cpp": (
            "248ab6888da34311 a699ff919f96404d ca1dddc1828b1fd5 dda9408ecfbacbd4"
        ),
        "csrc/pytorch/cpu/roi_align.cpp": "7a1ea642ce5f0a6f",
        "csrc/pytorch/cuda/roi_align_cuda.cu": "44d7735d2faf88de",
        "csrc/common/cuda/roi_align_cuda_kernel.cuh": "b0f6a722cf574415",
        **MMCV_HELPER,
    },
)

_FOCAL_LOSS = _extension(
    "sigmoid_focal_loss",
    "mmcv_focal_loss",
    {
        "csrc/pytorch/focal_loss.cpp": "662a373c7c5b2cb5 8ff0572a5d367a0c 49641909ee123bd8",
        "csrc/pytorch/cuda/focal_loss_cuda.cu": "74516ec3945c169b",
        "csrc/common/cuda/sigmoid_focal_loss_cuda_kernel.cuh": "4bcee5776f0e6fdc",
        **MMCV_HELPER,
    },
)

PARTS = (
    MMCV_EXTENSION,
    MMCV_ATTENTION,
    MMCV_DEFORM_CONV,
    _BOXES,
    _FOCAL_LOSS,
    MMCV_CORRELATION,
)


class PartsOfMmcv(importlib.abc.Loader):
    """mmcv.ops imports all its operators at once, and each insists on the extension."""

    def __init__(self, failure: str) -> None:
        self._problem = f"mmcv's extension {failure}"

    def _refuse(self, name: str, reason: str, /, *_: Any, **__: Any) -> None:
        raise error_for("UNIMPLEMENTED", f"{name} cannot run, because {self._problem}: {reason}")

    def _uncovered(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return functools.partial(self._refuse, name, "Outboard has no stand-in for this operator")

    def exec_module(self, module: ModuleType) -> None:
        say_once(f"{self._problem}: Outboard stands in for some of its operators")
        folder = Path(sys.modules["mmcv.ops"].__path__[0])
        vars(module)["__getattr__"] = self._uncovered
        for part in PARTS:
            ours = pkgutil.resolve_name(part.stand_in)
            functions = {name: getattr(ours, name) for name in ours.__all__}
            if changed := _extensions.changed_file(part, _extensions.sources_near(part, folder)):
                reason = _extensions.why_not(changed)
                say_once(f"leaves out {part.title}: {reason}")
                functions = {n: functools.partial(self._refuse, n, reason) for n in functions}
            vars(module).update(functions)
