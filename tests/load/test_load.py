import concurrent.futures
import contextlib
import csv
import json
import os
import pty
import signal
import subprocess
import time
from xml.etree import ElementTree

import grpc
import pytest

from outboard._commands.local_server import local_server
from outboard._core.built_files import built_file
from outboard._engines.served import protocol
from support import eventually, growth, running
from support.shipping import attempt

LOAD = built_file("outboard-load")
BRIEF = "--warm-up=20ms", "--window=50ms", "--max-windows=3"
CALLS = [
    '{"op": "bias_act", "shape": [2, 3], "b": [3], "act": "lrelu", "forward_calls": 3}',
    '{"op": "upfirdn2d", "shape": [1, 2, 8, 8], "dtype": "float16", "f": [4, 4], "up": 2}',
    '{"op": "filtered_lrelu", "shape": [1, 2, 16, 16], "fu": [4], "up": 2, "clamp": null}',
    '{"op": "resample", "shape": [1, 2, 8, 8], "coords": [1, 5, 5, 2]}',
]


@pytest.fixture
def load(tmp_path):
    def run(address, *flags, status=0):
        (results := tmp_path / "results.json").write_text("[]")
        done = attempt(LOAD, f"--address={address}", *BRIEF, f"--json={results}", *flags)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(results.read_text()), done.stdout + done.stderr

    return run


@pytest.fixture
def cpu(server_on):
    return server_on("cpu")


@contextlib.contextmanager
def proxy(server, address, alter):
    """Passes calls on, and the results that are not the reference's through `alter`."""
    request, response = map(protocol.message_class, ("ExecuteRequest", "ExecuteResponse"))
    channel = grpc.insecure_channel(server.address)

    class Handler(grpc.GenericRpcHandler):
        def service(self, details):
            def forward(data, context):
                reply = channel.unary_unary(details.method)(data)
                is_call = details.method.endswith("/Execute")
                if not is_call or request.FromString(data).call.use_reference:
                    return reply
                alter(message := response.FromString(reply))
                return message.SerializeToString()

            return grpc.unary_unary_rpc_method_handler(forward)

    front = grpc.server(concurrent.futures.ThreadPoolExecutor(4), [Handler()])
    front.add_insecure_port(address)
    front.start()
    try:
        yield address, "--path=inline"
    finally:
        front.stop(0).wait()


def test_sweep_of_every_path_in_every_format(server, device, load, tmp_path):
    paths = ["inline", "shared", "lane"] + ["shared-gpu", "lane-gpu"] * (device == "cuda")
    served = [growth(server, "outboard_requests_total", path=path) for path in paths[:3]]
    levels, table = load(
        *(server.address, f"--path={','.join(paths)}", "--concurrency=1,3", "--processes=2"),
        *("--with=act=lrelu b=[64]", f"--csv={tmp_path}/csv", f"--plot={tmp_path}/svg"),
    )
    assert [(row["path"], row["callers"]) for row in levels] == [
        (path, callers) for path in paths for callers in (1, 3)
    ]
    for row in levels:
        assert 0 < row["p50_us"] <= row["p90_us"] <= row["p99_us"] <= row["p99.9_us"]
        assert row["errors"] == row["wrong"] == 0 < row["checked"]
        assert row["compute_us"] > 0
        assert f"{row['p99_us']:.1f}" in table
    for path, calls in zip(paths, served, strict=False):
        assert calls() > sum(row["calls_per_s"] for row in levels if row["path"] == path) * 0.15
    rows = csv.DictReader((tmp_path / "csv").read_text().splitlines())
    assert [float(row["calls_per_s"]) for row in rows] == [row["calls_per_s"] for row in levels]
    assert len(ElementTree.parse(tmp_path / "svg").findall("{*}circle")) == len(levels)


@pytest.mark.parametrize(
    ("op", "shape", "dtype", "others"),
    [
        ("upsample_conv_2d", "1,8,6,6", "float32", "w=[3,3,8,4] k=[4]:1..3 b=[4] act=lrelu"),
        ("conv_downsample_2d", "1,8,6,6", "float16", "w=[3,3,8,4]"),
        ("conv2d_resample", "2,8,6,6", "float16", "w=[4,8,3,3] f=[4]:0..1 down=2 padding=1"),
        ("modulated_conv2d", "2,8,6,6", "float32", "w=[4,8,3,3] styles=[2,8] b=[4] act=lrelu"),
        ("adaptive_avg_pool2d", "2,3,9,9", "float32", "output_size=[2,4]"),
        ("deform_conv2d", "2,4,5,5", "float16", "offset=[2,18,3,3] weight=[6,4,3,3] bias=[6]"),
        ("deformable_psroi_pooling", "8,4,9,9", "float32", "rois=[6,5]:0..7 pooled_size=2"),
        (
            "ms_deform_attn",
            "2,40,2,8",
            "float32",
            "spatial_shapes=int64[3,2]:2..5 level_start_index=int64[3]:0..15 "
            "sampling_locations=[2,9,2,3,4,2] attention_weights=[2,9,2,3,4]",
        ),
        ("filtered_snake", "2,3,50", "float32", "alpha=[3] beta=[3] fu=[12] fd=[12] logscale=true"),
        ("correlation", "2,8,9,9", "float16", "b=[2,8,9,9] patch_size=5 dilation_patch=2"),
        ("adjust_hsv_in_yiq", "8,8,3", "uint8", "delta_hue=0.5"),
        ("copy", "8,3", "uint64", ""),
        ("copy", "8,3", "bool", ""),
        ("gather_tree", "9,2,4", "int32", "parent_ids=[9,2,4]:0..3 max_sequence_lengths=[2]:5..9"),
    ],
)
def test_other_operators_are_run_and_checked(server, device, load, op, shape, dtype, others):
    paths = "--path=inline,lane" + ",lane-gpu" * (device == "cuda")
    flags = f"--op={op}", f"--shape={shape}", f"--dtype={dtype}", f"--with={others}"
    levels, _ = load(server.address, paths, *flags)
    assert [row["errors"] == row["wrong"] == 0 < row["checked"] for row in levels] == [True] * (
        paths.count(",") + 1
    )


