"""`outboard check`, and with it manifests, the compiler and its cache. None of it needs a GPU."""

import concurrent.futures
import re
import sys

import pytest

from support import shipping, user_ops

TUTORIAL = "time_two: compiles for float32, int32\nzero_out: compiles for int32\n"
PLAIN = 'inputs = ["x"]\noutputs = ["y"]\n'


def check(folder, *flags):
    return shipping.attempt(sys.executable, "-m", "outboard", "check", folder, *flags)


def complaint(folder):
    """What is said of a folder in which the tutorial's operators still work."""
    done = check(folder)
    assert (done.returncode, done.stdout) == (1, TUTORIAL)
    return done.stderr


@pytest.mark.parametrize("architecture", [75, 120])
def test_shapes_attributes_headers_and_half_precision(folder, architecture):
    user_ops.write(folder, user_ops.SCALED | user_ops.SUMS)
    done = check(folder, "--arch", architecture)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("scaled: compiles for float32, float16, bfloat16\n")
    assert done.stdout.endswith(f"sums: compiles for float32\n{TUTORIAL}")


def test_limits_cub_and_cooperative_groups(tmp_path):
    user_ops.write(tmp_path, user_ops.LIBRARIES)
    done = check(tmp_path)
    assert (done.stdout, done.stderr) == ("libraries: compiles for float32\n", "")


def test_barrier_for_the_whole_grid_is_refused(folder):
    body = "cooperative_groups::this_grid().sync();"
    source = f"#include <cooperative_groups.h>\n__global__ void bad(Args a) {{ {body} }}"
    user_ops.write(folder, {"bad.toml": PLAIN, "bad.cu": source})
    assert "synchronises its whole grid" in complaint(folder)


def test_names_and_types_of_the_first_release_keep_their_meaning(tmp_path):
    manifest = f"{PLAIN}attributes = {{ grid = 2, scratch = 0.5, min = 1 }}\nthreads = 'min * grid'"
    source = "#include <cstdint>\n__global__ void resample(Args a) { a.y[max(int64_t{}, 0L)] = 1; }"
    user_ops.write(tmp_path, {"resample.toml": manifest, "resample.cu": source})
    assert check(tmp_path).stdout == "resample: compiles for float32\n"


