"""Connections to servers, and the one that calls use."""

import contextlib
import functools
import os
import shlex
import threading
import warnings
from collections.abc import Iterator

import grpc

from outboard import _protocol
from outboard._attachment import Attachment
from outboard._errors import CopyWarning, ServerUnavailableError, error_for, invalid, lost_server
from outboard._view import Spec

_CONNECT_SECONDS = 1.5
_PLANS_KEPT = 4096
_CHANNEL_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    # A shared subchannel would carry an earlier failure's back-off into a new connection.
    ("grpc.use_local_subchannel_pool", 1),
)


def default_address() -> str:
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    directory = f"{runtime}/outboard" if runtime else f"/tmp/outboard-{os.getuid()}"
    return f"unix:{directory}/server.sock"


def _plan(stub: _protocol.Stub, call: bytes) -> tuple[Spec, ...]:
    response = stub.unary("Plan", call=_protocol.CallMessage.FromString(call))
    return tuple(_protocol.read_spec(output.spec) for output in response.outputs)


class Link:
    """One channel to one server process, with what is known of it. Thread-safe."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._abandoned = False
        self.attachment: Attachment | None = None
        self._reported: set[str] = set()
        self._channel = grpc.insecure_channel(address, _CHANNEL_OPTIONS)
        self.stub = _protocol.Stub(self._channel)
        self.plan = functools.lru_cache(_PLANS_KEPT)(functools.partial(_plan, self.stub))
        try:
            self.info = self.stub.unary("GetServerInfo", _CONNECT_SECONDS)
        except grpc.RpcError as failure:
            self.close()
            flag = "" if address == default_address() else f" --listen {shlex.quote(address)}"
            hint = " (write unix: before a path)" if address.startswith("/") else ""
            message = f"no Outboard server answers at {address}{hint}"
            remedy = f"start one with: outboard serve{flag}"
            raise error_for("UNAVAILABLE", f"{message}; {remedy}") from failure
        if address.startswith("unix:"):
            # A forwarded socket has no attachment socket beside it; tensors then go inline.
            with contextlib.suppress(FileNotFoundError):
                path = address.removeprefix("unix:").removeprefix("//")
                self.attachment = Attachment(address, path)

    @property
    def closed(self) -> bool:
        return self._abandoned or (self.attachment is not None and self.attachment.closed)

    def close(self) -> None:
        self._abandon()
        self._channel.close()

    @contextlib.contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as failure:
            error = _protocol.error_of_rpc(failure)
            # A server that does not know our regions is not the one that we attached to.
            if error.code not in ("UNAVAILABLE", "CANCELLED", "NOT_FOUND"):
                raise error from None
            self._abandon()
            raise lost_server(self.address) from failure
        except ServerUnavailableError:
            self._abandon()
            raise

    def report_copy(self, reason: str) -> None:
        if reason not in self._reported:
            self._reported.add(reason)
            message = f"Outboard copies GPU tensors through the host, because {reason}"
            warnings.warn(message, CopyWarning, stacklevel=1)

    def _abandon(self) -> None:
        # The channel stays open: other threads may be about to use it, and fail in their turn.
        self._abandoned = True
        if self.attachment:
            self.attachment.close()


class Connection:
    """The server that calls go to. Made by `outboard.connect`."""

    def __init__(self, address: str) -> None:
        self._link = Link(address)
        self._lock = threading.Lock()

    @property
    def address(self) -> str:
        return self._link.address

    @property
    def device(self) -> str:
        """The server's device: "cpu" or "cuda:N"."""
        return str(self._link.info.device)

    @property
    def device_name(self) -> str:
        return str(self._link.info.device_name)

    def operators(self) -> dict[str, int]:
        """The server's operators and their versions."""
        link = self._live_link()
        with link.translating_errors():
            return {op.name: op.version for op in link.stub.unary("ListOperators").operators}

    def close(self) -> None:
        """Releases what the server holds for this process. A later call connects again."""
        self._link.close()

    def _live_link(self) -> Link:
        with self._lock:
            if self._link.closed:
                self._link = Link(self.address)
            return self._link


_current: Connection | None = None
_current_lock = threading.RLock()


def connect(address: str | None = None) -> Connection:
    """Sends this process's calls to the server at `address`: "unix:/path" or "host:port".

    Without an address, and without a call to this function, that is OUTBOARD_ADDRESS or else the
    default socket of `outboard serve`.

    Raises:
        ConnectionError: No server answers within two seconds.
    """
    global _current
    if not isinstance(address, str | None):
        raise invalid("address", f"is {address!r}; give a string, unix:/path or host:port")
    with _current_lock:
        _current = Connection(address or os.environ.get("OUTBOARD_ADDRESS") or default_address())
        return _current


def current_link() -> Link:
    with _current_lock:
        connection = _current or connect()
    return connection._live_link()
