"""Decides where calls go."""

import logging
import os
import socket
import threading
from pathlib import Path
from typing import Any

from outboard import _cuda, _shared_memory
from outboard._embedded import Embedded
from outboard._engine import Engine
from outboard._errors import ServerUnavailableError, invalid, lost_server
from outboard._link import Link, default_address, socket_path

EMBEDDED = "embedded"


def sibling_path(first_socket: str, uuid: bytes) -> Path:
    """Where `outboard run` puts a symbolic link to the socket of that GPU's server."""
    return Path(f"{first_socket}.{uuid.hex()}")


class Connection:
    """Where calls go. Made by `outboard.connect`."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._start_afresh()
        self._engines[address] = Embedded() if address == EMBEDDED else Link(address)

    @property
    def address(self) -> str:
        return self._address

    @property
    def device(self) -> str:
        """The server's device: "cpu" or "cuda:N". Without a server, "embedded"."""
        engine = self._engine()
        return str(engine.info.device) if isinstance(engine, Link) else EMBEDDED

    @property
    def device_name(self) -> str:
        engine = self._engine()
        return str(engine.info.device_name) if isinstance(engine, Link) else "this process"

    def operators(self) -> dict[str, int]:
        """The operators on offer, and their versions."""
        return self._engine().operators()

    def close(self) -> None:
        """Waits for this process's calls, and releases what servers hold for it.

        A later call connects again.
        """
        with self._lock:
            self._shortcuts.clear()
            for engine in self._engines.values():
                engine.close()
        _shared_memory.drop_idle_blocks()

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._engines: dict[str, Engine] = {}  # By address.
        self._addresses: dict[int | None, str] = {None: self._address}  # By GPU.
        self._shortcuts: dict[Any, Any] = {}

    def _engine(self, gpu: int | None = None) -> Engine:
        """For a call on that GPU's tensors."""
        with self._lock:
            if gpu is not None and gpu not in self._addresses:
                self._addresses[gpu] = self._address_for(gpu)
            address = self._addresses[gpu]
            engine = self._engines.get(address)
            if engine is None or engine.closed:
                self._shortcuts.clear()
                engine = self._engines[address] = self._reopen(address, engine)
            return engine

    def _address_for(self, gpu: int) -> str:
        path = socket_path(self._address)
        sibling = path and sibling_path(path, _cuda.uuid_of(gpu))
        return f"unix:{sibling.readlink()}" if sibling and sibling.is_symlink() else self._address

    @staticmethod
    def _reopen(address: str, old: Engine | None) -> Engine:
        if old:
            old.close()
        try:
            return Embedded() if address == EMBEDDED else Link(address)
        except ServerUnavailableError as failure:
            raise lost_server(address) from failure


_current: Connection | None = None
_lock = threading.RLock()
_said_embedded = False
# The current connection's, for framework adapters to keep their fastest way to a call in.
shortcuts: dict[Any, Any] = {}


def activate(connection: Connection | None) -> None:
    global _current, shortcuts
    _current, shortcuts = connection, connection._shortcuts if connection else {}


def _something_listens(address: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(socket_path(address) or "")
        except (FileNotFoundError, ConnectionRefusedError):
            return False
        except OSError:
            pass  # Connecting in earnest will say what is wrong.
        return True


def _default() -> str:
    global _said_embedded
    if _something_listens(default_address()):
        return default_address()
    if not _said_embedded:
        _said_embedded = True
        logging.getLogger("outboard").warning(
            "outboard: no server is running, so the kernels run embedded in this process. "
            "Use `outboard run -- COMMAND` for a server, or choose this by "
            "OUTBOARD_ADDRESS=embedded."
        )
    return EMBEDDED


def connect(address: str | None = None) -> Connection:
    """Sends this process's calls to `address`: "unix:/path", "host:port" or "embedded".

    Without an address, and without a call to this function, that is OUTBOARD_ADDRESS, else the
    default socket of `outboard serve`, else, if nothing listens there, "embedded".

    Raises:
        ConnectionError: No server answers within two seconds.
    """
    if not isinstance(address, str | None):
        remedy = "give a string: unix:/path, host:port or embedded"
        raise invalid("address", f"is {address!r}; {remedy}")
    with _lock:
        connection = Connection(address or os.environ.get("OUTBOARD_ADDRESS") or _default())
        activate(connection)
        return connection


def current() -> Connection:
    with _lock:
        return _current or connect()


def release_freed() -> None:
    for engine in list(_current._engines.values()) if _current else ():
        engine.release_freed()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    if _current:
        _current._start_afresh()
        activate(_current)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
