"""A release's own client against this server: gRPC, the attachment socket and the ring."""

import contextlib
import json
import os
import sys
from pathlib import Path

import grpc
import numpy as np
import pytest

import outboard
from outboard._core.description import LATER_OPERATORS
from outboard._engines.embedded import built_in_operators
from release import commands
from release.programs import MANY_CALLS
from support import eventually, growth, raw, running, user_ops
from support.shipping import ROOT, attempt, output_of

pytestmark = pytest.mark.timeout(240)

PATHS = "inline", "shared", "lane"


def installed_wheel(release):
    """The entry of OUTBOARD_RELEASED that holds this release, or None without that variable."""
    if "OUTBOARD_RELEASED" not in os.environ:
        return None
    folders = [Path(entry).resolve() for entry in os.environ["OUTBOARD_RELEASED"].split(os.pathsep)]
    holding = [f for f in folders if (f / f"outboard-{release.name}.dist-info").is_dir()]
    assert holding, f"OUTBOARD_RELEASED names no folder in which {release.name} is installed"
    return holding[0]


def built_from_git(release, tree):
    commit = (release / "commit").read_text().strip()
    if (
        not (ROOT / ".git").exists()
        or attempt("git", "cat-file", "-e", commit, cwd=ROOT).returncode
    ):
        pytest.skip(f"this checkout's history lacks {commit}; fetch it, or set OUTBOARD_RELEASED")
    output_of("git", "archive", f"--output={tree}/source.tar", commit, cwd=ROOT)
    output_of("tar", "-xf", "source.tar", cwd=tree)
    output_of("make", "--jobs=2", f"--file={release}/lane.mk", cwd=tree)
    return tree / "client/python"


@pytest.fixture(scope="session")
def packages(release, tmp_path_factory):
    """The folder that holds the release's `outboard`."""
    return installed_wheel(release) or built_from_git(release, tmp_path_factory.mktemp("released"))


@pytest.fixture
def client(packages):
    """Gives the command and the options that run one of programs.py under the release."""

    def invocation(address, *program, **variables):
        # Without -S, the import hook of an editable installation would supply the new package.
        python = sys.executable, "-S", "-m", "release.programs"
        path = os.pathsep.join(map(str, [packages, ROOT / "tests", *sys.path]))
        environment = {**os.environ, "PYTHONPATH": path, **variables}
        return (*python, str(packages), address, *program), {"env": environment, "cwd": packages}

    return invocation


@pytest.fixture
def run(client, server):
    """Runs a program to its end. Gives its output, and the calls that took each path."""

    def run(transport, *program, **variables):
        address = server.addresses[["unix", "tcp"].index(transport)]
        command, options = client(address, *program, **variables)
        counts = {p: growth(server, "outboard_requests_total", path=p, code="OK") for p in PATHS}
        output = output_of(*command, **options, timeout=200)
        return output, {path: count() for path, count in counts.items() if count()}

    return run


@pytest.mark.parametrize(("transport", "path"), [("tcp", "inline"), ("unix", "lane")])
def test_every_operator_and_its_gradients(run, release, recorded, server, transport, path):
    calls = {
        operator: growth(server, "outboard_requests_total", operator=operator, path=path, code="OK")
        for operator in recorded("operators").keys() - {"copy"}  # That is for resident arrays.
    }
    _, paths = run(transport, "every_operator", release, "cpu")
    assert paths.keys() == {path}
    assert [operator for operator, count in calls.items() if not count()] == []


@pytest.mark.parametrize(
    ("transport", "path", "reason"), [("tcp", "inline", "inline"), ("unix", "lane", "staging")]
)
def test_array_too_large_for_one_message(run, server, transport, path, reason):
    copied = growth(server, "outboard_copied_bytes_total", reason=reason)
    assert run(transport, "large_array")[1] == {path: 1}
    assert copied() == 16 << 20


def test_ring_goes_round_on_shared_memory(run, server):
    shared = growth(server, "outboard_shared_bytes_total", memory="host")
    assert run("unix", "shared_array")[1] == {"lane": MANY_CALLS}
    assert shared() == MANY_CALLS * 2 * 12


@pytest.mark.parametrize("transport", ["tcp", "unix"])
def test_programs_and_resident_arrays(run, server, transport):
    shared = growth(server, "outboard_shared_bytes_total", memory="host")
    _, paths = run(transport, "program_and_resident_array")
    assert (sum(paths.values()), "lane" in paths) == (4, False)  # Two programs, and two copies.
    assert (shared() > 0) == (transport == "unix")


@pytest.mark.parametrize("transport", ["tcp", "unix"])
def test_refusal_names_its_field(run, transport):
    assert run(transport, "refused_call")[0] == "INVALID_ARGUMENT act\n[2.0]\n"


