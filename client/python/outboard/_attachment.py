"""The client's end of the attachment socket, and the memory registered on it."""

import array
import contextlib
import os
import socket
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from outboard import _cuda, _protocol
from outboard._errors import Error, ServerUnavailableError, lost_server
from outboard._shared_memory import Block

_VERSION = 1
_LARGEST_PACKET = 4096
_LARGEST_KEPT_STAGING = 256 << 20

_attachments: "weakref.WeakSet[Attachment]" = weakref.WeakSet()


def _release(connection: socket.socket, region: int) -> None:
    # Takes no lock, because the garbage collector calls it. A release gets no response.
    request = _protocol.AttachmentRequest(release={"region": region})
    with contextlib.suppress(OSError):
        connection.send(request.SerializeToString(), socket.MSG_NOSIGNAL)


def _close_in_child() -> None:
    # The server learns of the parent's death only once every copy of its socket is closed.
    for attachment in list(_attachments):
        attachment.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_in_child)


class Attachment:
    """Thread-safe. Closing it, or this process's end, releases all its regions."""

    def __init__(self, address: str, socket_path: str) -> None:
        self._address = address
        self._lock = threading.Lock()
        self._host_regions: weakref.WeakKeyDictionary[Block, int] = weakref.WeakKeyDictionary()
        self._gpu_regions: dict[_cuda.Allocation, int | Error] = {}
        self._staging: list[Block] = []
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.settimeout(None)  # Whatever default the program has set.
        weakref.finalize(self, self._socket.close)
        _attachments.add(self)
        try:
            self._socket.connect(f"{socket_path}.attach")
            self.token: bytes = self._ask(hello={"version": _VERSION}).token
        except BaseException:
            self._socket.close()
            raise

    @property
    def closed(self) -> bool:
        return self._socket.fileno() < 0

    def close(self) -> None:
        self._socket.close()
        self._staging.clear()

    def host_region(self, block: Block) -> int:
        with self._lock:
            if block not in self._host_regions:
                region = self._ask(block.descriptor, register_host={"size": block.size}).region
                self._host_regions[block] = region
                weakref.finalize(block, _release, self._socket, region).atexit = False
            return self._host_regions[block]

    def gpu_region(self, gpu: int, allocation: _cuda.Allocation) -> int | Error:
        """The allocation's region, or why it cannot have one."""
        with self._lock:
            if allocation not in self._gpu_regions:
                # A new allocation may have the address, and even the handle, of a freed one.
                self._release_freed()
                try:
                    memory = {
                        "ipc_handle": _cuda.ipc_handle(gpu, allocation),
                        "size": allocation.size,
                    }
                    self._gpu_regions[allocation] = self._ask(register_cuda=memory).region
                except ServerUnavailableError:
                    raise
                except Error as refusal:
                    self._gpu_regions[allocation] = refusal.with_traceback(None)
            return self._gpu_regions[allocation]

    @contextlib.contextmanager
    def staging(self, size: int) -> Iterator[Block]:
        """Lends a block of at least `size` bytes. Reusing one spares its page faults."""
        with self._lock:
            block = self._staging.pop() if self._staging else None
        if block is None or block.size < size:
            block = Block(size)
        yield block
        # Not reached after a failure, when the server may still be writing to the block.
        if block.size <= _LARGEST_KEPT_STAGING:
            self._staging.append(block)

    def _release_freed(self) -> None:
        for allocation, region in list(self._gpu_regions.items()):
            if _cuda.shareable_allocation(allocation.base) != allocation:
                del self._gpu_regions[allocation]
                if isinstance(region, int):
                    _release(self._socket, region)

    def _ask(self, descriptor: int | None = None, **kind: Any) -> Any:
        request = _protocol.AttachmentRequest(**kind).SerializeToString()
        rights = [] if descriptor is None else [descriptor]
        control = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", rights))]
        packet = b""
        try:
            self._socket.sendmsg([request], control, socket.MSG_NOSIGNAL)
            packet = self._socket.recv(_LARGEST_PACKET)
        except OSError:
            pass
        finally:
            # Also after Ctrl-C: the unread response must not answer a later request.
            if not packet:
                self.close()
        if not packet:
            raise lost_server(self._address)
        response = _protocol.AttachmentResponse.FromString(packet)
        if response.HasField("error"):
            raise _protocol.error_of_status(response.error)
        return response
