"""One gRPC request, whose tensors each go by the cheapest way that works."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from outboard import _copying, _protocol, _shared_memory
from outboard._attachment import Attachment
from outboard._errors import Error, error_for
from outboard._lanes import Place
from outboard._signature import Signature
from outboard._view import View, aligned

if TYPE_CHECKING:
    from outboard._link import Link

# From here up, two copies through shared memory beat gRPC.
_SMALLEST_STAGED = 128 << 10


class _Unshared(NamedTuple):
    message: Any
    view: View


@contextlib.contextmanager
def staged(
    attachment: Attachment, sent: Sequence[View], received: Sequence[View]
) -> Iterator[Iterator[Place]]:
    """Gives these tensors, in order, dense stand-ins in shared memory for the length of a call."""
    offsets = [0]
    for view in *sent, *received:
        offsets.append(offsets[-1] + aligned(view.spec.nbytes))
    if offsets[-1] == 0:
        yield iter(())
        return
    loan = _shared_memory.Loan(offsets[-1])
    memory, region = np.asarray(loan), attachment.host_region(loan.block)
    for view, offset in zip(sent, offsets, strict=False):
        _copying.pack(view, memory[offset:])
    yield ((region, offset) for offset in offsets)
    for view, offset in zip(received, offsets[len(sent) :], strict=False):
        _copying.unpack(memory[offset:], view)


class Request:
    """A program under construction."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._program = _protocol.Program()
        self._sent: list[_Unshared] = []
        self._received: list[_Unshared] = []

    def add_call(
        self, signature: Signature, inputs: Sequence[View] = (), outputs: Sequence[View] = ()
    ) -> Any:
        """Returns the call's message. Tensors not given here must be given by `carry`."""
        call = self._program.calls.add()
        call.CopyFrom(_protocol.call_message(signature, self._link.token()))
        for message, view in zip(call.inputs, inputs, strict=False):
            self.carry(message, view, is_output=False)
        for message, view in zip(call.outputs, outputs, strict=False):
            self.carry(message, view, is_output=True)
        return call

    def carry(self, message: Any, view: View, is_output: bool) -> None:
        """Call it for the inputs in their order, and likewise for the outputs."""
        place = self._link.place_on_host(view) if view.spec.nbytes else None
        _protocol.write_spec(message.spec, view.spec if place else view.spec.densified())
        if place:
            message.slice.region, message.slice.offset = place
        elif view.spec.nbytes:
            (self._received if is_output else self._sent).append(_Unshared(message, view))

    def send(self) -> None:
        """Returns when the outputs are complete."""
        sizes = [sum(t.view.spec.nbytes for t in side) for side in (self._sent, self._received)]
        with _shared_memory.distrusting_blocks_on_interruption():
            if self._link.attachment and sum(sizes) >= _SMALLEST_STAGED:
                self._send_staged(self._link.attachment)
            elif max(sizes) <= _protocol.UNARY_BYTES_LIMIT:
                self._send_inline()
            else:
                self._send_chunked()

    def _execute(self) -> Any:
        return self._link.channel.unary("Execute", program=self._program)

    def _send_staged(self, attachment: Attachment) -> None:
        views = ([tensor.view for tensor in side] for side in (self._sent, self._received))
        with staged(attachment, *views) as places:
            for message, _ in self._sent + self._received:
                message.slice.region, message.slice.offset = next(places)
                message.slice.staged = True
            self._execute()

    def _send_inline(self) -> None:
        for message, view in self._sent:
            message.content = _copying.packed(view).tobytes()
        contents = [output.content for output in self._execute().outputs if output.content]
        if list(map(len, contents)) != [view.spec.nbytes for _, view in self._received]:
            raise _misfit()
        for content, (_, view) in zip(contents, self._received, strict=True):
            _copying.unpack(np.frombuffer(content, np.uint8), view)

    def _send_chunked(self) -> None:
        # gRPC runs the generator on a thread of its own, which would swallow a failure to pack.
        payloads = [_copying.packed(view) for _, view in self._sent]

        def requests() -> Iterator[Any]:
            yield _protocol.ExecuteStreamRequest(program=self._program)
            for payload in payloads:
                for start in range(0, payload.size, _protocol.CHUNK_BYTES):
                    chunk = payload[start : start + _protocol.CHUNK_BYTES]
                    yield _protocol.ExecuteStreamRequest(chunk=chunk.tobytes())

        with contextlib.closing(self._link.channel.execute_stream(requests)) as responses:
            next(responses)  # The header, whose specs we chose ourselves.
            for _, view in self._received:
                _receive(responses, view)
            if next(responses, None) is not None:
                raise _misfit()


def _receive(responses: Iterator[Any], view: View) -> None:
    in_place = _copying.bytes_in_place(view)
    buffer = np.empty(view.spec.nbytes, np.uint8) if in_place is None else in_place
    filled = 0
    while filled < buffer.size:
        response = next(responses, None)
        chunk = np.frombuffer(response.chunk if response else b"", np.uint8)
        if not 0 < chunk.size <= buffer.size - filled:
            raise _misfit()
        buffer[filled : filled + chunk.size] = chunk
        filled += chunk.size
    if in_place is None:
        _copying.unpack(buffer, view)


def _misfit() -> Error:
    return error_for("INTERNAL", "the server's reply does not fit the outputs")
