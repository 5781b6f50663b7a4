"""The examination on Linux: the ways to reach a server, and what a call costs on each."""

import contextlib
import json
import subprocess
import sys
from typing import Any

from outboard._commands.doctor.kernels import report_kernels
from outboard._commands.doctor.plain_run import course_of_a_run
from outboard._commands.doctor.rows import report_address, report_driver, row
from outboard._commands.local_server import gpu_failure_in, local_server
from outboard._commands.run import mps
from outboard._core.errors import Error, ServerUnavailableError

_TRIAL_SECONDS = 120
_REMEDIES = {
    "Host shared memory": "allow memfd_create and Unix sockets; until then tensors go inline",
    "CUDA IPC handles": "share the process namespace between containers, or run embedded",
    "VMM descriptors": "JAX and expandable_segments then go through a staging buffer on the GPU",
}


def _trials(device: str) -> dict[str, Any]:
    """In a fresh process, because CUDA looks for MPS only when it starts."""
    with local_server(f"--device={device}", also_listen=["127.0.0.1:0"]) as server:
        command = [sys.executable, "-m", "outboard._commands.doctor.trials", *server.addresses]
        done = subprocess.run(command, capture_output=True, text=True, timeout=_TRIAL_SECONDS)
        if done.returncode:
            raise Error(f"the trials failed:\n{done.stderr.strip()}")
        return {**json.loads(done.stdout), "mps": server.info.mps, "gpu": server.info.device_name}


def _examine_gpu() -> list[dict[str, Any]]:
    try:
        runs = [_trials("cuda:0")]
    except ServerUnavailableError as error:
        advice = "check nvidia-smi; CUDA_VISIBLE_DEVICES chooses another GPU to try"
        row("GPU", f"none usable as cuda:0 ({gpu_failure_in(error) or error})", advice)
        return [_trials("cpu")]
    row("GPU", runs[0]["gpu"])
    report_kernels()
    if runs[0]["mps"]:
        row("MPS", "a daemon is running")
        return runs
    if mps.installed():
        with contextlib.suppress(Error), mps.private_daemon() as daemon:
            runs += [_trials("cuda:0")] if daemon else []
    if runs[-1]["mps"]:
        row("MPS", "works")
    else:
        where = "it comes with the driver; in a container, add the compute capability"
        remedy = None if mps.installed() else f"to serve GPU tensors, add {mps.CONTROL} ({where})"
        row("MPS", "does not work" if mps.installed() else "not installed", remedy)
    return runs


def examine() -> None:
    report_address()
    report_driver()
    runs = _examine_gpu()
    for way, failure in runs[0]["sharing"].items():
        row(way, f"fails: {failure}" if failure else "works", _REMEDIES[way] if failure else None)
    for line, text in enumerate(course_of_a_run()):
        row("" if line else "A plain outboard run", text)
    print(
        f"\n{'A small call, in µs':<44}",
        *(f"{'with MPS' if r['mps'] else 'without MPS':>12}" for r in runs),
    )
    for path in runs[-1]["costs"] | runs[0]["costs"]:
        print(f"{path:<44}", *(f"{run['costs'].get(path, float('nan')):>12.0f}" for run in runs))
