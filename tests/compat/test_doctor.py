"""`outboard doctor DIR`."""

import os
import sys

import pytest

from outboard._commands import cli
from support import pytorch_repositories
from support.repositories import FILES, write_tree


@pytest.fixture
def doctor(monkeypatch, capsys):
    def run(folder):
        monkeypatch.setattr(sys, "argv", ["outboard", "doctor", str(folder)])
        status, printed = cli.main(), capsys.readouterr()
        return status, (printed.out + printed.err).splitlines()

    return run


def test_says_what_would_happen_without_running_it(tmp_path, doctor, pass_for):
    # Windows allows no newline in a name.
    line_break, escaped = ("\u2028", "\\u2028") if os.name == "nt" else ("\n", "\\n")
    files = {
        "op/fused_act.py": FILES["op/fused_act.py"],
        "op/fused_bias_act_kernel.cu": "int known;",
        "op/upfirdn2d.py": "import torch\nopen(__file__ + '.ran', 'w')",
        "op/upfirdn2d_kernel.cu": "int changed;",
        f"flow/line{line_break}break.cu": "",
        "flow/warp.cu": "",
        "python_2.py": "print 'old'",
        "venv/pyvenv.cfg": "",
        "venv/lib/other.cu": "",
        ".git/other.cu": "",
    }
    write_tree(tmp_path, files)
    known = {"op/fused_bias_act_kernel.cu": "4cc2c876214aaab4"}
    known["op/fused_act.py"] = pytorch_repositories.IMITATED["op/fused_act.py"]
    pass_for({tmp_path / name: digest for name, digest in known.items()})
    before, changed = set(tmp_path.rglob("*")), tmp_path / "op/upfirdn2d_kernel.cu"
    assert doctor(tmp_path) == (
        0,
        [
            f"flow{os.sep}line{escaped}break.cu: has no stand-in, like 1 more beside it",
            f"op{os.sep}fused_act.py: is a known version, so Outboard would replace its functions",
            f"op{os.sep}fused_bias_act_kernel.cu: would not be compiled: Outboard stands in for "
            "stylegan2-pytorch's fused_bias_act extension",
            f"op{os.sep}upfirdn2d.py: is no known version, so its own Python would run",
            f"op{os.sep}upfirdn2d_kernel.cu: would be compiled: {changed} differs "
            "from the versions that Outboard knows; if it still computes the same, set "
            "OUTBOARD_TRUST_KERNELS=1",
            "python_2.py: cannot be read as Python, and was not examined",
        ],
    )
    assert set(tmp_path.rglob("*")) == before


def test_nothing_to_replace(tmp_path, doctor):
    assert doctor(tmp_path) == (0, ["Outboard would replace nothing here."])


def test_no_folder(tmp_path, doctor):
    status, (line,) = doctor(tmp_path / "absent")
    assert status == 1
    assert "absent' is not a folder" in line
