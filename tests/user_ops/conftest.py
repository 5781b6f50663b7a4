import os
import shutil
from pathlib import Path

import pytest

from outboard._dispatch import user_ops
from outboard._engines import embedded
from support.shipping import ROOT


@pytest.fixture
def folder(tmp_path):
    """A copy of the tutorial's operators."""
    return shutil.copytree(ROOT / "examples/ops", tmp_path / "my ops")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    return tmp_path / "caches/outboard"


@pytest.fixture(autouse=True)
def _no_folder_is_loaded(monkeypatch):
    monkeypatch.setattr(user_ops, "_named", {})
    monkeypatch.setattr(user_ops, "watching", False)
    monkeypatch.setattr(embedded, "_loaded", {})


@pytest.fixture(autouse=True)
def _cub_of_the_builds_compiler(monkeypatch):
    if compiler := os.environ.get("CUDACXX"):
        monkeypatch.setenv("CUDA_HOME", str(Path(compiler).resolve().parents[1]))
