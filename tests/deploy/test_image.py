"""The image, built and run by buildah in a chroot."""

import contextlib
import json
import os
import shutil
import signal
from pathlib import Path

import pytest

import outboard
from support import running, wait_until_serving
from support.shipping import DEPLOY, ROOT, free_ports, output_of, tool, wheel

# The real base image has these, and more. No registry is needed to lay them out.
BASE_PACKAGES = "libc6", "libgcc-s1", "libstdc++6", "zlib1g"


def lay_out_base(root):
    for name in output_of("dpkg-query", "--listfiles", *BASE_PACKAGES).split():
        if Path(name).is_file() and ".so" in name and "/gconv/" not in name:
            (target := root / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(name, target)


def innermost(process_id):
    threads = Path(f"/proc/{process_id}/task").iterdir()
    children = [child for thread in threads for child in (thread / "children").read_text().split()]
    return innermost(int(children[0])) if children else process_id


@pytest.mark.skipif(os.geteuid() != 0, reason="a chroot needs root")
def test_image_serves_as_a_user_who_can_write_nothing(tmp_path):
    tool("dpkg-query")
    storage = f"--root={tmp_path}/store", f"--runroot={tmp_path}/run", "--storage-driver=vfs"
    buildah = tool("buildah"), *storage
    lay_out_base(tmp_path / "base")
    base = output_of(*buildah, "from", "scratch").strip()
    output_of(*buildah, "copy", base, tmp_path / "base", "/")
    output_of(*buildah, "commit", base, "localhost/base")
    script = 'source tools/package.sh; image_context "$@"'
    output_of("bash", "-ec", script, "bash", wheel("linux"), tmp_path / "context", cwd=ROOT)
    output_of(
        *(*buildah, "build", "--isolation=chroot", "--pull-never", "--tag=localhost/outboard"),
        *("--build-arg=BASE=localhost/base", f"--file={DEPLOY}/image/Containerfile"),
        tmp_path / "context/files",
    )
    config = json.loads(output_of(*buildah, "inspect", "localhost/outboard"))["OCIv1"]["config"]
    container = output_of(*buildah, "from", "--pull-never", "localhost/outboard").strip()
    root = Path(output_of(*buildah, "mount", container).strip())
    assert not [
        path for path in root.rglob("*") if path.stat().st_uid or path.stat().st_mode & 0o022
    ]

    (port,) = free_ports(1)
    command = [part.replace("50051", str(port)) for part in config["Entrypoint"] + config["Cmd"]]
    with running(*buildah, "run", "--isolation=chroot", container, "--", *command) as runner:
        wait_until_serving(runner)
        server = innermost(runner.pid)
        try:
            assert "Uid:\t65532" in Path(f"/proc/{server}/status").read_text()
            with contextlib.closing(outboard.connect(f"127.0.0.1:{port}")):
                assert outboard.bias_act([1.0], gain=2).tolist() == [2]
        finally:
            os.kill(server, signal.SIGTERM)
        assert runner.wait(10) == 0
