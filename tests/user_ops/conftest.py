import shutil

import pytest

from support.shipping import ROOT


@pytest.fixture
def folder(tmp_path):
    """A copy of the tutorial's operators."""
    return shutil.copytree(ROOT / "examples/ops", tmp_path / "my ops")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    return tmp_path / "caches/outboard"
