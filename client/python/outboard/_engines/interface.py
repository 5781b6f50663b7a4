"""All that the code above knows of an engine. It never asks which one it has."""

import abc
import struct
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from outboard._core import native
from outboard._core.call import Declaration
from outboard._core.errors import CopyWarning, SlowKernelWarning
from outboard._core.signature import Signature
from outboard._core.view import Spec, View


class Prepared:
    """A validated call, which can run on any tensors with its signature's layouts.

    Attributes:
        handle: The native library's call, if it has one. `owner` keeps it alive.
        direct: Whether `launch` can run it, given only its tensors' addresses.
        staged_bytes: If not 0, `launch` can run it on dense host tensors, by copying them through
            that much shared memory.
    """

    def __init__(
        self,
        signature: Signature,
        outputs: tuple[Spec, ...],
        workspace_bytes: int = 0,
        handle: int = 0,
        *,
        direct: bool = False,
        staged_bytes: int = 0,
        server_id: int = 0,
        owner: object = None,
    ) -> None:
        self.signature = signature
        self.outputs = outputs
        self.workspace_bytes = workspace_bytes
        self.handle = handle
        self.direct = direct
        self.staged_bytes = staged_bytes
        self.server_id = server_id
        self._owner = owner
        # The words of outboard_run: handle, stream, staged bits, addresses, workspace.
        self.pack = struct.Struct(f"{len(signature.inputs) + len(outputs) + 4}Q").pack

    def launch(self, stream: int, addresses: Sequence[int], staged: int = 0) -> bool:
        """False if the engine has something to do first, such as sharing the memory."""
        words = self.pack(self.handle, stream, staged, *addresses)
        return native.finished(native.library().outboard_run_interruptibly(words))


class Batch(abc.ABC):
    """Calls on host and remote tensors that run together, once it is sent. For one thread."""

    engine: "Engine"

    @abc.abstractmethod
    def add(self, prepared: Prepared, inputs: list[View], outputs: list[View]) -> None: ...

    @abc.abstractmethod
    def temporary(self, spec: Spec) -> View:
        """An output that later calls of this batch can take, and that is then dropped."""

    @abc.abstractmethod
    def redirect(self, temporary: View, target: View) -> None:
        """Has that output written to `target` instead."""

    @abc.abstractmethod
    def send(self) -> None:
        """Returns when the outputs are complete."""


class UserOperators(NamedTuple):
    working: tuple[str, ...]
    broken: dict[str, str]  # What is wrong with each of the others.
    declarations: dict[str, Declaration]  # Of built-in operators too, which may be gradients.
    folder: str  # Absolute, and without links. A server may have none, or be too old to say.


class Engine(abc.ABC):
    """Thread-safe. The defaults suit an engine whose memory is this process's."""

    device: str
    device_name: str

    def __init__(self) -> None:
        self._reported: set[str] = set()

    @abc.abstractmethod
    def operators(self) -> dict[str, int]:
        """Their versions, by name."""

    def user_operators(self) -> UserOperators | None:
        """Those that it was started with. None if it is no server."""
        return None

    @abc.abstractmethod
    def read_folder(self, folder: str) -> UserOperators:
        """Compiles it as it is now. A server reads only its own.

        The caller must then drop the calls that it has prepared of these operators.
        """

    @abc.abstractmethod
    def prepare(self, signature: Signature) -> Prepared:
        """Raises the error of any bad argument. It is slow, so callers keep the result."""

    @abc.abstractmethod
    def reaches_on_host(self, view: View) -> bool:
        """Whether a call on the host uses this tensor in place. Otherwise it uses a dense copy."""

    @abc.abstractmethod
    def run_on_host(self, prepared: Prepared, inputs: list[View], outputs: list[View]) -> None:
        """Returns when the outputs are complete."""

    def finish_staged(self, prepared: Prepared, addresses: Sequence[int], status: int) -> bool:
        """Goes on with a staged call, for which the native library has just given that status.

        Raises its error, or runs it. False if it needs a new engine.
        """
        return False

    def new_batch(self, use_reference: bool = False) -> Batch | None:
        """None if calls gain nothing by running together."""
        return None

    def handicap(self, gpu: int) -> str | None:
        """Why calls on that GPU's tensors would be far slower here than embedded, if they would."""
        return None

    def works_on(self, gpu: int) -> bool:
        """Whether a call on that GPU's tensors can stay there."""
        return True

    def refusal_to_share(self, gpu: int, address: int, size: int) -> str | None:
        """Why a call would have to copy that GPU memory, if it would."""
        return None

    @abc.abstractmethod
    def run_on_gpu(self, prepared: Prepared, stream: int, tensors: list[View]) -> None:
        """Only enqueues. `tensors` are the inputs, the outputs and the workspace."""

    @abc.abstractmethod
    def allocate(self, spec: Spec) -> View:
        """Memory for a dense, resident array. It lasts as long as the view's owner."""

    def holds(self, remote: View) -> bool:
        return False

    def free(self, allocated: View) -> None:  # noqa: B027
        """Does now what dropping the view's owner would do soon."""

    def release_freed(self) -> None:  # noqa: B027
        """Lets go of GPU memory that this process has freed, and of what is kept for reuse."""

    @property
    def closed(self) -> bool:
        """Whether a new engine has to take this one's place."""
        return False

    def close(self) -> None: ...  # noqa: B027

    def report_copy(self, how: str) -> None:
        if how not in self._reported:
            self._reported.add(how)
            warnings.warn(f"Outboard copies GPU tensors {how}", CopyWarning, stacklevel=1)

    def _report_slow_kernel(self, signature: Signature, why: str) -> None:
        parameter = f"{signature.operator.partition('_grad')[0]}, {why.partition(':')[0]}"
        if why and parameter not in self._reported:
            self._reported.add(parameter)
            message = f"Outboard runs {signature.operator} on its slow general kernel. {why}"
            warnings.warn(message, SlowKernelWarning, stacklevel=1)
