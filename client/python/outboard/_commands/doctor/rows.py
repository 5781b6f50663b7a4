"""The rows of the report that every system has."""

import contextlib
import os
import subprocess

from outboard._core import cuda
from outboard._core.built_files import ON_WINDOWS
from outboard._core.errors import Error
from outboard._dispatch import connection
from outboard._engines.served.addresses import default_address
from outboard._engines.served.settings import read_settings


def row(name: str, text: str, remedy: str | None = None) -> None:
    print(f"{name:<22}{text}" + (f"\n{'':<22}Remedy: {remedy}" if remedy else ""), flush=True)


def _driver_version() -> str | None:
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    with contextlib.suppress(OSError, subprocess.SubprocessError, IndexError):
        return subprocess.run(
            query, capture_output=True, text=True, check=True, timeout=30
        ).stdout.split()[0]
    return None


def report_address() -> None:
    address = os.environ.get("OUTBOARD_ADDRESS")
    if ON_WINDOWS:
        address = address or connection.EMBEDDED
    try:
        if address != connection.EMBEDDED:
            tried = connection.Connection(address or default_address(), read_settings())
            with contextlib.closing(tried):
                return row("Calls go to", f"{tried.address}, on {tried.device}")
    except Error as error:
        if address:
            return row("Calls go to", f"{address}, where nothing answers", str(error))
    return row(
        "Calls go to",
        "the embedded kernels",
        None if address else "for a server, use: outboard run -- COMMAND",
    )


def report_driver() -> None:
    version = _driver_version()
    try:
        cuda.check_driver()
    except Error as problem:
        return row("Driver", version or "none usable", str(problem))
    return row("Driver", version or "found, but nvidia-smi does not give its version")
