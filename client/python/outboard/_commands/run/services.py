"""What a command gets: its servers, and the variables that lead to them."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from outboard._commands.local_server import LocalServer
from outboard._commands.run import mps
from outboard._commands.run.servers import Servers
from outboard._core import cuda
from outboard._core.errors import Error
from outboard._dispatch import fallback
from outboard._dispatch.connection import EMBEDDED
from outboard._dispatch.user_ops import FOLDER_VARIABLE
from outboard._engines.interface import UserOperators
from outboard._engines.served.addresses import sibling_path
from outboard._engines.served.channel import open_channel
from outboard._engines.served.protocol import user_operators_of
from outboard.compat._hook import add_start_up_hook
from outboard.compat._notices import RUN_FOLDER


class Services(NamedTuple):
    servers: list[LocalServer]
    pids: list[int]  # Of the servers and of a private MPS daemon.
    variables: dict[str, str]  # What the command gets beyond the user's environment.
    notices: list[str]  # For the user, before the command runs.

    @property
    def under_mps(self) -> bool:
        return any(server.info.mps for server in self.servers)


def _visible_gpus(notices: list[str]) -> list[cuda.Gpu]:
    try:
        return cuda.visible_gpus()
    except (OSError, Error) as reason:
        notices.append(f"no usable GPU ({reason}), so operators run on the CPU")
        return []


def _names_a_server() -> bool:
    """An enclosing run's address is no choice of the user's."""
    address = os.environ.get("OUTBOARD_ADDRESS") or EMBEDDED
    return address != EMBEDDED and address != os.environ.get(fallback.MAY_EMBED)


def _link_by_gpu(first: LocalServer, others: Sequence[LocalServer]) -> None:
    for server in others:
        link = sibling_path(first.address.removeprefix("unix:"), server.info.gpu_uuid)
        link.symlink_to(server.address.removeprefix("unix:"))


def _own_operators(server: LocalServer) -> UserOperators:
    with contextlib.closing(open_channel(server.address)) as channel:
        return user_operators_of(channel.unary("ListOperators"))


@contextlib.contextmanager
def started(folder: Path, use_mps: bool, flags: Sequence[str], plain: bool) -> Iterator[Services]:
    """All their files are in `folder`. In a `plain` run, the user's flags ask for no server."""
    before, notices = dict(os.environ), list[str]()
    gpus = _visible_gpus(notices)
    may_embed = bool(gpus) and plain and not _names_a_server()
    with contextlib.ExitStack() as stack:
        servers = Servers(stack, folder, flags)
        servers.start(gpus, use_mps)
        first, *others = servers.running
        _link_by_gpu(first, others)
        notices += [f"cuda:{gpu} gets no server: {why}" for gpu, why in servers.left_out.items()]
        own = _own_operators(first)
        notices += own.broken.values()

        environment = {**os.environ, "OUTBOARD_ADDRESS": first.address, RUN_FOLDER: str(folder)}
        environment.setdefault("OUTBOARD_DROP_INS", "1")
        if own.folder:  # For the calls that run embedded.
            environment[FOLDER_VARIABLE] = own.folder
        if may_embed:
            environment[fallback.MAY_EMBED] = first.address
        add_start_up_hook(environment)
        pids = [server.process.pid for server in servers.running]
        pids += [servers.daemon] if servers.daemon else []
        services = Services(
            servers.running, pids, dict(environment.items() - before.items()), notices
        )
        if len(servers.left_out) < len(gpus) and not services.under_mps:
            why = f" ({servers.without_mps})" if servers.without_mps else ""
            result = "calls on GPU tensors run embedded" if may_embed else mps.COST_WITHOUT
            notices.append(f"MPS is not in use{why}, so {result}")
            if may_embed:
                fallback.record_of(first.address).touch()
        yield services
