"""A Windows of its own, with Outboard installed in a user's virtual environment."""

import os
import shutil
import subprocess
from pathlib import Path

from support.shipping import attempt

_PASSED_ON = ("PATH", "HOME")
# These come with that Python. With Wine's own, TensorFlow and PyTorch's exceptions crash.
_MICROSOFTS = ("ucrtbase", "vcruntime140", "vcruntime140_1", "msvcp140")
# Some would open windows. With the mount manager, every os.stat waits for a driver, and can hang.
_UNWANTED = ("mscoree", "mshtml", "winedbg.exe", "winemenubuilder.exe", "mountmgr.sys")


def on_windows(path):
    return "Z:" + str(Path(path).absolute()).replace("/", "\\")


class Wine:
    def __init__(self, prefix, python):
        self._prefix = prefix
        self._python, self._environment = python, prefix / "drive_c/Zoë 李/env"
        self.packages = self._environment / "Lib/site-packages"
        self.system_folder = prefix / "drive_c/windows/system32"
        self._variables = {name: os.environ[name] for name in _PASSED_ON} | {
            "LC_ALL": "C.UTF-8",
            "WINEPREFIX": str(prefix),
            "WINEDEBUG": "-all",
            "WINEPATH": r"C:\Zoë 李\env\Scripts",
            "WINEDLLOVERRIDES": f"{','.join(_MICROSOFTS)}=n,b;{','.join(_UNWANTED)}=",
            "KMP_AFFINITY": "disabled",  # PyTorch's OpenMP would call a function that Wine lacks.
        }

    def _control(self, *command, check=True):
        """Wine's services outlive the command, and would keep its pipes open."""
        silent = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        subprocess.run(command, env=self._variables, check=check, timeout=280, **silent)

    def remove(self):
        self._control("wineserver", "--kill", check=False)
        shutil.rmtree(self._prefix, ignore_errors=True)

    def install(self, wheel):
        self._control("wineserver", "--persistent=600")  # Or it would start for each command.
        self._control("wine", "winecfg", "-v", "win10")
        venv = "-m", "venv", "--without-pip", "--system-site-packages", r"C:\Zoë 李\env"
        self.output(self._python / "python.exe", *venv)
        self.output("python", "-m", "pip", "install", "--no-index", on_windows(wheel))

    def attempt(self, program, *arguments, cwd=None, timeout=280, **variables):
        """The output is in Windows' code page 1252, since it goes to no console."""
        if program in ("python", "outboard"):
            program = self._environment / f"Scripts/{program}.exe"
        return attempt(
            *("wine", program, *arguments),
            cwd=cwd or self._prefix,
            env=self._variables | variables,
            input="",
            encoding="cp1252",
            errors="replace",
            timeout=timeout,
        )

    def output(self, *command, **options):
        done = self.attempt(*command, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout
