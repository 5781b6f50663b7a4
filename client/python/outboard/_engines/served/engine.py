"""One connection to one server process, as an engine."""

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from outboard._core import cuda, native, shared_memory
from outboard._core.built_files import has_server
from outboard._core.cleanup import when_dropped
from outboard._core.errors import DeadlineExceededError, Error, error_for, lost_server, timed_out
from outboard._core.shelter import sheltered
from outboard._core.signature import Signature
from outboard._core.view import Spec, View
from outboard._engines import abandoned_calls
from outboard._engines.interface import Batch, Engine, Prepared, UserOperators
from outboard._engines.round_trip import failure_of_round_trip
from outboard._engines.served import protocol
from outboard._engines.served.addresses import no_server, socket_path
from outboard._engines.served.attachment import AttachmentClient
from outboard._engines.served.batch import ProgramBatch
from outboard._engines.served.channel import NO_DEADLINE, Channel, open_channel
from outboard._engines.served.gpu_sharing import GpuSharing, PassingRefusal
from outboard._engines.served.host_staging import staged
from outboard._engines.served.lanes import ClientLanes, Place
from outboard._engines.served.request import Request
from outboard._engines.served.resident_memory import Region, ResidentMemory
from outboard._engines.served.settings import PLAIN, Settings

_CONNECT_SECONDS = 1.5

_Part = ClientLanes | AttachmentClient | Channel


def _end(maker: int, parts: list[_Part]) -> None:
    # In this order, so that calls on the GPU finish before their memory is released.
    for part in reversed(parts) if os.getpid() == maker else ():
        part.close()


