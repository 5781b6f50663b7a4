"""pair_kernels.py HOST.ll FOLDER gives Clang's host code the names of nvcc's kernels in FOLDER.

The two compilers spell a kernel's name differently: each has its own name for an anonymous
namespace, and int64_t is `long long` on Windows but `long` in the device code. So the kernels are
paired by their demangled names and template arguments. The build fails unless each has one partner,
whose arguments have the same sizes and offsets in the PTX of every architecture.
"""

import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

Layout = list[tuple[int, int]]  # The size and the offset of each argument.

_DEMANGLE = "c++filt", "--no-params", "--no-recurse-limit"
_ENTRY = re.compile(r"\.entry (\w+)\((.*?)\)", re.DOTALL)
_PARAMETER = re.compile(
    r"\.param (?:\.align (\d+) )?\.[a-z](\d+)(?: \.\w+| \d+)* \w+(?:\[(\d+)\])?"
)
_REGISTRATION = re.compile(r"@__cudaRegisterFunction\(ptr %\w+, ptr @(\w+), ptr (@[\w.]+),")
_STUB = re.compile(r"^define [^\n]*@(\w*__device_stub__\w+)\((.*?)^}", re.DOTALL | re.MULTILINE)
_ARGUMENT = re.compile(r"@cudaSetupArgument\(ptr [^,]+, i64 (\d+), i64 (\d+)\)")
_STRING = re.compile(r'^(@[\w.]+) = ([\w ]+) \[\d+ x i8\] c"(\w+)\\00"', re.MULTILINE)


class MismatchError(Exception):
    pass


def device_layouts(ptx: str) -> dict[str, Layout]:
    layouts: dict[str, Layout] = {}
    for name, parameters in _ENTRY.findall(ptx):
        layouts[name], end = [], 0
        for alignment, bits, count in _PARAMETER.findall(parameters):
            size = int(bits) // 8 * int(count or 1)
            offset = end + -end % int(alignment or size)
            layouts[name].append((size, offset))
            end = offset + size
    return layouts


def _by_meaning(names: Iterable[str]) -> dict[str, str]:
    """The mangled names, under a spelling on which both compilers agree."""
    names = list(names)
    demangled = subprocess.check_output(_DEMANGLE, input="\n".join(names), text=True)
    spelled = re.sub(r"\b(\d+u?l)l\b", r"\1", demangled.replace("long long", "long"))
    found = dict(zip(spelled.splitlines(), names, strict=True))
    if len(found) < len(names):
        raise MismatchError("two kernels have the same name and template arguments; rename one")
    return found


def paired(host: str, ptx_files: Iterable[str]) -> str:
    strings = {label: text for label, _, text in _STRING.findall(host)}
    layouts = {
        stub: [(int(size), int(offset)) for size, offset in _ARGUMENT.findall(body)]
        for stub, body in _STUB.findall(host)
    }
    kernels = {strings[label]: layouts[stub] for stub, label in _REGISTRATION.findall(host)}
    if len(kernels) != len(layouts):
        raise MismatchError(f"{len(layouts)} kernels have stubs, but {len(kernels)} are registered")
    partners: dict[str, str] = {}
    for ptx in ptx_files:
        on_device = device_layouts(ptx)
        by_meaning = _by_meaning(on_device)
        for meaning, name in _by_meaning(kernels).items():
            if (partner := by_meaning.get(meaning)) is None:
                raise MismatchError(f"the device code has no {meaning}")
            if partners.setdefault(name, partner) != partner:
                raise MismatchError(f"{meaning} has another name on each architecture")
            if kernels[name] != on_device[partner]:
                raise MismatchError(
                    f"the arguments of {meaning} have the sizes and offsets {kernels[name]} on the "
                    f"host, but {on_device[partner]} on the device; use types of fixed width"
                )
    if len(partners) < len(kernels):
        raise MismatchError("there is no device code")

    def renamed(string: re.Match[str]) -> str:
        text = partners.get(string[3], string[3])
        return f'{string[1]} = {string[2]} [{len(text) + 1} x i8] c"{text}\\00"'

    return _STRING.sub(renamed, host)


if __name__ == "__main__":
    file, folder = map(Path, sys.argv[1:])
    try:
        file.write_text(paired(file.read_text(), map(Path.read_text, folder.glob("*.ptx"))))
    except MismatchError as error:
        sys.exit(f"{file}: {error}")
