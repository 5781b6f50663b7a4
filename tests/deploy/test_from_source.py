"""Installing from a git URL, and using the installed C++ client."""

import os
import re
import sys
import venv

import pytest

from support.shipping import ROOT, attempt, output_of
from support.traffic import LONG

PROJECT = """
cmake_minimum_required(VERSION 3.24)
project(user CXX)
find_package(outboard 0.1 REQUIRED)
add_executable(user user.cc)
target_link_libraries(user PRIVATE outboard::client)
"""


def test_example_in_the_manual_builds_against_the_installed_client(server, tmp_path):
    manual = (ROOT / "docs/clients.md").read_text()
    include, body = re.search(r"```cpp\n(.*?)\n\n(.*?)```", manual, re.DOTALL).groups()
    (tmp_path / "user.cc").write_text(f"{include}\nint main() {{\n{body}}}")
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    output_of("cmake", "--install", ROOT / "build", "--prefix", prefix)
    output_of("cmake", "-S", tmp_path, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", build)
    before = server.metric("outboard_requests_total", path="shared", code="OK")
    output_of(build / "user", env={"OUTBOARD_ADDRESS": server.address})
    assert server.metric("outboard_requests_total", path="shared", code="OK") == before + 1
    assert output_of(prefix / "bin/outboard-server", "--version").startswith("outboard-server")


def test_missing_system_packages_are_named_in_one_line(tmp_path):
    (tmp_path / "hide.cmake").write_text(
        f'set(CMAKE_FIND_ROOT_PATH "{tmp_path}")\nset(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)'
    )
    setting = f"cmake.define.CMAKE_PROJECT_INCLUDE={tmp_path}/hide.cmake"
    pip = sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation"
    done = attempt(*pip, "--config-settings", setting, ROOT, cwd=tmp_path)
    assert done.returncode == 1
    assert re.search("sudo apt-get install libhwy-dev .* zlib1g-dev\n", done.stdout + done.stderr)


@pytest.mark.skipif(not LONG, reason="builds everything again; set OUTBOARD_TEST_LONG")
@pytest.mark.timeout(3600)
def test_pip_installs_from_a_git_url_without_a_cuda_toolkit(tmp_path):
    venv.create(tmp_path, with_pip=True)
    environment = {**os.environ, "PATH": f"{tmp_path}/bin:/usr/bin:/bin", "CUDAARCHS": "90"}
    environment.pop("CUDACXX", None)
    options = {"cwd": tmp_path, "env": environment, "timeout": 3500}
    log = output_of("pip", "install", "-v", f"git+{ROOT.as_uri()}", **options)
    assert "Successfully installed" in log
    call = "import outboard; print(outboard.bias_act([1.0], gain=2))"
    assert output_of("outboard", "run", "--", "python", "-c", call, **options) == "[2.]\n"
