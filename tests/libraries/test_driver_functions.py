"""The default wheel runs on driver 525, which has the functions of CUDA 12.0."""

import collections
import re

from support.nvidia_libraries import DRIVER_525, frameworks_wheels
from support.shipping import ROOT

CHECKED_BEFORE_USE = {"cuLogsRegisterCallback"}


def test_driver_525_has_every_function_that_the_source_names():
    header = (frameworks_wheels() / "cu13/include/cudaTypedefs.h").read_text()
    versions = collections.defaultdict(list)
    for name, version in re.findall(r"\*\s*PFN_(cu\w+)_v(\d+)", header):
        versions[name].append(int(version))
    files = [
        path
        for folder in ("client", "kernels", "server", "windows")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in {".cc", ".h", ".cu", ".cuh", ".py"}
    ]
    named = {
        found
        for path in files
        for found in re.findall(r"\b(cu[A-Za-z0-9]+)(_v\d)?", path.read_text())
    }
    since = {
        name + suffix: (max if suffix else min)(versions[name])
        for name, suffix in named
        if name in versions
    }
    assert {name for name in since if since[name] > DRIVER_525} == CHECKED_BEFORE_USE
