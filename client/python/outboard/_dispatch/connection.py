"""Decides where calls go."""

import ctypes
import logging
import os
import threading
from collections.abc import Collection
from typing import Any

from outboard._core import cleanup, cuda, shared_memory
from outboard._core.built_files import ON_WINDOWS, has_native_code, without_native_code
from outboard._core.errors import ServerUnavailableError, error_for, invalid, lost_server
from outboard._core.shelter import sheltered
from outboard._dispatch.cache import CallCache
from outboard._dispatch.fallback import MAY_EMBED, Fallback
from outboard._engines import self_check
from outboard._engines.embedded import Embedded, built_in_operators
from outboard._engines.interface import Engine
from outboard._engines.served.addresses import (
    default_address,
    default_server_listens,
    sibling_path,
    socket_path,
)
from outboard._engines.served.engine import Served
from outboard._engines.served.settings import PLAIN, File, Settings, read_settings

EMBEDDED = "embedded"
check_gpu = self_check.require  # It runs embedded, wherever calls go.


def is_built_in(operator: str) -> bool:
    """Whether this process has its plan. The pure-Python wheel has none."""
    return operator in built_in_operators()


class Connection:
    """Where calls go. Made by `outboard.connect`."""

    def __init__(self, address: str, _settings: Settings = PLAIN, _may_embed: bool = False) -> None:
        self._address, self._settings = address, _settings
        self._fallback = Fallback(address) if _may_embed else None
        self._start_afresh()
        self._engines[address] = sheltered(lambda: self._open(address))

    @property
    def address(self) -> str:
        """The one that calls go to: "unix:/path", "host:port" or "embedded"."""
        return self._address

    @property
    def device(self) -> str:
        """The server's device: "cpu" or "cuda:N". Without a server, "embedded"."""
        return self._engine().device

    @property
    def device_name(self) -> str:
        """The model of the server's GPU or CPU. Without a server, "this process"."""
        return self._engine().device_name

    def operators(self) -> dict[str, int]:
        """The operators on offer, and their versions."""
        return self._engine().operators()

    def close(self) -> None:
        """Waits for this process's calls, and releases what servers hold for it.

        A later call connects again.
        """
        sheltered(self._retire_all)
        shared_memory.drop_idle_blocks()

    def _retire_all(self) -> None:
        with self._lock:
            for engine in self._engines.values():
                self._retire(engine)

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()  # Taken only in a shelter.
        self._engines: dict[str, Engine] = {}  # By address.
        self._addresses: dict[int | None, str] = {None: self._address}  # By GPU.
        self._cache = CallCache()

    def _engine(self, gpu: int | None = None) -> Engine:
        """For a call on that GPU's tensors."""
        engine = self._engines.get(self._addresses.get(gpu, ""))
        return engine if engine and not engine.closed else sheltered(lambda: self._connect(gpu))

    def _engine_for(self, operator: str, gpu: int | None, captured: bool) -> Engine:
        """For a call whose first input is on that GPU, and that a CUDA graph may be recording."""
        if captured and has_native_code() and not is_built_in(operator):
            problem = f"{operator} runs only in a server, so a CUDA graph cannot capture it"
            raise error_for("FAILED_PRECONDITION", f"{problem}; call it outside the graph")
        if captured or (
            self._fallback and is_built_in(operator) and self._falls_back(operator, gpu)
        ):
            return self._embedded()
        return self._engine(gpu)

    def _falls_back(self, operator: str, gpu: int | None) -> bool:
        if gpu is None or self._fallback is None:
            return False
        return self._fallback.takes(operator, gpu, self._engine)

    def _forget_calls_of(self, operators: Collection[str]) -> None:
        self._cache.forget_operators(operators)
        generation.value += 1

    def _embedded(self) -> Engine:
        return self._engines.get(EMBEDDED) or sheltered(self._add_embedded)

    def _add_embedded(self) -> Engine:
        with self._lock:
            return self._engines.setdefault(EMBEDDED, self._open(EMBEDDED))

    def _connect(self, gpu: int | None) -> Engine:
        with self._lock:
            if gpu is not None and gpu not in self._addresses:
                self._addresses[gpu] = self._address_for(gpu)
            address = self._addresses[gpu]
            engine = self._engines.get(address)
            if engine is None or engine.closed:
                engine = self._engines[address] = self._reopen(address, engine)
            return engine

    def _address_for(self, gpu: int) -> str:
        path = socket_path(self._address)
        sibling = path and sibling_path(path, cuda.uuid_of(gpu))
        return f"unix:{sibling.readlink()}" if sibling and sibling.is_symlink() else self._address

    def _open(self, address: str) -> Engine:
        if address == EMBEDDED and not has_native_code():
            raise without_native_code("running the kernels in this process")
        return Embedded() if address == EMBEDDED else Served(address, self._settings)

    def _retire(self, engine: Engine) -> None:
        engine.close()
        self._cache.forget(engine)
        generation.value += 1

    def _reopen(self, address: str, old: Engine | None) -> Engine:
        if old:
            self._retire(old)
        try:
            return self._open(address)
        except ServerUnavailableError as failure:
            raise lost_server(address) from failure


