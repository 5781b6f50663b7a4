"""The tests that run users' kernels, once more without a GPU."""

import re
import sys
import tempfile
from pathlib import Path

import pytest

from support.kernels_on_host import variables_for_the_stand_ins
from support.shipping import ROOT, attempt


@pytest.mark.timeout(900)
def test_launches_edits_and_the_second_tutorial():
    files = [f"tests/user_ops/test_{name}.py" for name in ("launches", "editing", "chamfer")]
    with tempfile.TemporaryDirectory() as folder:  # Short enough for the servers' sockets.
        variables = variables_for_the_stand_ins(Path(folder)) | {"PYTEST_ADDOPTS": ""}
        command = sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not gpu"
        done = attempt(*command, *files, env=variables, cwd=ROOT, timeout=850)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 20
