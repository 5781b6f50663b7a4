"""When the drop-ins for StyleGAN and its relatives in PyTorch act."""

import ast
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from outboard.compat import _digests, _extensions, _replacing
from outboard.compat._loaders import only_asking
from outboard.compat._notices import say_once
from outboard.compat._pytorch import compiling, prebuilt
from outboard.compat._pytorch.attention_versions import ATTENTION_EXTENSION
from outboard.compat._pytorch.deform_conv_versions import DCN_V2_EXTENSION, DEFORM_CONV_EXTENSION
from outboard.compat._pytorch.versions import EXTENSIONS, MMCV_EXTENSION, REPLACEMENTS
from outboard.compat._seams import Run, Source, Table

_MODULES = {replacement.module for replacement in REPLACEMENTS}


def _part_of_a_repository(name: str, spec: ModuleSpec | None) -> ModuleSpec | None:
    if spec is None and not only_asking():
        raise ModuleNotFoundError(
            f"No module named '{name}'. A saved StyleGAN network needs the folders torch_utils and "
            "dnnlib of the repository that wrote it; add that repository to PYTHONPATH. Outboard "
            "replaces only their operators.",
            name=name,
        )
    return spec


def _imports_pytorch(tree: ast.Module) -> bool:
    names = [a.name for n in ast.walk(tree) if isinstance(n, ast.Import) for a in n.names]
    names += [n.module or "" for n in ast.walk(tree) if isinstance(n, ast.ImportFrom)]
    return any(name.partition(".")[0] == "torch" for name in names)


def _is_a_fork(path: Path) -> bool:
    """Of a module that we replace, and no mere namesake."""
    tree = _digests.parsed(path) if path.stem in _MODULES else None
    return bool(tree and _imports_pytorch(tree)) and not _replacing.replacement_of(
        REPLACEMENTS, path
    )


def _run_a_fork(module: ModuleType, run: Run) -> None:
    if not _is_a_fork(Path(getattr(module, "__file__", None) or "")):
        run()
        return
    say_once(f"left the Python of {module.__name__} as it is, because it is no known version")
    run()
    if "torch" in sys.modules:
        from outboard.compat._pytorch import forks

        forks.keep_transforms_working(module)


def _serve_alignment(module: ModuleType, run: Run) -> None:
    run()
    if hasattr(module, "DCNv2Pack") and "torchvision.ops" in sys.modules:
        from outboard.compat._pytorch import basicsr_alignment

        basicsr_alignment.replace_in(sys.modules["torchvision.ops"])


def _survey(source: Source) -> Iterator[str]:
    if _is_a_fork(source.path):
        yield "is no known version, so its own Python would run"
    if f".{source.module}".endswith(".mmcv.ops.upfirdn2d"):
        sources = _extensions.sources_near(MMCV_EXTENSION, source.path.parent)
        if changed := _extensions.changed_file(MMCV_EXTENSION, sources):
            yield f"needs mmcv's extension: {_extensions.why_not(changed)}"
        else:
            yield f"would get {MMCV_EXTENSION.title} from Outboard, if that does not load"


TABLE = Table(
    extensions=(*EXTENSIONS, ATTENTION_EXTENSION, DCN_V2_EXTENSION, DEFORM_CONV_EXTENSION),
    replacements=REPLACEMENTS,
    wrappers={f"*.{module}": _run_a_fork for module in _MODULES},
    patches={
        "torch.utils.cpp_extension": compiling.patch_cpp_extension,
        "*.custom_ops": compiling.patch_custom_ops,
        "*.basicsr.archs.arch_util": _serve_alignment,
    },
    redirects={
        "torch_utils": _part_of_a_repository,
        "dnnlib": _part_of_a_repository,
        "*": prebuilt.redirect,
    },
    survey=_survey,
)
