"""A photograph and a training loop, through a real server where there can be one."""

import contextlib
import os
from pathlib import Path

import torch

import outboard
from outboard._commands.demo import pictures, pipeline
from outboard._commands.demo.fit import fit_warp
from outboard._commands.local_server import LocalServer, local_server
from outboard._core.built_files import has_native_code, has_server, without_native_code
from outboard._core.errors import invalid
from outboard._dispatch.connection import EMBEDDED


def run_demo(image: Path | None, output: Path, device: str, address: str | None) -> None:
    if image and output.exists() and image.exists() and output.samefile(image):
        raise invalid("--output", f"{output} is the photograph itself; name another file")
    photo = pictures.load(image)
    if not has_server() and not (address := address or os.environ.get("OUTBOARD_ADDRESS")):
        if not has_native_code():
            raise without_native_code("starting a server")
        address = EMBEDDED
    with contextlib.ExitStack() as stack:
        server = None if address else stack.enter_context(local_server("--device", device))
        connection = outboard.connect(server.address if server else address)
        if server and connection.device != "cpu" and torch.cuda.is_available():
            photo = photo.to(connection.device)
        alone = address == EMBEDDED and not has_server()
        if alone:
            photo = photo.to(_own_device(device))
        name = image or "Eileen Collins (NASA, public domain)"
        where = photo.device if alone else connection.device
        print(f"Device      {where} ({connection.device_name})")
        print(f"Photograph  {name}, {photo.shape[3]}×{photo.shape[2]}\n")
        # The reference takes host tensors, so it runs before the traffic is counted.
        expected = pipeline.reference_results(photo, served=not alone)
        before = _traffic(server) if server else {}
        panels = {"photograph": photo, **pipeline.run(photo, expected)}
        print()
        panels |= fit_warp(photo)
        if server:
            _report({name: total - before[name] for name, total in _traffic(server).items()})
        connection.close()
    pictures.write_contact_sheet(panels, output)
    print(f"Wrote       {output}")


def _own_device(name: str) -> str:
    gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    if name not in (known := ["auto", "cpu", *gpus]):
        raise invalid("--device", f"is {name!r}, and PyTorch has only {', '.join(known[1:])}")
    return [*gpus, "cpu"][0] if name == "auto" else name


def _traffic(server: LocalServer) -> dict[str, float]:
    return {
        "calls": server.metric("outboard_requests_total"),
        "copied": server.metric("outboard_copied_bytes_total"),
        "CUDA IPC": server.metric("outboard_shared_bytes_total", memory="gpu"),
        "host shared memory": server.metric("outboard_shared_bytes_total", memory="host"),
        "staged in shared memory": server.metric("outboard_copied_bytes_total", reason="staging"),
        "inline": server.metric("outboard_copied_bytes_total", reason="inline"),
    }


def _report(traffic: dict[str, float]) -> None:
    calls, copied = traffic.pop("calls"), traffic.pop("copied")
    paths = ", ".join(f"{path} ({size / 1e6:.1f} MB)" for path, size in traffic.items() if size)
    print(f"\nPath        {paths}")
    print(f"Metrics     {calls:.0f} calls served, {copied:.0f} tensor bytes copied")
