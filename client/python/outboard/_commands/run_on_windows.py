"""`outboard run` on Windows: the drop-ins around one command, whose kernels run embedded."""

import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from ctypes import c_void_p
from pathlib import Path

from outboard._core.errors import Error
from outboard._dispatch.user_ops import FOLDER_VARIABLE
from outboard.compat._hook import add_start_up_hook
from outboard.compat._notices import RUN_FOLDER, said_in

assert sys.platform == "win32"

_NOT_FOUND, _NOT_RUNNABLE = 127, 126
_EXTENDED_LIMITS, _KILL_ON_JOB_CLOSE = 9, 0x2000
# Windows hands a batch file's command line to cmd.exe, where no quoting makes all of these text.
_SPECIAL_TO_CMD = re.compile(r'["%!^&|<>()\r\n]')


def _say(text: str) -> None:
    print(f"outboard: {text}", file=sys.stderr, flush=True)


def _take_descendants_along() -> None:
    """However this process ends, Windows then ends whatever is left of those that it started."""
    kernel = ctypes.WinDLL("kernel32")
    kernel.CreateJobObjectW.restype = kernel.GetCurrentProcess.restype = c_void_p
    job = c_void_p(kernel.CreateJobObjectW(None, None))
    limits = (ctypes.c_uint32 * 36)()  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION.
    limits[4] = _KILL_ON_JOB_CLOSE
    kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, ctypes.sizeof(limits))
    kernel.AssignProcessToJobObject(job, c_void_p(kernel.GetCurrentProcess()))


def _program(command: Sequence[str]) -> str | None:
    """As a shell finds it. Windows itself would prefer the Python that an environment came from."""
    found = shutil.which(command[0]) or shutil.which(f"{command[0]}.exe")
    if found and found.lower().endswith((".bat", ".cmd")):
        for word in filter(_SPECIAL_TO_CMD.search, command[1:]):
            remedy = "to allow that, write: outboard run -- cmd /c COMMAND"
            raise Error(f"{command[0]} is a batch file, so cmd would interpret {word!r}; {remedy}")
    return found


def _summarise(folder: Path, in_full: bool) -> None:
    notices = said_in(folder)
    if notices and (in_full or sys.stderr.isatty()):
        _say("\n  ".join(["in this run", *notices]))
    if notices is None and os.environ.get("OUTBOARD_DROP_INS", "1") == "1":
        _say(
            "no Python process loaded the drop-ins. If the command runs Python, "
            "leave out -I, -E and -S, and add to PYTHONPATH rather than replace it"
        )


def run(command: Sequence[str], ops_dir: str | None, summary: bool | None) -> int:
    """Returns the command's exit status."""
    if ops_dir:
        if not Path(ops_dir).is_dir():
            raise Error(f"--ops-dir: {ops_dir!r} is not a folder")
        os.environ[FOLDER_VARIABLE] = str(Path(ops_dir).absolute())
    if (program := _program(command)) is None:
        _say(f"cannot run {command[0]!r}: no such program")
        return _NOT_FOUND
    _take_descendants_along()
    # The console sends these to the command too, which decides what follows. A handler, unlike
    # ignoring them, is not inherited.
    for number in signal.SIGINT, signal.SIGBREAK:
        signal.signal(number, lambda *_: None)
    with tempfile.TemporaryDirectory(prefix="outboard-", ignore_cleanup_errors=True) as folder:
        environment = {"OUTBOARD_DROP_INS": "1", **os.environ, RUN_FOLDER: folder}
        add_start_up_hook(environment)
        try:
            status = subprocess.call([program, *command[1:]], env=environment)
        except OSError as error:
            _say(f"cannot run {command[0]!r}: {error.strerror}")
            return _NOT_RUNNABLE
        if summary is not False:
            _summarise(Path(folder), in_full=bool(summary))
    return ctypes.c_int32(status).value  # sys.exit cannot take one such as Ctrl-C's, 0xC000013A.
