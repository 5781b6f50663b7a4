"""Steps in where a PyTorch repository imports an extension that its setup.py should have built."""

import ast
import importlib.abc
import importlib.util
import re
import sys
import traceback
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from outboard.compat import _digests, _extensions
from outboard.compat._loaders import only_asking
from outboard.compat._notices import say_once
from outboard.compat._pytorch import flow_versions as flow
from outboard.compat._pytorch import versions as known
from outboard.compat._pytorch.attention_versions import ATTENTION_EXTENSION
from outboard.compat._pytorch.deform_conv_versions import DCN_V2_EXTENSION, DEFORM_CONV_EXTENSION
from outboard.compat._pytorch.mmcv_parts import PartsOfMmcv
from outboard.compat._seams import Extension


class _Interface(NamedTuple):
    """Names like `fused` are common, so the importer must also make this call.

    Attributes:
        folder: Where the sources lie, in it or just below, as seen from the importer's folder.
        only_if_missing: Whether a binary that loads is kept, even beside known sources. One that
            is installed for all projects may have been built from another's.
    """

    extension: Extension
    function: str
    arguments: int
    folder: str = "."
    only_if_missing: bool = False


_FUSED = _Interface(known.FUSED_EXTENSION, "fused_bias_act", 7)
_UPFIRDN2D = _Interface(known.UPFIRDN2D_EXTENSION, "upfirdn2d", 10)
_ATTENTION = _Interface(ATTENTION_EXTENSION, "ms_deform_attn_forward", 6, "../src", True)
# By the module's whole name, or by its last part.
_INTERFACES = {
    "MultiScaleDeformableAttention": _ATTENTION,
    "groundingdino._C": _ATTENTION._replace(folder="csrc"),
    "_ext": _Interface(DCN_V2_EXTENSION, "dcn_v2_forward", 14, "src", True),
    "deform_conv_ext": _Interface(
        DEFORM_CONV_EXTENSION, "modulated_deform_conv_forward", 19, "src", True
    ),
    **dict.fromkeys(("fused", "fused_act_ext", "fused_bias_act"), _FUSED),
    **dict.fromkeys(("upfirdn2d", "upfirdn2d_ext", "upfirdn2d_op"), _UPFIRDN2D),
    "bias_act_plugin": _Interface(known.BIAS_ACT_PLUGIN, "bias_act", 11),
    "upfirdn2d_plugin": _Interface(known.UPFIRDN2D_PLUGIN, "upfirdn2d", 12),
    "filtered_lrelu_plugin": _Interface(known.FILTERED_LRELU_PLUGIN, "filtered_lrelu", 18),
    "correlation_cuda": _Interface(flow.CORRELATION, "forward", 11, only_if_missing=True),
    "resample2d_cuda": _Interface(flow.RESAMPLE2D, "forward", 5, only_if_missing=True),
    "channelnorm_cuda": _Interface(flow.CHANNELNORM, "forward", 3, only_if_missing=True),
    "spatial_correlation_sampler_backend": _Interface(flow.SAMPLER, "forward", 14, "..", True),
}
_LIKE_AN_EXTENSION = re.compile(r"_(C|cuda|ext|kernels?|ops?|plugin)$")
_OUTBOARD = Path(__file__).parents[1]


def _importer() -> Path:
    """The file whose import statement is running."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        file = Path(frame.f_code.co_filename)
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in ("importlib", "_frozen_importlib") and _OUTBOARD not in file.parents:
            return file
    return Path()


def _makes_the_call(importer: Path, interface: _Interface) -> bool:
    tree = _digests.parsed(importer)
    return tree is not None and any(
        isinstance(node, ast.Call)
        and getattr(node.func, "attr", None) == interface.function
        and len(node.args) + len(node.keywords) == interface.arguments
        for node in ast.walk(tree)
    )


def _failure_of(spec: ModuleSpec | None) -> str | None:
    if spec is None:
        return "is not built"
    try:
        importlib.util.module_from_spec(spec)
    except ImportError as error:
        return f"does not load ({error})"
    return None


def _say_it_fails(name: str, failure: str, reason: str = _extensions.NOT_COVERED) -> None:
    say_once(f"the extension {name} {failure}: {reason}")


class _StandIn(importlib.abc.Loader):
    def __init__(self, extension: Extension, sources: list[Path]) -> None:
        self._extension, self._sources = extension, sources

    def exec_module(self, module: ModuleType) -> None:
        ours = _extensions.stand_in(self._extension, self._sources)
        vars(module).update({name: getattr(ours, name) for name in ours.__all__})


class _Watched(ExtensionFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        try:
            return super().create_module(spec)
        except ImportError as error:
            _say_it_fails(spec.name, f"does not load ({error})")
            raise


def _covered(
    name: str, spec: ModuleSpec | None, extension: Extension, folder: Path
) -> ModuleSpec | None:
    sources = _extensions.sources_near(extension, folder)
    changed = _extensions.changed_file(extension, sources)
    if changed and (failure := _failure_of(spec)):
        _say_it_fails(name, failure, _extensions.why_not(changed))
    if changed or not (sources or _failure_of(spec)):  # Without sources, a binary may be anything.
        return spec
    return ModuleSpec(name, _StandIn(extension, sources))


def redirect(name: str, spec: ModuleSpec | None) -> ModuleSpec | None:
    """Is asked about every import."""
    if spec is not None and type(spec.loader) is not ExtensionFileLoader:
        return spec
    leaf = name.rpartition(".")[2]
    interface = _INTERFACES.get(name) or _INTERFACES.get(leaf)
    if name == "mmcv._ext" and "mmcv.ops" in sys.modules:
        return _for_mmcv(name, spec)
    if not (interface or _LIKE_AN_EXTENSION.search(leaf)) or only_asking():
        return spec
    importer = _importer()
    if interface and _makes_the_call(importer, interface):
        if interface.only_if_missing and not _failure_of(spec):
            return spec
        return _covered(name, spec, interface.extension, importer.parent / interface.folder)
    if spec is not None and "torch" in sys.modules and not name.startswith("torch."):
        spec.loader = _Watched(name, str(spec.origin))
    elif spec is None and any(any(importer.parent.glob(cu)) for cu in ("*.cu", "*/*.cu")):
        _say_it_fails(name, "is not built")  # Elsewhere it is a library asking for an option.
    return spec


def _for_mmcv(name: str, spec: ModuleSpec | None) -> ModuleSpec | None:
    failure = _failure_of(spec)
    return ModuleSpec(name, PartsOfMmcv(failure)) if failure else spec
