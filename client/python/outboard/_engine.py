"""What runs calls: a server, or the embedded kernels."""

import abc
import collections
import contextlib
import struct
import warnings
from collections.abc import Sequence

from outboard import _native
from outboard._errors import CopyWarning, SlowKernelWarning
from outboard._signature import Signature
from outboard._view import Spec, View

# With as many shortcuts, this stays well under the server's limit on prepared calls.
CALLS_KEPT = 4096


class Prepared:
    """A validated call. `handle` is the native library's, if that can run it."""

    def __init__(
        self,
        signature: Signature,
        outputs: tuple[Spec, ...],
        workspace_bytes: int = 0,
        handle: int = 0,
        server_id: int = 0,
        owner: object = None,
    ) -> None:
        self.signature = signature
        self.outputs = outputs
        self.workspace_bytes = workspace_bytes
        self.handle = handle
        self.server_id = server_id
        self._owner = owner
        # The words of outboard_run: handle, stream, staged bits, addresses, workspace.
        self.pack = struct.Struct(f"{len(signature.inputs) + len(outputs) + 4}Q").pack
        if handle:
            _native.finalize(self, _native.library().outboard_call_free, handle)

    def launch(self, stream: int, addresses: Sequence[int], staged: int = 0) -> bool:
        words = self.pack(self.handle, stream, staged, *addresses)
        return _native.finished(_native.library().outboard_run(words))


class Engine(abc.ABC):
    """Thread-safe."""

    def __init__(self) -> None:
        self._prepared: collections.OrderedDict[Signature, Prepared] = collections.OrderedDict()
        self._reported: set[str] = set()

    def report_copy(self, how: str) -> None:
        if how not in self._reported:
            self._reported.add(how)
            warnings.warn(f"Outboard copies GPU tensors {how}", CopyWarning, stacklevel=1)

    def report_slow_kernel(self, signature: Signature, why: str) -> None:
        parameter = f"{signature.operator.partition('_grad')[0]}, {why.partition(':')[0]}"
        if why and parameter not in self._reported:
            self._reported.add(parameter)
            message = f"Outboard runs {signature.operator} on its slow general kernel. {why}"
            warnings.warn(message, SlowKernelWarning, stacklevel=1)

    def prepare(self, signature: Signature) -> Prepared:
        """Raises the error of any bad argument."""
        prepared = self._prepared.pop(signature, None) or self._prepare(signature)
        self._prepared[signature] = prepared
        if len(self._prepared) > CALLS_KEPT:
            with contextlib.suppress(KeyError):
                self._prepared.popitem(last=False)
        return prepared

    @abc.abstractmethod
    def _prepare(self, signature: Signature) -> Prepared: ...

    @abc.abstractmethod
    def works_on(self, gpu: int) -> bool:
        """Whether a call on that GPU's tensors can stay there."""

    @abc.abstractmethod
    def reaches_on_host(self, view: View) -> bool:
        """Whether a call on the host uses this tensor in place. Otherwise it uses a dense copy."""

    @abc.abstractmethod
    def run_on_host(self, prepared: Prepared, inputs: list[View], outputs: list[View]) -> None:
        """Returns when the outputs are complete."""

    @abc.abstractmethod
    def run_on_gpu(self, prepared: Prepared, stream: int, tensors: list[View]) -> None:
        """Only enqueues. `tensors` are the inputs, the outputs and the workspace."""

    @abc.abstractmethod
    def operators(self) -> dict[str, int]: ...

    @property
    def closed(self) -> bool:
        """Whether a new engine has to take this one's place."""
        return False

    def close(self) -> None:
        self._prepared.clear()

    def release_freed(self) -> None:  # noqa: B027
        """Lets go of GPU memory that this process has freed, and of what is kept for reuse."""
