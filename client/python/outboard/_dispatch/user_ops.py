"""Which of the users' own operators there are, and on which engine each runs.

A server has those of its --ops-dir. The folders that this process has named itself run embedded,
unless one is the server's. The connection's first engine decides which version of an operator is
meant, and any other engine gets a call only if the operator has the same fingerprint there.
"""

import contextlib
import os
import threading
import weakref
from pathlib import Path
from typing import NamedTuple

from outboard._core.built_files import has_native_code
from outboard._core.call import Declaration, plain_name
from outboard._core.errors import Error, InvalidArgumentError, error_for, invalid
from outboard._core.shelter import sheltered
from outboard._dispatch import connection
from outboard._engines.interface import Engine, UserOperators
from outboard._ops.user_defined import enter_rules

FOLDER_VARIABLE = "OUTBOARD_OPS_DIR"
_ENDINGS = ".toml", ".cu", ".cuh", ".h", ".hpp"


class _Named(NamedTuple):
    names: frozenset[str] = frozenset()
    watched: dict[str, bytes] | None = None  # Its files, as they were last taken up.


class Offer:
    """All that one connection has, until a folder is loaded."""

    def __init__(self, sources: list[UserOperators], served_folder: str | None) -> None:
        self.working = {name: each.declarations[name] for each in sources for name in each.working}
        self.broken = {name: why for each in sources for name, why in each.broken.items()}
        self.folder_of = {name: each.folder for each in sources for name in each.working}
        self.served_folder = served_folder
        self.asked_to_read: weakref.WeakSet[Engine] = weakref.WeakSet()


_lock = threading.RLock()  # Taken only in a shelter.
_named: dict[str, _Named] = {}  # By folder.
_read_here: dict[str, UserOperators] = {}  # By folder.
_read_by_servers: "weakref.WeakKeyDictionary[Engine, UserOperators]" = weakref.WeakKeyDictionary()
_offers: "weakref.WeakKeyDictionary[Engine, Offer]" = weakref.WeakKeyDictionary()
_variable_is_read = False

declared: dict[str, Declaration] = {}  # The latest of each operator that has ever been offered.
replacements = 0  # Rises whenever one of those changes.
watching = False


def _names_in(listed: UserOperators) -> frozenset[str]:
    return frozenset([*map(plain_name, listed.working), *listed.broken])


def _is_here(engine: Engine) -> bool:
    return engine.device == connection.EMBEDDED


def _served_by(engine: Engine) -> UserOperators | None:
    if engine not in _read_by_servers and (listed := engine.user_operators()):
        _read_by_servers[engine] = listed
    return _read_by_servers.get(engine)


def _read(engine: Engine, folder: str) -> UserOperators:
    listed = engine.read_folder(folder)
    if _is_here(engine):
        _read_here[folder] = listed
    else:
        _read_by_servers[engine] = listed
    return listed


def _make_offer(current: connection.Connection, first: Engine) -> Offer:
    global _variable_is_read, replacements
    with _lock:
        if first in _offers:
            return _offers[first]
        if not _variable_is_read and (folder := os.environ.get(FOLDER_VARIABLE)):
            _named[os.path.realpath(folder)] = _Named()
        _variable_is_read = True
        served = _served_by(first)
        sources = [
            _read_here.get(folder) or _read(current._embedded(), folder)
            for folder in _named
            if not (served and folder == served.folder)
        ]
        if served and all(_names_in(served).isdisjoint(_names_in(other)) for other in sources):
            sources.append(served)
        for listed in sources:
            enter_rules(listed.working, listed.declarations)
            if listed.folder in _named:
                _named[listed.folder] = _named[listed.folder]._replace(names=_names_in(listed))
        offer = Offer(sources, served.folder if served else None)
        replacements += any(declared.get(name, new) != new for name, new in offer.working.items())
        declared.update(offer.working)
        return _offers.setdefault(first, offer)


def offer() -> Offer:
    current = connection.current()
    first = current._engine()
    return _offers.get(first) or sheltered(lambda: _make_offer(current, first))


