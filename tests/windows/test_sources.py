"""What keeps the sources fit for Windows, as far as that can be told without building them."""

import re
import runpy

import pytest

from support.shipping import ROOT

COMMENT_OR_STRING = re.compile(r'//.*|R"(\w*)\((?s:.*?)\)\1"|"(?:\\.|[^"\\\n])*"')
PAIRING = runpy.run_path(str(ROOT / "windows/pair_kernels.py"))

# Of `__global__ void Add<int64_t>(int64_t, char, Pair)`, in an anonymous namespace.
HOST = r"""
@0 = private unnamed_addr constant [35 x i8] c"_ZN12_GLOBAL__N_13AddIxEEvT_c4Pair\00", align 1
define internal void @_Z18__device_stub__Add(i64 %0, i8 %1, ptr %2) {
  %4 = call i32 @cudaSetupArgument(ptr %0, i64 8, i64 0)
  %5 = call i32 @cudaSetupArgument(ptr %1, i64 1, i64 8)
  %6 = call i32 @cudaSetupArgument(ptr %2, i64 16, i64 16)
}
  %2 = call i32 @__cudaRegisterFunction(ptr %0, ptr @_Z18__device_stub__Add, ptr @0, ptr @0, i32 -1)
"""
NAME = "_ZN17_GLOBAL__N__7_a_u3AddIlEEvT_c4Pair"
PTX = f"""
.entry {NAME}(
    .param .u64 {NAME}_param_0,
    .param .u8 {NAME}_param_1,
    .param .align 8 .b8 {NAME}_param_2[16]
)
"""


def test_a_kernel_gets_the_device_codes_name():
    assert f'[{len(NAME) + 1} x i8] c"{NAME}\\00"' in PAIRING["paired"](HOST, [PTX])


@pytest.mark.parametrize(
    ("device_code", "problem"),
    [
        ([PTX, PTX.replace("[16]", "[24]")], "sizes and offsets"),
        ([PTX.replace(".align 8", ".align 4")], "sizes and offsets"),
        ([PTX.replace("3Add", "3Sub")], "has no .*Add<long>"),
        ([], "no device code"),
    ],
)
def test_halves_that_differ_fail_the_build(device_code, problem):
    with pytest.raises(PAIRING["MismatchError"], match=problem):
        PAIRING["paired"](HOST, device_code)


def shared_sources():
    for path in (*(ROOT / "kernels").rglob("*.*"), *(ROOT / "client/native").rglob("*.*")):
        is_for_linux = path.stem.endswith("_linux") or path.parent.name == "lane"
        if path.suffix in {".cc", ".h", ".cu", ".cuh"} and not is_for_linux:
            yield path, COMMENT_OR_STRING.sub("", path.read_text())


@pytest.mark.parametrize(
    "pattern",
    [
        r"(?<!long )\blong\b(?! long)",  # It has 32 bits on the host, and 64 on the device.
        r"#include <(sys/\w+|dlfcn|fcntl|link|poll|pthread|sched|unistd)\.h>",
        r"<<<",  # windows/cuda_runtime.cc launches only by cudaLaunchKernel.
    ],
)
def test_shared_sources_do_without(pattern):
    found = dict(shared_sources())
    assert len(found) > 100
    assert [path for path, code in found.items() if re.search(pattern, code)] == []
