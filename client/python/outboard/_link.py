"""One connection to one server process, as an engine."""

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from outboard import _cuda, _protocol, _shared_memory, _transport
from outboard._addresses import no_server, socket_path
from outboard._attachment import Attachment
from outboard._built_files import has_native_code
from outboard._channel import Channel, open_channel
from outboard._engine import Engine, Prepared
from outboard._errors import Error, lost_server
from outboard._gpu_sharing import GpuSharing
from outboard._lanes import Lanes, Place
from outboard._settings import PLAIN, Settings
from outboard._signature import Signature
from outboard._view import View

_CONNECT_SECONDS = 1.5


def _end(maker: int, parts: list[Lanes | Attachment | Channel]) -> None:
    # In this order, so that calls on the GPU finish before their memory is released.
    for part in reversed(parts) if os.getpid() == maker else ():
        part.close()


class Link(Engine):
    def __init__(self, address: str, settings: Settings = PLAIN) -> None:
        super().__init__()
        self.address = address
        self.channel = open_channel(address, settings)
        self.attachment: Attachment | None = None
        self._lanes: Lanes | None = None
        self._token = b""
        self._lock = threading.Lock()
        self._gpus: dict[int, GpuSharing | str] = {}  # Or why that GPU's memory is not shared.
        parts: list[Lanes | Attachment | Channel] = [self.channel]
        self._end = weakref.finalize(self, _end, os.getpid(), parts)
        try:
            self.info = self.channel.unary("GetServerInfo", _CONNECT_SECONDS)
        except Error as failure:
            if failure.code == "UNAUTHENTICATED":
                raise
            raise no_server(address, settings, failure) from failure
        if (path := socket_path(address)) and has_native_code():
            # A forwarded socket has no attachment socket beside it; tensors then go inline.
            with contextlib.suppress(FileNotFoundError):
                self.attachment = Attachment(address, path, settings.timeout)
                parts.append(self.attachment)
                self._token, self._lanes = (
                    self.attachment.token,
                    Lanes(self.attachment, self.info.mps, settings.timeout),
                )
                parts.append(self._lanes)

    @property
    def closed(self) -> bool:
        broken = self.attachment and self._lanes and (self.attachment.broken or self._lanes.lost)
        return bool(broken) or not self._end.alive

    def close(self) -> None:
        self._end()

    def token(self, needed: bool = False) -> bytes:
        """The attachment's. Over TCP there is one only once it has been needed."""
        with self._lock:
            if needed and not self._token:
                self._token = self.channel.attach()
            return self._token

    @contextlib.contextmanager
    def noticing_loss(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            # A server that does not know our regions is not the one that we attached to.
            if error.code not in ("UNAVAILABLE", "CANCELLED", "NOT_FOUND"):
                raise
            self.close()
            raise lost_server(self.address) from error

    def _prepare(self, signature: Signature) -> Prepared:
        call = _protocol.call_message(signature, self.token())
        with self.noticing_loss():
            if self._lanes is None or self.attachment is None:
                plan = self.channel.unary("Plan", call=call)
                self.report_slow_kernel(signature, plan.slow_kernel)
                return Prepared(signature, _protocol.specs_of(plan))
            request = {"call": call, "in_place": signature.in_place}
            # Augmentation makes new shapes at every step, just when the GPU is waiting for work.
            kept = self.attachment.prepare(**request) or self.channel.unary("Prepare", **request)
        outputs = _protocol.specs_of(kept.plan)
        extents = [spec.extent for spec in (*dict(signature.inputs).values(), *outputs)]
        handle = self._lanes.adopt(kept.id, [*extents, kept.workspace_bytes])
        prepared = Prepared(signature, outputs, kept.workspace_bytes, handle, kept.id, self._lanes)
        self.report_slow_kernel(signature, kept.plan.slow_kernel)
        return prepared

    def listing(self) -> Any:
        with self.noticing_loss():
            return self.channel.unary("ListOperators")

    def operators(self) -> dict[str, int]:
        return {operator.name: operator.version for operator in self.listing().operators}

    def works_on(self, gpu: int) -> bool:
        return isinstance(self._sharing(gpu), GpuSharing)

    def refusal_to_share(self, gpu: int, address: int, size: int) -> str | None:
        sharing = self._sharing(gpu)
        place = sharing if isinstance(sharing, str) else sharing.share(address, size)
        return place if isinstance(place, str) else None

    def reaches_on_host(self, view: View) -> bool:
        shareable = self.attachment and view.gpu is None and view.spec.runs_forwards
        return bool(shareable and _shared_memory.block_at(view.address))

    def place_on_host(self, view: View) -> Place | None:
        """Where the server sees a tensor of a call on the host. Reports a GPU tensor's copy."""
        if view.gpu is not None:
            sharing = self._sharing(view.gpu)
            why = sharing if isinstance(sharing, str) else "the call's results are on the host"
            self.report_copy(f"through the host, because {why}")
        elif self.attachment and self.reaches_on_host(view):
            block = _shared_memory.block_at(view.address)
            assert block
            return self.attachment.host_region(block), view.address - block.address
        return None

    def run_on_host(self, prepared: Prepared, inputs: list[View], outputs: list[View]) -> None:
        with self.noticing_loss():
            if self.attachment and self._lanes:
                self._run_on_host_lane(self.attachment, self._lanes, prepared, inputs, outputs)
                return
            request = _transport.Request(self)
            request.add_call(prepared.signature, inputs, outputs)
            request.send()

    def run_on_gpu(self, prepared: Prepared, stream: int, tensors: list[View]) -> None:
        sharing = self._gpus[tensors[0].gpu or 0]
        assert isinstance(sharing, GpuSharing)

        def report(refusal: str) -> None:
            self.report_copy(
                f"through a staging buffer, because their memory cannot be shared ({refusal})"
            )

        with self.noticing_loss():
            sharing.run(prepared, stream, tensors, report)

    def release_freed(self) -> None:
        for sharing in list(self._gpus.values()):
            if isinstance(sharing, GpuSharing):
                with contextlib.suppress(ConnectionError):
                    sharing.release_freed()

    def _run_on_host_lane(
        self,
        attachment: Attachment,
        lanes: Lanes,
        prepared: Prepared,
        inputs: list[View],
        outputs: list[View],
    ) -> None:
        views = inputs + outputs
        places = [self.place_on_host(view) if view.spec.nbytes else (0, 0) for view in views]
        staged = [index for index, place in enumerate(places) if place is None]
        sent = [views[index] for index in staged if index < len(inputs)]
        received = [views[index] for index in staged if index >= len(inputs)]
        with (
            _shared_memory.distrusting_blocks_on_interruption(),
            _transport.staged(attachment, sent, received) as stand_ins,
        ):
            complete = [place or next(stand_ins) for place in places]
            lanes.run_on_host(prepared.server_id, complete, sum(1 << index for index in staged))

    def _sharing(self, gpu: int) -> GpuSharing | str:
        if gpu not in self._gpus:
            with self._lock, self.noticing_loss():
                self._gpus[gpu] = self._gpus.get(gpu) or self._try_sharing(gpu)
        return self._gpus[gpu]

    def _try_sharing(self, gpu: int) -> GpuSharing | str:
        if self.attachment is None or self._lanes is None:
            return "the server is not on a local Unix socket"
        if self.info.gpu_uuid != _cuda.uuid_of(gpu):
            return (
                f"they are on cuda:{gpu} and the server is on another device ({self.info.device})"
            )
        sharing = GpuSharing(gpu, self.attachment, self._lanes)
        refusal = sharing.refusal()
        return sharing if refusal is None else f"CUDA IPC does not work here: {refusal}"
