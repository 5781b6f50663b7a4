"""The command line and the client, as far as they need no native code."""

import json

import pytest

from support.repositories import write_tree

RUN = "outboard", "run", "--"
# Runs its arguments in a console of their own, and prints the whole exit status. Linux sees 8 bits.
IN_A_CONSOLE = """
import subprocess, sys
options = {"creationflags": subprocess.CREATE_NO_WINDOW, "stdout": sys.stdout, "stderr": sys.stderr}
print(hex(subprocess.call([sys.executable, "-m", *sys.argv[1:]], **options)))
"""


def test_run_passes_on_words_and_the_status(wine, folder):
    words = ["two words", 'a "quote"', "C:\\ends in\\", "", "%PATH% & more", "日本", "--no-mps"]
    code = "import json, sys; print(json.dumps([sys.prefix, *sys.argv[1:]])); sys.exit(7)"
    done = wine.attempt(*RUN, "python", "-c", code, *words, cwd=folder)
    assert (done.returncode, done.stderr) == (7, "")
    assert json.loads(done.stdout) == ["C:\\Zoë 李\\env", *words]


def test_run_passes_on_a_status_of_32_bits(wine):
    code = "import os; os._exit(0xC0000005 - 2**32)"
    assert wine.output("python", "-c", IN_A_CONSOLE, *RUN, "python", "-c", code) == "0xc0000005\n"


def test_ctrl_c_is_left_to_the_command(wine, folder):
    script = """
        import ctypes, sys, time
        try:
            ctypes.windll.kernel32.GenerateConsoleCtrlEvent(0, 0)
            time.sleep(200)
        except KeyboardInterrupt:
            time.sleep(1)
            print("saved", flush=True)
            sys.exit(3)
    """
    write_tree(folder, {"train.py": script})
    done = wine.attempt("python", "-c", IN_A_CONSOLE, *RUN, "python", "train.py", cwd=folder)
    assert (done.stdout, done.stderr) == ("saved\n0x3\n", "")


def test_nothing_outlives_the_run(wine, folder):
    script = """
        import subprocess, sys
        print(subprocess.Popen([sys._base_executable, "-c", "import time; time.sleep(900)"]).pid)
    """
    has_ended = """
        import ctypes, sys
        kernel = ctypes.windll.kernel32
        process = kernel.OpenProcess(0x100000, False, int(sys.argv[1]))
        print(not process or kernel.WaitForSingleObject(process, 100_000) == 0)
    """
    write_tree(folder, {"leave.py": script, "has_ended.py": has_ended})
    pid = wine.output(*RUN, "python", "leave.py", cwd=folder)
    assert wine.output("python", "has_ended.py", pid, cwd=folder) == "True\n"


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (("run", "--", "absent"), 127, "cannot run 'absent'"),
        (("run", "--", "train.bat", "a&b"), 1, "cmd would interpret 'a&b'"),
        (("run", "--no-mps", "--", "python"), 1, "start a server in WSL2"),
        (("serve",), 1, "start a server in WSL2"),
    ],
)
def test_refusals(wine, folder, words, status, message):
    (folder / "train.bat").write_text("@echo %1")
    done = wine.attempt("outboard", *words, cwd=folder)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr


def test_spawned_workers_get_the_drop_ins(wine, folder):
    script = """
        import multiprocessing
        def work():
            try:
                import torch_utils
            except ImportError as error:
                print("Outboard" in str(error), flush=True)
        if __name__ == "__main__":
            worker = multiprocessing.Process(target=work)
            worker.start()
            worker.join()
    """
    write_tree(folder, {"train.py": script})
    assert wine.output(*RUN, "python", "train.py", cwd=folder) == "True\n"


def test_names_that_the_code_page_lacks_are_escaped(wine, folder):
    write_tree(folder, {"ops/é日.cu": "__global__ void f() {}"})
    report = wine.output("outboard", "doctor", ".", cwd=folder)
    assert report == "ops\\é\\u65e5.cu: has no stand-in\n"


def test_a_server_on_linux(wine, server_on):
    code = """
import numpy as np, outboard
x = np.arange(3_000_000, dtype=np.float32)
print(outboard.connect().device, (outboard.bias_act(x, gain=2) == 2 * x).all())
"""
    server = server_on("cpu")
    before = server.metric("outboard_requests_total", operator="bias_act")
    report = wine.output(*RUN, "python", "-c", code, OUTBOARD_ADDRESS=server.addresses[1])
    assert report == "cpu True\n"
    assert server.metric("outboard_requests_total", operator="bias_act") > before
