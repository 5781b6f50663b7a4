"""Finds the files that the build puts into the package, and NVIDIA's libraries."""

import functools
import importlib.machinery
import os
import sys
from pathlib import Path

from outboard._core.errors import Error, error_for

ON_WINDOWS = sys.platform == "win32"
NATIVE_LIBRARY = "outboard_native.dll" if ON_WINDOWS else "liboutboard_native.so"
_LIBRARIES = (
    ("cudnn64_9.dll", "nvrtc64_120_0.dll", "nvrtc64_130_0.dll")
    if ON_WINDOWS
    else ("libcudnn.so.9", "libnvrtc.so.12", "libnvrtc.so.13")
)
_SERVER_ELSEWHERE = (
    "start a server in WSL2 or on another machine, and set OUTBOARD_ADDRESS to its HOST:PORT"
)


def built_file(name: str) -> Path:
    # An editable install spreads the package over two directories.
    for directory in sys.modules["outboard"].__path__:
        if (path := Path(directory, "_built", name)).exists():
            return path
    raise FileNotFoundError(f"{name} is not part of this installation; reinstall outboard")


def _folders_of(package: str) -> list[str]:
    """Does not import it, nor ask the import hooks."""
    spec = importlib.machinery.PathFinder.find_spec(package)
    return list(spec.submodule_search_locations or ()) if spec else []


def point_to_nvidia_wheels() -> None:
    """Tells native code, here and in child processes, where pip or conda put cuDNN and NVRTC."""
    others = [Path(folder, "lib") for folder in _folders_of("torch")]
    if Path(sys.base_prefix, "conda-meta").is_dir():
        others += [Path(sys.base_prefix, "Library/bin" if ON_WINDOWS else "lib")]
    folders = _folders_of("nvidia")
    folders += [
        str(folder) for folder in others if any((folder / name).exists() for name in _LIBRARIES)
    ]
    if folders:
        os.environ.setdefault("OUTBOARD_NVIDIA_PATH", os.pathsep.join(folders))
    if ON_WINDOWS:
        _put_nvidia_libraries_on_path()


def _put_nvidia_libraries_on_path() -> None:
    """On Windows, cuDNN and NVRTC look for their own parts, and for cuBLAS, only there."""
    roots = map(Path, filter(None, os.environ.get("OUTBOARD_NVIDIA_PATH", "").split(os.pathsep)))
    places = [p for root in roots for p in (*root.glob("*/bin/x86_64"), *root.glob("*/bin"), root)]
    path = os.environ.get("PATH", "").split(os.pathsep)
    missing = [str(place) for place in places if str(place) not in path]
    os.environ["PATH"] = os.pathsep.join([*missing, *path])


@functools.cache
def has_native_code() -> bool:
    """False for the pure-Python wheel."""
    return built_file("protocol.binpb").with_name(NATIVE_LIBRARY).exists()


def has_server() -> bool:
    """And with it the lanes. Only the Linux wheel has."""
    return has_native_code() and not ON_WINDOWS


def without_native_code(what: str) -> Error:
    wheels = "the Windows or the Linux wheel" if ON_WINDOWS else "the Linux wheel"
    problem = f"{what} needs {wheels}, and this is the pure-Python one"
    return error_for("UNAVAILABLE", f"{problem}; {_SERVER_ELSEWHERE}")


def without_server(what: str) -> Error:
    if not has_native_code():
        return without_native_code(what)
    problem = f"{what} needs Linux. On Windows the kernels run embedded, with no server"
    return error_for("UNAVAILABLE", f"{problem}; to use one, {_SERVER_ELSEWHERE}")