def _files_in(folder: str) -> dict[str, bytes]:
    """Not their times, which are too coarse to tell quick edits apart."""
    try:
        paths = [path for path in Path(folder).iterdir() if path.suffix in _ENDINGS]
        return {p.name: p.read_bytes() for p in paths if p.name[0] != "." and p.is_file()}
    except OSError as error:
        raise invalid("folder", f"cannot be watched ({error}); give a readable one") from None


def _load(current: connection.Connection, folder: str, watch: bool) -> UserOperators:
    global watching
    with _lock:
        first = current._engine()
        served = _make_offer(current, first).served_folder == folder
        files = _files_in(folder) if watch else None  # First, so that a later edit is noticed.
        if served:
            _read_here.pop(folder, None)
        listed = _read(first if served else current._embedded(), folder)
        names = _names_in(listed)
        # By name alone, an operator could end up with the gradient of another folder's.
        for other in [other for other, named in _named.items() if named.names & names]:
            del _named[other]
        _named[folder] = _Named(names, files)
        watching = any(named.watched is not None for named in _named.values())
        _offers.clear()
        _make_offer(current, first)
        current._forget_calls_of(frozenset(declared))
        return listed


def load(folder: str, watch: bool) -> UserOperators:
    """Once it has returned, no call of this process starts code that the folder no longer has."""
    current = connection.current()
    return sheltered(lambda: _load(current, os.path.realpath(folder), watch))


def take_up_edits() -> None:
    for folder, named in list(_named.items()):
        if named.watched is not None and _files_in(folder) != named.watched:
            load(folder, watch=True)


def may_be_one(operator: str) -> bool:
    in_use = operator in declared or _named or FOLDER_VARIABLE in os.environ
    return bool(in_use) and not connection.is_built_in(operator)


def check_works(offered: Offer, name: str) -> None:
    if why := offered.broken.get(plain_name(name)):
        raise error_for("FAILED_PRECONDITION", why)


def _has_same(engine: Engine, offered: Offer, name: str) -> bool:
    """If the engine has read the folder at another time, it is asked once to read it again."""
    folder, wanted = offered.folder_of[name], offered.working[name]

    def agrees() -> bool:
        listed = _read_here.get(folder) if _is_here(engine) else _served_by(engine)
        return bool(listed and listed.declarations.get(name) == wanted)

    def read_again() -> None:
        with _lock:
            if engine not in offered.asked_to_read:
                with contextlib.suppress(InvalidArgumentError):  # The folder may be gone by now.
                    _read(engine, folder)
                offered.asked_to_read.add(engine)

    if not agrees() and engine not in offered.asked_to_read:
        sheltered(read_again)
    return agrees()


def _cannot(name: str, problem: str) -> Error:
    return error_for("FAILED_PRECONDITION", f"{plain_name(name)} {problem}")


def engine_for(name: str, gpu: int | None, captured: bool, given: Engine | None = None) -> Engine:
    """As `Connection._engine_for`. A call that is bound to one engine has that `given`."""
    take_up_edits()
    current, offered = connection.current(), offer()
    if name not in offered.working:
        check_works(offered, name)
        if name in declared:
            raise _cannot(name, "is no longer on offer; load its folder with outboard.load_ops")
        return given or current._engine_for(name, gpu, captured)
    folder = offered.folder_of[name]
    if folder != offered.served_folder:
        if given and not _is_here(given):
            problem = "runs in this process, so it takes no part in a server's programs and arrays"
            raise _cannot(name, f"{problem}; give the server its folder as --ops-dir")
        return given or current._embedded()
    if given:
        return given
    # Only code from a folder that this process has named is run in it.
    may_embed = folder in _named and has_native_code()
    wants_to_embed = may_embed and (captured or current._falls_back(name, gpu))
    if wants_to_embed and _has_same(current._embedded(), offered, name):
        return current._embedded()
    if captured:
        problem = "runs only in a server, so a CUDA graph cannot capture it"
        raise _cannot(name, f"{problem}; first load its folder with outboard.load_ops")
    server = current._engine(gpu)
    if server is not current._engine() and not _has_same(server, offered, name):
        raise _cannot(name, "differs between the GPUs' servers; call outboard.load_ops again")
    return server


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