def test_operators_that_came_after_the_first_release_are_listed():
    first = json.loads((ROOT / "tests/release/0.1.0/operators.json").read_text())
    assert sorted(built_in_operators().keys() - first.keys()) == sorted(LATER_OPERATORS)


def test_users_operators_keep_the_names_that_were_built_in_later(client, recorded, tmp_path):
    """Without a GPU, the refusal shows whose operator a call has reached."""
    for name in *LATER_OPERATORS, *recorded("operators"):
        manifest = f'inputs = ["x"]\noutputs = ["y"]\ntypes = ["float32"]\ngradient = "{name}"'
        user_ops.write(tmp_path, {f"{name}.toml": manifest, f"{name}.cu": ""})
    with commands.serving(f"--ops-dir={tmp_path}") as server:
        command, options = client(server.unix, "own_operators", *LATER_OPERATORS)
        refusals = output_of(*command, **options).splitlines()
        assert [" is a CUDA kernel" in line for line in refusals] == [True] * len(LATER_OPERATORS)

        listed = raw.stub(server.unix).unary("ListOperators").operators
        built_in = {each.name for each in listed if not each.user_defined}
        assert built_in == recorded("operators").keys()
        assert all(each.gradient == each.name for each in listed if each.user_defined)

        with contextlib.closing(outboard.connect(server.unix)):
            a = np.full((1, 2, 1, 1), 3, np.float32)
            assert outboard.correlation(a, a).item() == 18
            with pytest.raises(outboard.Error, match="correlation is a CUDA kernel"):
                outboard.ops.correlation(a)


def test_built_in_operator_does_not_answer_for_a_broken_one(tmp_path):
    user_ops.write(tmp_path, {"correlation.cu": ""})
    call = raw.call([raw.tensor(name, [1, 1, 1, 1]) for name in "ab"], operator="correlation")
    with commands.serving(f"--ops-dir={tmp_path}") as server:
        with pytest.raises(grpc.RpcError, match=r"ops\.correlation' is unknown"):
            raw.stub(server.unix).unary("Plan", call=call)
        call.prefer_built_in = True
        assert raw.stub(server.unix).unary("Plan", call=call).outputs


def test_server_lets_go_of_what_the_client_drops(client):
    with commands.serving() as server:

        def holds(clients, regions):
            lines = {f"outboard_clients {clients}", f"outboard_regions {regions}"}
            return eventually(lambda: lines <= set(server.exposition().splitlines()))

        command, options = client(server.unix, "dropped_array")
        with running(*command, **options) as process:
            assert process.stdout.readline() == "mapped\n"
            assert holds(clients=1, regions=2)
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "dropped\n"
            assert holds(clients=1, regions=1)
        assert holds(clients=0, regions=0)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize("allocator", ["expandable_segments:False", "expandable_segments:True"])
class TestGpuLane:
    @pytest.fixture(autouse=True)
    def _tensors_stay_on_the_gpu(self, server):
        shared = growth(server, "outboard_shared_bytes_total", memory="gpu")
        copied = [
            growth(server, "outboard_copied_bytes_total", reason=reason)
            for reason in ("inline", "staging", "host_gpu")
        ]
        yield
        assert (shared() > 0, [count() for count in copied]) == (True, [0, 0, 0])

    def test_every_operator_and_its_gradients(self, run, release, allocator):
        program = "every_operator", release, "cuda"
        assert run("unix", *program, PYTORCH_CUDA_ALLOC_CONF=allocator)[1].keys() == {"lane"}

    def test_order_is_kept_round_the_ring(self, run, allocator):
        _, paths = run("unix", "queued_on_two_streams", PYTORCH_CUDA_ALLOC_CONF=allocator)
        assert paths.keys() == {"lane"}
        assert paths["lane"] >= 2 * MANY_CALLS


def test_load_tool(release, server, device, tmp_path):
    """It holds the C++ client."""
    packages = installed_wheel(release)
    if not packages:
        pytest.skip("it takes minutes to build; set OUTBOARD_RELEASED")
    paths = [*PATHS, "shared-gpu", "lane-gpu"] if device == "cuda" else list(PATHS)
    output_of(
        packages / "outboard/_built/outboard-load",
        *(f"--address={server.address}", f"--path={','.join(paths)}", *commands.BRIEF_LOAD),
        *(f"--calls={release}/calls.jsonl", "--check-every=1", f"--json={tmp_path}/report"),
    )
    levels = json.loads((tmp_path / "report").read_text())
    found = [(row["path"], row["errors"], row["wrong"], row["checked"] > 0) for row in levels]
    assert found == [(path, 0, 0, True) for path in paths]
