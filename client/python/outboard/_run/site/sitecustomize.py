"""Python imports this at start-up under `outboard run`. It must not import Outboard, which is slow.

Under MPS, a process that dies with work on the GPU can corrupt the other clients. So a process
that would die of SIGTERM, or that exits, first waits for its GPUs.
"""

import atexit
import contextlib
import importlib.machinery
import importlib.util
import os
import signal
import sys
from pathlib import Path

_PID = os.getpid()


def _wait_for_gpus() -> None:
    if os.getpid() != _PID:
        return
    import ctypes

    with contextlib.suppress(OSError):
        # PyDLL holds on to the interpreter's lock, which keeps other threads from adding work.
        driver = ctypes.PyDLL("libcuda.so.1", os.RTLD_NOLOAD)
        count, flags, active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
        context = ctypes.c_void_p()
        driver.cuDeviceGetCount(ctypes.byref(count))
        for gpu in range(count.value):
            driver.cuDevicePrimaryCtxGetState(gpu, ctypes.byref(flags), ctypes.byref(active))
            if active.value and not driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), gpu):
                driver.cuCtxPushCurrent_v2(context)
                driver.cuCtxSynchronize()
                driver.cuCtxPopCurrent_v2(ctypes.byref(context))


def _die_when_idle(number: int, _frame: object) -> None:
    # A later handler may call the one that it replaced, not expecting that to be fatal.
    if signal.getsignal(number) is _die_when_idle:
        _wait_for_gpus()
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)


def _restore_in_child() -> None:
    if signal.getsignal(signal.SIGTERM) is _die_when_idle:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _run_the_hidden_sitecustomize() -> None:
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


atexit.register(_wait_for_gpus)
if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
    signal.signal(signal.SIGTERM, _die_when_idle)
    os.register_at_fork(after_in_child=_restore_in_child)
_run_the_hidden_sitecustomize()