_current: Connection | None = None
_lock = threading.RLock()
_said_embedded = False
# The current connection's, where an adapter reaches them without a lock or a call.
shortcuts: dict[Any, Any] = {}
# Tells native code, which keeps its own shortcuts, when to drop them.
generation = ctypes.c_uint64()


def activate(connection: Connection | None) -> None:
    global _current, shortcuts
    _current, shortcuts = connection, connection._cache.shortcuts if connection else {}
    generation.value += 1


def _default() -> str:
    global _said_embedded
    if not has_native_code():
        raise without_native_code("calling without an address")
    if ON_WINDOWS:
        return EMBEDDED
    if default_server_listens():
        return default_address()
    if not _said_embedded:
        _said_embedded = True
        logging.getLogger("outboard").warning(
            "outboard: no server is running, so the kernels run embedded in this process. "
            "Use `outboard run -- COMMAND` for a server, or choose this by "
            "OUTBOARD_ADDRESS=embedded."
        )
    return EMBEDDED


def connect(
    address: str | None = None,
    *,
    ca_file: File | None = None,
    cert_file: File | None = None,
    key_file: File | None = None,
    token_file: File | None = None,
    timeout: float | None = None,
) -> Connection:
    """Sends this process's calls to `address`: "unix:/path", "host:port" or "embedded".

    "dns:///host:port" names replicas, which take turns. Calling this function is optional. With no
    address given, calls go to OUTBOARD_ADDRESS. If that is not set they go to the default socket of
    `outboard serve`, and if nothing listens there they run embedded.

    Args:
        ca_file: The authority behind the server's certificate. Any of the files turns TLS on.
        cert_file: This client's certificate, for mutual TLS.
        key_file: Its private key.
        token_file: Holds the server's token.
        timeout: Seconds after which a call that waits for the server is cancelled.

    These default to OUTBOARD_CA_FILE, OUTBOARD_CERT_FILE and so on.

    Raises:
        ConnectionError: No server answers within two seconds.
    """
    if not isinstance(address, str | None):
        remedy = "give a string: unix:/path, host:port or embedded"
        raise invalid("address", f"is {address!r}; {remedy}")
    settings = read_settings(ca_file, cert_file, key_file, token_file, timeout)
    with _lock:
        chosen = address or os.environ.get("OUTBOARD_ADDRESS") or _default()
        may_embed = not address and chosen == os.environ.get(MAY_EMBED)
        connection = Connection(chosen, settings, may_embed)
        activate(connection)
        return connection


def current() -> Connection:
    if _current:
        return _current
    with _lock:
        return _current or connect()


def release_freed() -> None:
    # PyTorch comes here just before a capture, which a dropped connection's last wait would end.
    cleanup.catch_up()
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
