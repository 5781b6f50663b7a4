import os
import sys
from unittest import mock

import pytest

import outboard
from support import repositories


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A folder of stand-ins on the path, with the drop-ins installed until the test ends."""
    repositories.write_tree(tmp_path, repositories.FILES)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    with mock.patch.dict(os.environ):
        outboard.compat.install()
        yield tmp_path
    packages = {entry.stem for entry in tmp_path.iterdir()} | {"tensorflow_addons"}
    for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
        del sys.modules[name]