class Served(Engine):
    """Takes the fastest way that works for each call: a lane, shared memory, or gRPC alone."""

    def __init__(self, address: str, settings: Settings = PLAIN) -> None:
        super().__init__()
        self.address, self._timeout = address, settings.timeout
        self.channel = open_channel(address, settings)
        self.attachment: AttachmentClient | None = None
        self._lanes: ClientLanes | None = None
        self._token = b""
        self._attaching = threading.Lock()
        self._probing = threading.RLock()  # A signal handler's call may come in between.
        self._resident: ResidentMemory | None = None
        self._gpus: dict[int, GpuSharing | str] = {}  # Or why that GPU's memory is not shared.
        parts: list[_Part] = [self.channel]
        self._end = weakref.finalize(self, _end, os.getpid(), parts)
        try:
            self.info = self.channel.unary("GetServerInfo", _CONNECT_SECONDS)
        except Error as failure:
            if failure.code == "UNAUTHENTICATED":
                raise
            raise no_server(address, settings, failure) from failure
        self.device, self.device_name = self.info.device, self.info.device_name
        if (path := socket_path(address)) and has_server():
            # A forwarded socket has no attachment socket beside it; tensors then go inline.
            with contextlib.suppress(FileNotFoundError):
                patience = self._timeout and max(self._timeout, _CONNECT_SECONDS)
                sheltered(lambda: self._attach_locally(path, parts), patience)

    def _attach_locally(self, path: str, parts: list[_Part]) -> None:
        self.attachment = AttachmentClient(self.address, path, self._timeout)
        parts.append(self.attachment)
        self._token = self.attachment.token
        self._lanes = ClientLanes(self.attachment)
        parts.append(self._lanes)

    @property
    def closed(self) -> bool:
        broken = self.attachment and self._lanes and (self.attachment.broken or self._lanes.lost)
        return bool(broken) or not self._end.alive

    def close(self) -> None:
        sheltered(self._end)

    @property
    def token(self) -> bytes:
        """The attachment's. Over TCP there is one only once an array is resident."""
        return self._token

    @contextlib.contextmanager
    def _noticing_loss(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            # A server that does not know our regions is not the one that we attached to.
            if error.code not in ("UNAVAILABLE", "CANCELLED", "NOT_FOUND"):
                raise
            self.close()
            raise lost_server(self.address) from error

    def prepare(self, signature: Signature) -> Prepared:
        if not self.info.protocol_revision:
            protocol.check_first_revision_knows(signature)
        with self._noticing_loss():
            if (attachment := self.attachment) and (lanes := self._lanes):
                prepared, plan = attachment.sheltered(
                    lambda: self._prepare_for_lanes(attachment, lanes, signature)
                )
            else:
                plan = self.channel.unary(
                    "Plan", call=protocol.call_message(signature, self._token)
                )
                prepared = Prepared(signature, protocol.specs_of(plan))
        self._report_slow_kernel(signature, plan.slow_kernel)
        return prepared

    def _prepare_for_lanes(
        self, attachment: AttachmentClient, lanes: ClientLanes, signature: Signature
    ) -> tuple[Prepared, Any]:
        call = protocol.call_message(signature, self._token)
        request = {"call": call, "in_place": signature.in_place}
        # Augmentation makes new shapes at every step, just when the GPU is waiting for work.
        kept = attachment.prepare(**request) or self.channel.unary(
            "Prepare", NO_DEADLINE, **request
        )
        outputs = protocol.specs_of(kept.plan)
        extents = [spec.extent for spec in (*dict(signature.inputs).values(), *outputs)]
        if signature.gpu is None:
            adopted, staged_bytes = lanes.adopt_staged(kept.id, extents, len(signature.inputs))
        else:
            adopted, staged_bytes = lanes.adopt(kept.id, [*extents, kept.workspace_bytes]), 0
        prepared = Prepared(
            signature,
            outputs,
            kept.workspace_bytes,
            adopted.pointer.value or 0,
            direct=signature.gpu is not None,  # Host tensors have places, not addresses.
            staged_bytes=staged_bytes,
            server_id=kept.id,
            owner=(adopted, lanes),
        )
        return prepared, kept.plan

    def listing(self) -> Any:
        with self._noticing_loss():
            return self.channel.unary("ListOperators", prefer_built_in=True)

    def operators(self) -> dict[str, int]:
        return {operator.name: operator.version for operator in self.listing().operators}

    def user_operators(self) -> UserOperators:
        return protocol.user_operators_of(self.listing())

    def read_folder(self, folder: str) -> UserOperators:
        with self._noticing_loss():
            self.channel.unary("ReloadOperators", NO_DEADLINE, attachment=self._token)
        return self.user_operators()

    def handicap(self, gpu: int) -> str | None:
        if self.info.gpu_uuid != cuda.uuid_of(gpu):
            return f"cuda:{gpu} has no server"
        if not self.info.mps or cuda.is_outside_mps(gpu):
            return "MPS is not in use"
        failure = failure_of_round_trip(self, gpu)
        return failure and f"GPU memory cannot be shared with the server ({failure})"

    def works_on(self, gpu: int) -> bool:
        return isinstance(self._sharing(gpu), GpuSharing)

    def refusal_to_share(self, gpu: int, address: int, size: int) -> str | None:
        sharing = self._sharing(gpu)
        place = sharing if isinstance(sharing, str) else sharing.share(address, size)
        return place if isinstance(place, str) else None

    def reaches_on_host(self, view: View) -> bool:
        shareable = self.attachment and view.gpu is None and view.spec.runs_forwards
        return view.remote or bool(shareable and shared_memory.block_at(view.address))

    def _place_on_host(self, view: View) -> Place | None:
        """Where the server sees a tensor of a call on the host. Reports a GPU tensor's copy."""
        if isinstance(view.owner, Region):
            if view.owner.unsafe:
                problem = "the server has not confirmed the end of a call that writes to this array"
                remedy = "make it again, and upgrade the server if it is older than this client"
                raise error_for("FAILED_PRECONDITION", f"{problem}; {remedy}")
            return view.owner.id, 0
        if view.gpu is not None:
            sharing = self._sharing(view.gpu)
            why = sharing if isinstance(sharing, str) else "the call's results are on the host"
            self.report_copy(f"through the host, because {why}")
        elif self.attachment and self.reaches_on_host(view):
            block = shared_memory.block_at(view.address)
            assert block
            return self.attachment.host_region(block), view.address - block.address
        return None

    def run_on_host(self, prepared: Prepared, inputs: list[View], outputs: list[View]) -> None:
        if self.attachment and self._lanes and not any(view.remote for view in inputs + outputs):
            with self._noticing_loss():
                self._run_on_host_lane(self.attachment, self._lanes, prepared, inputs, outputs)
        else:
            batch = self.new_batch()
            batch.add(prepared, inputs, outputs)
            batch.send()

    def finish_staged(self, prepared: Prepared, addresses: Sequence[int], status: int) -> bool:
        assert self._lanes
        try:
            with self._noticing_loss():
                finished = native.finished(status)
                while not (finished or self.closed):  # Another thread may take the new lane.
                    self._lanes.add_staging_lane(prepared.staged_bytes)
                    finished = prepared.launch(0, addresses)
        except DeadlineExceededError:
            raise timed_out(self._timeout) from None
        return finished

    def new_batch(self, use_reference: bool = False) -> Batch:
        return ProgramBatch(self, self._requesting, use_reference)

    @contextlib.contextmanager
    def _requesting(self) -> Iterator[Request]:
        with self._noticing_loss():
            request = Request(
                self.channel, self.attachment, self._token, self._place_on_host, self._timeout
            )
            yield request
            request.send()

    def allocate(self, spec: Spec) -> View:
        with self._noticing_loss():
            memory = self._resident or sheltered(self._resident_memory, self._timeout)
            return View(spec, 0, memory.allocate(spec.nbytes), remote=True)

    def _resident_memory(self) -> ResidentMemory:
        with self._attaching:
            if self._resident is None:
                self._token = self._token or self.channel.attach()
                self._resident = ResidentMemory(self.channel, self._token, self._timeout)
                when_dropped(self, self._resident.stop)
            return self._resident

    def holds(self, remote: View) -> bool:
        where = remote.owner
        return where.memory is self._resident if isinstance(where, Region) else True

    def free(self, allocated: View) -> None:
        assert isinstance(allocated.owner, Region)
        allocated.owner.free()

    def run_on_gpu(self, prepared: Prepared, stream: int, tensors: list[View]) -> None:
        sharing = self._gpus[prepared.signature.gpu or 0]
        assert isinstance(sharing, GpuSharing)

        def report(refusal: str) -> None:
            self.report_copy(
                f"through a staging buffer, because their memory cannot be shared ({refusal})"
            )

        with self._noticing_loss():
            sharing.run(prepared, stream, tensors, report)

    def release_freed(self) -> None:
        for sharing in list(self._gpus.values()):
            if isinstance(sharing, GpuSharing):
                with contextlib.suppress(ConnectionError):
                    sharing.release_freed()

    def _run_on_host_lane(
        self,
        attachment: AttachmentClient,
        lanes: ClientLanes,
        prepared: Prepared,
        inputs: list[View],
        outputs: list[View],
    ) -> None:
        views = inputs + outputs
        abandoned_calls.wait_until_clear(views, self._timeout)
        places = [self._place_on_host(view) if view.spec.nbytes else (0, 0) for view in views]
        unshared = [index for index, place in enumerate(places) if place is None]
        sent = [views[index] for index in unshared if index < len(inputs)]
        received = [views[index] for index in unshared if index >= len(inputs)]
        written = [views[index] for index in range(len(inputs), len(views)) if places[index]]
        with staged(attachment, sent, received) as stand_ins:
            complete = [place or next(stand_ins) for place in places]
            bits = sum(1 << index for index in unshared)
            lanes.run_on_host(prepared.server_id, complete, bits, written, stand_ins)

    def _sharing(self, gpu: int) -> GpuSharing | str:
        if gpu not in self._gpus:
            with self._probing, self._noticing_loss():
                verdict = self._gpus.get(gpu) or self._try_sharing(gpu)
                if isinstance(verdict, PassingRefusal):
                    return verdict
                self._gpus.setdefault(gpu, verdict)
        return self._gpus[gpu]

    def _try_sharing(self, gpu: int) -> GpuSharing | str:
        if self.attachment is None or self._lanes is None:
            return "the server is not on a local Unix socket"
        if self.info.gpu_uuid != cuda.uuid_of(gpu):
            return (
                f"they are on cuda:{gpu} and the server is on another device ({self.info.device})"
            )
        sharing = GpuSharing(gpu, self.attachment, self._lanes)
        refusal = sharing.refusal()
        if isinstance(refusal, PassingRefusal):
            return PassingRefusal(f"their memory cannot be shared for now: {refusal}")
        return sharing if refusal is None else f"CUDA IPC does not work here: {refusal}"
