"""These tests run on Linux, and start a Python for Windows under Wine.

`./dev windows` gives them the Windows wheel. `./dev test` gives them the pure-Python one, and those
that need more then skip.
"""

import os
from pathlib import Path

import pytest

from support.shipping import WHEELS, wheel
from support.wine import Wine


@pytest.fixture(scope="session")
def wine(tmp_path_factory):
    python = os.environ.get("OUTBOARD_TEST_WINDOWS_PYTHON") or pytest.skip("use ./dev windows")
    made = Wine(tmp_path_factory.mktemp("wine"), Path(python))
    try:
        made.install(wheel("win_amd64" if any(WHEELS.glob("*win_amd64.whl")) else "any"))
        yield made
    finally:
        made.remove()


@pytest.fixture(scope="session")
def dll(request):
    if not any(WHEELS.glob("*win_amd64.whl")):
        pytest.skip("needs the Windows wheel; use ./dev windows")
    return request.getfixturevalue("wine").packages / "outboard/_built/outboard_native.dll"


@pytest.fixture
def folder(tmp_path):
    """With a space, and letters that Windows' code page lacks."""
    (path := tmp_path / "my wörk 日本").mkdir()
    return path