@pytest.mark.gpu
def test_crowd_of_gpu_lanes_gets_right_results(gpu_server, load, tmp_path):
    large = '{"op": "bias_act", "shape": [4, 64, 128, 128], "b": [64]}'
    (tmp_path / "calls").write_text("\n".join([*CALLS, large]))
    flags = "--path=lane-gpu", "--concurrency=12", "--check-every=1", "--window=300ms"
    (row,), _ = load(gpu_server.address, f"--calls={tmp_path}/calls", *flags)
    assert row["errors"] == row["wrong"] == 0 < row["checked"]


@pytest.mark.parametrize(
    "text", ["\n".join(CALLS), "\ufeff# Mine\r\n\r\n" + " \r\n".join(CALLS) + "\r\n\r\n"]
)
def test_call_list_is_replayed_in_proportion(cpu, load, tmp_path, text):
    (tmp_path / "calls").write_text(text)
    counts = [
        growth(cpu, "outboard_requests_total", operator=json.loads(call)["op"], path="lane")
        for call in CALLS
    ]
    load(cpu.address, f"--calls={tmp_path}/calls", "--check-every=1")
    first, *others = (count() for count in counts)
    assert others == pytest.approx([first / 3] * 3, abs=1.1)
    assert min(others) > 0


def test_open_loop_keeps_its_rate(cpu, load):
    (row,), _ = load(cpu.address, "--rate=1000", "--window=300ms")
    assert row["calls_per_s"] == pytest.approx(1000, rel=0.2)


def test_latency_counts_from_the_intended_time_and_a_search_finds_the_knee(cpu, load, tmp_path):
    with proxy(cpu, f"unix:{tmp_path}/p", lambda _: time.sleep(0.01)) as slow:
        (closed,), _ = load(*slow)
        assert 10e3 < closed["p50_us"] < 40e3
        flags = "--concurrency=1", "--window=200ms", "--latency-bound=100ms"
        (overloaded,), said = load(*slow, *flags, "--rate=1000", "--stability=5", status=2)
        assert overloaded["p50_us"] > 150e3
        assert not overloaded["stable"]
        assert "misses --latency-bound" in said
        levels, said = load(*slow, *flags, "--search")
    best = max(row["rate"] for row in levels[1:] if row["p99_us"] <= 100e3)
    assert int(said.split()[-2]) == pytest.approx(best, abs=1)
    assert 10 < best < 100


def test_wrong_results_fail_the_run(cpu, load, tmp_path):
    def reverse(response):
        response.outputs[0].content = response.outputs[0].content[::-1]

    with proxy(cpu, f"unix:{tmp_path}/p", reverse) as wrong:
        (row,), said = load(*wrong, status=1)
    assert row["wrong"] == row["checked"] > 0
    assert "bias_act differs from the reference" in said


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_it_stops_by_itself_when_the_server_fails(fault):
    with (
        local_server("--device=cpu") as server,
        running(LOAD, f"--address={server.address}", "--timeout=300ms") as tool,
    ):
        assert eventually(lambda: server.metric("outboard_requests_total", path="lane"))
        server.process.send_signal(fault)
        try:
            assert tool.wait(30) == 1
        finally:
            server.process.kill()


def test_progress_on_a_terminal_and_results_after_ctrl_c(cpu, tmp_path):
    ours, theirs = pty.openpty()
    flags = f"--address={cpu.address}", f"--concurrency={'1,' * 200}1", f"--json={tmp_path}/json"
    with subprocess.Popen([LOAD, *flags, *BRIEF], stdout=theirs, stderr=theirs) as tool:
        os.close(theirs)
        with os.fdopen(ours, "rb", buffering=0) as terminal:
            shown = b""
            while b"p99_us" not in shown:
                shown += terminal.read(1000)
            tool.send_signal(signal.SIGINT)
            assert tool.wait(10) == 1
    assert b"window 1" in shown
    assert 1 <= len(json.loads((tmp_path / "json").read_text())) < 200


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--op=blur", "op: "),
        ("--shape=4x4", "shape: is not a list of integers"),
        ("--with=lrelu", "give NAME=VALUE"),
        ("--with=act=soft", "act: "),
        ("--concurrency=1.5", "--concurrency"),
        ("--path=lane-gpu", "needs a server on a GPU"),
        ("--search", "give --latency-bound"),
        ("--csv=/nowhere/out.csv", "/nowhere/out.csv"),
    ],
)
def test_wrong_flags_are_named(cpu, load, flag, message):
    assert message in load(cpu.address, flag, status=1)[1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "lists no call"),
        (CALLS[0].encode("utf-16"), "UTF-16"),
        (CALLS[0].encode() + b'\n{"op": "bias_act", "shape": [2, 3], "b": [4]}', "line 2: b"),
    ],
)
def test_wrong_call_lists_are_named_and_kept(cpu, load, tmp_path, content, message):
    (calls := tmp_path / "calls").write_bytes(content)
    assert message in load(cpu.address, f"--calls={calls}", status=1)[1]
    assert "twice" in load(cpu.address, f"--calls={calls}", f"--csv={calls}", status=1)[1]
    assert calls.read_bytes() == content