def test_no_header_comes_from_the_working_directory(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    user_ops.write(folder.parent, {"stray.h": ""})
    source = '#include "stray.h"\n__global__ void bad(Args a) {}'
    user_ops.write(folder, {"bad.toml": PLAIN, "bad.cu": source})
    assert 'source file "stray.h"' in complaint(folder)


def test_sixteen_tensors_each_way_and_no_more(folder):
    user_ops.write(folder, user_ops.wide(16))
    assert "wide: compiles for float32\n" in check(folder).stdout
    user_ops.write(folder, user_ops.wide(17))
    assert complaint(folder) == "wide.toml: inputs: has 17 tensors; give at most 16\n"


def test_compile_error_gives_file_line_and_message(folder):
    user_ops.write(folder, user_ops.MISSPELT)
    assert re.search(r'bad\.cu\(3\): error: .* has no member "z"', complaint(folder))


@pytest.mark.parametrize(
    "source", ["__global__ void other(Args a) {}", "__global__ void bad(float* x) {}"]
)
def test_kernel_needs_its_name_and_arguments(folder, source):
    user_ops.write(folder, {"bad.toml": PLAIN, "bad.cu": source})
    assert "define __global__ void bad(Args a)" in complaint(folder)


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ('inputs = ["x"]', "outputs: needs a list"),
        ('inputs = "x"\noutputs = ["y"]', "inputs: needs a list"),
        ('inputs = ["x"]\noutputs = ["x"]', "outputs: the name 'x' is taken"),
        ('inputs = ["x[n]"]\noutputs = ["y[m]"]', "outputs: 'm' is neither"),
        ('inputs = ["x[n]"]\noutputs = ["y[n +]"]', "outputs: "),
        ('inputs = ["x[n]"]\noutputs = ["y"]', "outputs: y has the axes ..., which no input has"),
        ('inputs = ["x; int evil"]\noutputs = ["y"]', "inputs: 'x; int evil' is not a name"),
        (f'{PLAIN}type = ["float32"]', "field: 'type'"),
        (f'{PLAIN}types = ["float"]', "types: 'float'"),
        (f"{PLAIN}block = 4096", "block: is 4096"),
        (f'{PLAIN}attributes = {{ mode = "fast" }}', "attributes.mode: is of type string"),
        (f"{PLAIN}[attributes]\nscale = 1.0\nblock = 32", "attributes: holds the field block"),
        (f'{PLAIN}gradient = "absent"', "gradient: 'absent' is no working operator"),
        (f'{PLAIN}gradient = "zero_out"', "gradient: zero_out has the output y"),
        (f"{PLAIN}types = [float32]", "line 3: "),
        (f"{PLAIN}attributes = {{ taps = [] }}", "attributes.taps: needs one or more numbers"),
        (f"{PLAIN}attributes = {{ taps = [1, true] }}", "attributes.taps: needs one or more"),
        (f"{PLAIN}attributes = {{ taps = {[0] * 257} }}", "attributes: its lists have 257 items"),
        (f'{PLAIN}[attributes]\nscratch = ["t"]', "attributes: holds the field scratch"),
        (f'{PLAIN}attributes.k = [1, 2]\nthreads = "k[2]"', "threads: 'k[2]' is neither"),
        (f'{PLAIN}attributes.k = [0.5]\nthreads = "k[0]"', "threads: 'k[0]' is neither"),
        (f'{PLAIN}threads = "(1, 2)"', "threads: '(1, 2)' is not a size"),
        (f'{PLAIN}threads = "min(1,)"', "threads: 'min(1,)' is not a size"),
        (f'{PLAIN}threads = "1) + (2"', "threads: '1) + (2' is not a size"),
        (f'{PLAIN}scratch = ["y[4]"]', "scratch: the name 'y' is taken"),
        (f"{PLAIN}shared_bytes = 4", "shared_bytes: belongs to a launch"),
        (f"{PLAIN}[launch]\nblock = 4", "launch: needs 1 to 64 tables"),
        (f"{PLAIN}block = 4\n[[launch]]", "block: stands above the launches"),
        (f'{PLAIN}[[launch]]\ngradient = "bad"', "launch: holds the field gradient"),
        (f"{PLAIN}[[launch]]\nshared = 4", "launch: 'shared' is unknown"),
        (f"{PLAIN}[[launch]]\ngrid = 1\nthreads = 1", "grid: counts blocks"),
        (f"{PLAIN}[[launch]]\ngrid = [1, 1, 1, 1]", "grid: has 4 sizes"),
        (f"{PLAIN}[[launch]]\nblock = [32, 33]", "block: is [32, 33]"),
        (f"{PLAIN}[[launch]]\nblock = [1, 1, 65]", "block: is [1, 1, 65]"),
        (f'{PLAIN}[[launch]]\nkernel = "bad); int x = (0"', "kernel: 'bad); int x = (0' is not"),
    ],
)
def test_wrong_manifest_names_the_field(folder, manifest, message):
    user_ops.write(folder, {"bad.toml": manifest, "bad.cu": "__global__ void bad(Args a) {}"})
    assert complaint(folder).startswith(f"bad.toml: {message}")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"lone.cu": ""}, "lone.toml: the file is missing"),
        ({"lone.toml": PLAIN}, "lone.cu: the file is missing"),
        ({"my-op.cu": "", "my-op.toml": PLAIN}, "my-op: the files' name is the kernel's"),
    ],
)
def test_wrong_files(folder, files, message):
    user_ops.write(folder, files)
    assert complaint(folder).startswith(message)


def test_operator_falls_with_its_gradient(folder):
    user_ops.write(folder, user_ops.SCALED | {"scaled_grad.cu": "oops"})
    assert complaint(folder).startswith("scaled.toml: gradient: scaled_grad does not work\n")


def test_files_as_windows_saves_them(folder):
    for file in list(folder.iterdir()):
        comment = "# Größe" if file.suffix == ".toml" else "// Größe"
        file.write_text(f"{comment}\n{file.read_text().rstrip()}", "utf-8-sig", newline="\r\n")
        (folder / f"._{file.name}").write_bytes(b"\0\5\26\7")
    assert check(folder).stdout == TUTORIAL
    (folder / "wide.cu").write_text("__global__ void wide(Args a) {}")
    (folder / "wide.toml").write_text(PLAIN, "utf-16")
    assert complaint(folder) == "wide.toml: the file is UTF-16 or binary; save it as UTF-8\n"


def test_missing_and_empty_folders_fail(tmp_path):
    for folder, message in (tmp_path, "holds no operator"), (tmp_path / "absent", "cannot read"):
        done = check(folder)
        assert done.returncode == 1
        assert message in done.stderr


def entries(cache):
    return {file.name: (file.stat().st_ino, file.read_bytes()) for file in cache.iterdir()}


def test_cache_survives_concurrent_starts_damage_and_edits(folder, cache):
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert {done.stdout for done in pool.map(check, [folder] * 6)} == {TUTORIAL}
    first = entries(cache)
    assert len(first) == 3
    check(folder)
    assert entries(cache) == first

    damaged = next(cache.iterdir())
    damaged.write_bytes(damaged.read_bytes()[:-100])
    assert check(folder).stdout == TUTORIAL
    assert damaged.read_bytes() == first[damaged.name][1]

    (folder / "zero_out.cu").write_text("oops")
    assert "zero_out.cu(1): error" in check(folder).stderr


def test_cache_that_others_can_write_is_not_used(folder, cache):
    cache.mkdir(parents=True)
    cache.chmod(0o777)
    assert check(folder).stdout == TUTORIAL
    assert not entries(cache)
