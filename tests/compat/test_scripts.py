"""Whole scripts in stand-in repositories, as users run them."""

import os
import subprocess
import sys

import pytest

from outboard._core.built_files import ON_WINDOWS
from support.repositories import FILES, write_tree

RUN = sys.executable, "-m", "outboard", "run", *([] if ON_WINDOWS else ["--no-mps"]), "--"

OLD_PYTORCH_CODE = {
    "dnnlib/__init__.py": "from . import util",
    "dnnlib/util.py": """
        from distutils.util import strtobool
        import pydoc
        def construct_class_by_name(*args, class_name, **kwargs):
            return pydoc.locate(class_name)(*args, **kwargs)
    """,
    "torch_utils/misc.py": """
        import torch
        class InfiniteSampler(torch.utils.data.Sampler):
            def __init__(self, dataset):
                super().__init__(dataset)
    """,
    "torch_utils/ops/conv2d_gradfix.py": """
        import torch
        from pkg_resources import parse_version
        assert parse_version(torch.__version__) >= parse_version("1.11.0a")
    """,
    "torch_utils/persistence.py": """
        def revive(source):
            exec(source, scope := {})
            return scope["activate"]
        class Saved(str):
            def __reduce__(self):
                return revive, (str(self),)
    """,
}
TRAIN = """
    import multiprocessing, pickle, sys
    NETWORK = "from torch_utils.ops import bias_act as m; activate = lambda x: m.bias_act(x) * 3"
    def work():
        import torch, dnnlib
        from torch_utils import misc, persistence
        from torch_utils.ops import conv2d_gradfix
        misc.InfiniteSampler([])
        x = torch.ones(1, requires_grad=True)
        dnnlib.util.construct_class_by_name([x], class_name="torch.optim.Adam", betas=[0, 0.99])
        network = pickle.loads(pickle.dumps(persistence.Saved(NETWORK)))
        print("result", network(x).item(), dnnlib.util.strtobool("No"), flush=True)
    if __name__ == "__main__":
        if sys.argv[1:]:
            import outboard
            outboard.compat.install()
        work()
        worker = multiprocessing.get_context("spawn").Process(target=work)
        worker.start()
        worker.join()
"""


def run_in(folder, script, *launcher, arguments=(), **variables):
    write_tree(folder, {"script.py": script})
    command = *launcher, sys.executable, "script.py", *arguments
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", **variables}
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=200
    )


@pytest.mark.parametrize("how", ["run", "install"])
def test_training_script_and_its_spawned_worker(tmp_path, how):
    write_tree(tmp_path, FILES | OLD_PYTORCH_CODE | {"script.py": TRAIN})
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.py")}
    launcher, arguments = (RUN, ()) if how == "run" else ((), ["install"])
    done = run_in(
        tmp_path, TRAIN, *launcher, arguments=arguments, SETUPTOOLS_USE_DISTUTILS="stdlib"
    )
    assert done.stdout == "result 3.0 0\n" * 2, done.stderr
    assert done.stderr.count("outboard: stands in for NVIDIA's bias_act plugin") == 1
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


@pytest.mark.parametrize("first", ["outboard", "outboard.torch"])
def test_importing_outboard_first_keeps_the_drop_ins(tmp_path, first):
    write_tree(tmp_path, FILES)
    done = run_in(tmp_path, f"import {first}, op", *RUN)
    assert done.returncode == 0, done.stderr
    assert "no drop-ins" not in done.stderr


def test_drop_ins_can_be_turned_off(tmp_path):
    write_tree(tmp_path, FILES)
    assert "nvcc failed" in run_in(tmp_path, "import op", *RUN, OUTBOARD_DROP_INS="0").stderr


def test_network_outside_its_repository(tmp_path):
    script = """
        import importlib.util, pickle
        print(importlib.util.find_spec("dnnlib"))
        pickle.loads(b"ctorch_utils.persistence\\n_reconstruct_persistent_obj\\n.")
    """
    done = run_in(tmp_path, script, *RUN)
    assert done.stdout == "None\n"
    assert "add that repository to PYTHONPATH" in done.stderr
