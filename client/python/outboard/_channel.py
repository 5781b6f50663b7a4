"""gRPC to one server, with Outboard's errors."""

import contextlib
import os
import weakref
from collections.abc import Generator, Iterable, Iterator
from typing import Any, Protocol

import grpc

from outboard import _protocol

_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    # A shared subchannel would carry an earlier failure's back-off into a new connection.
    ("grpc.use_local_subchannel_pool", 1),
)


class Channel(Protocol):
    """Thread-safe."""

    def unary(self, name: str, timeout: float | None = None, **fields: Any) -> Any: ...

    def execute_stream(self, requests: Iterable[Any]) -> Generator[Any, None, None]: ...

    def attach(self) -> bytes:
        """The token of an attachment that ends with the channel."""

    def close(self) -> None: ...


@contextlib.contextmanager
def _translating() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as failure:
        raise _protocol.error_of_rpc(failure) from None


class GrpcChannel:
    def __init__(self, address: str) -> None:
        global _used
        _used = True
        self._channel = grpc.insecure_channel(address, _OPTIONS)
        self._stub = _protocol.Stub(self._channel)
        self._attachments: list[Any] = []
        _channels.add(self)

    def unary(self, name: str, timeout: float | None = None, **fields: Any) -> Any:
        with _translating():
            return self._stub.unary(name, timeout, **fields)

    def execute_stream(self, requests: Iterable[Any]) -> Generator[Any, None, None]:
        responses = self._stub.execute_stream(requests)
        try:
            with _translating():
                yield from responses
        finally:
            responses.cancel()

    def attach(self) -> bytes:
        with _translating():
            self._attachments.append(stream := self._stub.unary("Attach"))
            return bytes(next(stream).token)

    def close(self) -> None:
        # The channel itself stays open: other threads may be about to use it.
        for stream in self._attachments:
            stream.cancel()


_channels: "weakref.WeakSet[GrpcChannel]" = weakref.WeakSet()
_inherited: list[GrpcChannel] = []
_used = _used_before_fork = False


def _after_fork() -> None:
    global _used_before_fork
    _used_before_fork = _used
    _inherited.extend(_channels)  # Even destroying one would enter gRPC.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def open_channel(address: str) -> Channel:
    if not _used_before_fork:
        return GrpcChannel(address)
    from outboard._relay import RelayChannel

    return RelayChannel(address)
