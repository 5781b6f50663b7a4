"""One attachment's lanes: opens them, and runs calls on host tensors."""

import contextlib
import ctypes
import itertools
import math
import os
import struct
import time
import weakref
from collections.abc import Iterator, Sequence
from socket import SHUT_WR

from outboard._core import native, shared_memory
from outboard._core.cleanup import when_dropped
from outboard._core.errors import timed_out
from outboard._core.view import View, aligned
from outboard._engines.abandoned_calls import run_or_stop
from outboard._engines.served.attachment import AttachmentClient, Conversation

Place = tuple[int, int]  # A region, and an offset in it.

# A staging lane keeps its block. A larger call borrows one, and its copies dwarf Python's time.
_SMALLEST_STAGING_BLOCK, _LARGEST_STAGING_BLOCK = 64 << 10, 64 << 20


class _HostLane:
    def __init__(self, conversation: Conversation, ring_file: int) -> None:
        library = native.library()
        self._conversation = conversation
        socket = conversation.socket.fileno()
        self._handle = native.made(library.outboard_host_lane_new, socket, ring_file)
        when_dropped(self, library.outboard_host_lane_free, self._handle)

    def run(self, words: bytes, timeout: float | None) -> None:
        deadline = timeout and time.monotonic() + timeout
        run = native.library().outboard_host_lane_run
        status = run(self._handle, words)
        while status == native.NOT_YET:
            if deadline and time.monotonic() > deadline:
                raise timed_out(timeout)
            status = run(self._handle, None)
        native.finished(status)

    def stop(self) -> None:
        """The server cancels the call, and closes its own end only when the call has ended."""
        self._conversation.hang_up(SHUT_WR)
        self._conversation.wait_until_closed()


class ClientLanes:
    """Thread-safe. `handle` is the native library's link. Make it in a shelter."""

    def __init__(self, attachment: AttachmentClient) -> None:
        self._attachment = attachment
        self._conversations: weakref.WeakSet[Conversation] = weakref.WeakSet()
        self._idle_host_lanes: list[_HostLane] = []
        self._used_natively: list[Conversation] = []
        self._staging_lanes: dict[int, tuple[Conversation, shared_memory.Block]] = {}  # By socket.
        library = native.library()
        with self._opening(gpu=False) as (control, ring_file):
            self._used_natively.append(control)
            self.handle = native.made(library.outboard_link_new, control.socket.fileno(), ring_file)
        when_dropped(self, _end_link, self.handle, self._used_natively)

    @property
    def lost(self) -> bool:
        return bool(native.library().outboard_link_lost(self.handle))

    def close(self) -> None:
        """First waits for the calls on the GPU."""
        native.library().outboard_link_close(self.handle)
        for conversation in self._used_natively:
            conversation.hang_up()
        # A call in progress must still hear from the server that it has ended.
        for conversation in list(self._conversations):
            conversation.hang_up(SHUT_WR)
        self._drop_staging_lanes(_LARGEST_STAGING_BLOCK + 1)

    def adopt(self, server_id: int, extents: Sequence[int]) -> native.Owned:
        """The native handle of a prepared call. Dropping it releases the call on the server."""
        library, packed = native.library(), struct.pack(f"{len(extents)}Q", *extents)
        call = native.Owned(library.outboard_call_free)
        call.pointer.value = library.outboard_link_call(
            self.handle, server_id, packed, len(extents)
        )
        return call

    def adopt_staged(
        self, server_id: int, extents: Sequence[int], inputs: int
    ) -> tuple[native.Owned, int]:
        """The same for a call on host tensors. Also gives its `Prepared.staged_bytes`."""
        *offsets, size = itertools.accumulate(map(aligned, extents), initial=0)
        places = itertools.chain(*zip(offsets, extents, strict=True))
        library, packed = native.library(), struct.pack(f"{2 * len(extents)}Q", *places)
        call = native.Owned(library.outboard_call_free)
        call.pointer.value = library.outboard_link_staged_call(
            self.handle,
            server_id,
            packed,
            inputs,
            len(extents),
            self._attachment.timeout or math.inf,
        )
        return call, max(size, 1) if size <= _LARGEST_STAGING_BLOCK else 0

    def add_staging_lane(self, size: int) -> None:
        """With room for `size` bytes. It takes the place of the idle ones that lack that."""
        self._attachment.sheltered(lambda: self._open_staging_lane(size))

    def _open_staging_lane(self, size: int) -> None:
        self._drop_staging_lanes(size)
        # Doubling, so that growing calls do not each replace the lane.
        rounded = max(1 << (size - 1).bit_length(), _SMALLEST_STAGING_BLOCK)
        block = shared_memory.private_block(rounded)
        region = self._attachment.host_region(block)
        with self._opening(gpu=False) as (conversation, ring_file):
            socket = conversation.socket.fileno()
            self._staging_lanes[socket] = conversation, block
            add = native.library().outboard_link_add_staging_lane
            native.finished(add(self.handle, socket, ring_file, region, block.address, block.size))

    def _drop_staging_lanes(self, size: int) -> None:
        drop = native.library().outboard_link_drop_staging_lane
        while (socket := drop(self.handle, size)) >= 0:
            self._staging_lanes.pop(socket)[0].hang_up()

    def run_on_host(
        self,
        server_id: int,
        places: Sequence[Place],
        staged: int,
        written: Sequence[View],
        held: object,
    ) -> None:
        """Each call in progress has a lane to itself, and so a thread of the server's.

        `written` and `held` are those of `run_or_stop`.
        """
        words = [word for place in places for word in place]
        packed = struct.pack(f"{3 + len(words)}Q", server_id, staged, len(places), *words)
        lane = self._take_host_lane()
        run_or_stop(lambda: lane.run(packed, self._attachment.timeout), lane.stop, written, held)
        self._idle_host_lanes.append(lane)

    def _take_host_lane(self) -> _HostLane:
        while True:
            try:
                return self._idle_host_lanes.pop()
            except IndexError:
                pass
            self._attachment.sheltered(self._open_host_lane)

    def _open_host_lane(self) -> None:
        with self._opening(gpu=False) as opened:
            self._idle_host_lanes.append(_HostLane(*opened))

    def provide_for(self, gpu: int, stream: int) -> None:
        """Opens a GPU lane if the stream needs one."""
        wants_lane = native.library().outboard_link_wants_lane
        if native.made(wants_lane, self.handle, gpu, stream, kind=ctypes.c_bool):
            self._attachment.sheltered(lambda: self._open_gpu_lane(gpu))

    def _open_gpu_lane(self, gpu: int) -> None:
        with self._opening(gpu=True) as (conversation, ring_file):
            self._used_natively.append(conversation)
            socket = conversation.socket.fileno()
            native.finished(
                native.library().outboard_link_add_gpu_lane(self.handle, gpu, socket, ring_file)
            )

    @contextlib.contextmanager
    def _opening(self, gpu: bool) -> Iterator[tuple[Conversation, int]]:
        ring_file = native.made(native.library().outboard_ring_file, kind=ctypes.c_int)
        try:
            version = native.library().outboard_ring_version()
            conversation = self._attachment.open_lane(ring_file, version, gpu)
            self._conversations.add(conversation)
            yield conversation, ring_file
        finally:
            os.close(ring_file)


def _end_link(handle: int, conversations: list[Conversation]) -> None:
    """The link's threads must stop before its sockets close."""
    native.library().outboard_link_close(handle)
    native.library().outboard_link_free(handle)
    conversations.clear()
