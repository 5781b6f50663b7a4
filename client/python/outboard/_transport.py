"""Carries one call's tensors to the server and back, each by the cheapest way that works."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from outboard import _copying, _cuda, _protocol, _shared_memory
from outboard._attachment import Attachment
from outboard._connection import Link
from outboard._errors import Error, error_for
from outboard._view import View

# From here up, two copies through shared memory beat gRPC.
_SMALLEST_STAGED = 128 << 10
_STAGING_ALIGNMENT = 256


class Unshared(NamedTuple):
    message: Any
    view: View


def share(link: Link, messages: Sequence[Any], views: Sequence[View]) -> list[Unshared]:
    """Points the messages at their tensors' own memory. Returns the tensors that need copying."""
    unshared = []
    for message, view in zip(messages, views, strict=True):
        place = _place_of(link, view) if view.spec.nbytes else None
        _protocol.write_spec(message.spec, view.spec if place else view.spec.densified())
        if place:
            message.slice.region, message.slice.offset = place
        elif view.spec.nbytes:
            unshared.append(Unshared(message, view))
    return unshared


def wait_for_streams(views: Sequence[View]) -> None:
    for gpu, stream in {(view.gpu, view.stream) for view in views if view.gpu is not None}:
        _cuda.synchronize(gpu, stream)


def execute(link: Link, call: Any, inputs: Sequence[View], outputs: Sequence[View]) -> None:
    """`call` is the message, with a tensor for each view. Returns when the outputs are complete."""
    sent = share(link, call.inputs, inputs)
    received = share(link, call.outputs, outputs)
    wait_for_streams([*inputs, *outputs])
    sizes = [sum(tensor.view.spec.nbytes for tensor in tensors) for tensors in (sent, received)]
    if link.attachment and sum(sizes) >= _SMALLEST_STAGED:
        _execute_staged(link, link.attachment, call, sent, received)
    elif max(sizes) <= _protocol.UNARY_BYTES_LIMIT:
        _execute_inline(link, call, sent, received)
    else:
        _execute_chunked(link, call, sent, received)


def _place_of(link: Link, view: View) -> tuple[int, int] | None:
    """The region and offset at which the server sees the tensor."""
    if view.gpu is not None:
        place = _place_on_gpu(link, view.gpu, view)
        if isinstance(place, str):
            link.report_copy(place)
            return None
        return place
    if link.attachment is None or min(view.spec.strides, default=0) < 0:
        return None
    block = _shared_memory.block_at(view.address)
    return (link.attachment.host_region(block), view.address - block.address) if block else None


def _place_on_gpu(link: Link, gpu: int, view: View) -> tuple[int, int] | str:
    """Or else the reason why there is none."""
    if link.attachment is None:
        return "the server is not on a local Unix socket"
    if link.info.gpu_uuid != _cuda.uuid_of(gpu):
        return f"they are on cuda:{gpu} and the server is on another device ({link.info.device})"
    if min(view.spec.strides, default=0) < 0:
        return "their strides are negative; pass contiguous copies"
    allocation = _cuda.shareable_allocation(view.address)
    if allocation is None:
        return "their allocator's memory has no CUDA IPC handle; use the framework's default one"
    region = link.attachment.gpu_region(gpu, allocation)
    if isinstance(region, Error):
        return f"CUDA IPC does not work here: {region}"
    return region, view.address - allocation.base


def _packed(view: View) -> _copying.Bytes:
    buffer = _copying.bytes_in_place(view)
    if buffer is None:
        buffer = np.empty(view.spec.nbytes, np.uint8)
        _copying.pack(view, buffer)
    return buffer


def _execute_staged(
    link: Link, attachment: Attachment, call: Any, sent: list[Unshared], received: list[Unshared]
) -> None:
    size = 0
    for message, view in sent + received:
        message.slice.offset = size
        message.slice.staged = True
        size += -(-view.spec.nbytes // _STAGING_ALIGNMENT) * _STAGING_ALIGNMENT
    with attachment.staging(size) as block:
        memory = np.asarray(block)
        for message, _ in sent + received:
            message.slice.region = attachment.host_region(block)
        for message, view in sent:
            _copying.pack(view, memory[message.slice.offset :])
        link.stub.unary("Execute", call=call)
        for message, view in received:
            _copying.unpack(memory[message.slice.offset :], view)


def _execute_inline(link: Link, call: Any, sent: list[Unshared], received: list[Unshared]) -> None:
    for message, view in sent:
        message.content = _packed(view).tobytes()
    contents = {out.name: out.content for out in link.stub.unary("Execute", call=call).outputs}
    for message, view in received:
        content = np.frombuffer(contents[message.name], np.uint8)
        if content.size != view.spec.nbytes:
            raise _misfit()
        _copying.unpack(content, view)


def _execute_chunked(link: Link, call: Any, sent: list[Unshared], received: list[Unshared]) -> None:
    # gRPC runs the generator on a thread of its own, which would swallow a failure to pack.
    payloads = [_packed(view) for _, view in sent]

    def requests() -> Iterator[Any]:
        yield _protocol.ExecuteStreamRequest(call=call)
        for payload in payloads:
            for start in range(0, payload.size, _protocol.CHUNK_BYTES):
                chunk = payload[start : start + _protocol.CHUNK_BYTES]
                yield _protocol.ExecuteStreamRequest(chunk=chunk.tobytes())

    responses = link.stub.execute_stream(requests())
    try:
        next(responses)  # The header, whose specs we chose ourselves.
        for _, view in received:
            _receive(responses, view)
        if next(responses, None) is not None:
            raise _misfit()
    finally:
        responses.cancel()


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
