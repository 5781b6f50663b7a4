"""Starts a server on each GPU that can have one, under MPS where that can be had."""

import contextlib
import os
import uuid
from collections.abc import Sequence
from pathlib import Path

from outboard._commands.local_server import LocalServer, gpu_failure_in, server_under
from outboard._commands.run import mps
from outboard._core import cuda
from outboard._core.errors import Error

# Before Volta, MPS neither keeps its clients' memory apart nor runs their streams' callbacks.
_OLDEST_FOR_MPS = 7


class Servers:
    """All that it starts ends with `stack`, and has its files in `folder`.

    Attributes:
        running: At least one, once they are started.
        daemon: The process id of a private MPS daemon.
        left_out: Why a GPU has no server, by its number.
        without_mps: Why no daemon was started, if one was wanted and none was running.
    """

    def __init__(self, stack: contextlib.ExitStack, folder: Path, flags: Sequence[str]) -> None:
        self._stack, self._folder, self._flags = stack, folder, flags
        self.running: list[LocalServer] = []
        self.daemon: int | None = None
        self.left_out: dict[int, str] = {}
        self.without_mps: str | None = None

    def start(self, gpus: list[cuda.Gpu], use_mps: bool) -> None:
        if gpus and use_mps and not mps.running():
            self.without_mps = _obstacle_to_mps(gpus) or self._start_under_private_mps(gpus)
        if not self.running:
            for number, gpu in enumerate(gpus):
                self._start_if_usable(number, gpu)
        if not self.running:
            self.running = [self._start_on("cpu", self._stack)]

    def _start_on(self, device: str, stack: contextlib.ExitStack) -> LocalServer:
        return stack.enter_context(server_under(self._folder, [f"--device={device}", *self._flags]))

    def _start_if_usable(self, number: int, gpu: cuda.Gpu) -> None:
        with contextlib.ExitStack() as attempt:
            try:
                server = self._start_on(f"cuda:{number}", attempt)
            except Error as error:
                if (failure := gpu_failure_in(error)) is None:
                    raise
                self.left_out[number] = failure
                return
            # Only the server can tell: a container may have MPS without its control program.
            # Users' own kernels have no CPU code, so with those the server keeps the GPU.
            if gpu.exclusive and not server.info.mps and not self._has_own_kernels():
                self.left_out[number] = "only one process may use it, so it is left to the command"
                return
            self.running.append(server)
            self._stack.enter_context(attempt.pop_all())

    def _has_own_kernels(self) -> bool:
        return any(flag.startswith("--ops-dir") for flag in self._flags)

    def _start_under_private_mps(self, gpus: list[cuda.Gpu]) -> str | None:
        """Starts all the servers, or else nothing, and then says why.

        The daemon's clients see only its GPUs, so leaving one out would hide it from the command.
        """
        # The daemon renumbers the GPUs that it sees, so only UUIDs mean the same to its clients.
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        if visible and not visible.startswith(("GPU-", "MIG-")):
            names = (f"GPU-{uuid.UUID(bytes=gpu.uuid)}" for gpu in gpus)
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(names)
        obstacle = "its daemon does not start"
        with contextlib.suppress(Error), contextlib.ExitStack() as attempt:
            if daemon := attempt.enter_context(mps.private_daemon(self._folder)):
                obstacle = "a server does not start under it"
                self.running = [self._start_on(f"cuda:{n}", attempt) for n in range(len(gpus))]
                self.daemon = daemon
                self._stack.enter_context(attempt.pop_all())
                return None
        if visible:
            os.environ["CUDA_VISIBLE_DEVICES"] = visible
        return obstacle


def _obstacle_to_mps(gpus: list[cuda.Gpu]) -> str | None:
    for number, gpu in enumerate(gpus):
        if gpu.generation < _OLDEST_FOR_MPS:
            return f"cuda:{number} is older than Volta"
    return None if mps.installed() else f"{mps.CONTROL} is not installed"
