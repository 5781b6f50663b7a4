"""The `outboard` command."""

import argparse
import io
import os
import shlex
import sys
from pathlib import Path
from typing import NoReturn

from outboard._core import native
from outboard._core.built_files import (
    ON_WINDOWS,
    built_file,
    has_native_code,
    has_server,
    point_to_nvidia_wheels,
    without_native_code,
    without_server,
)
from outboard._core.errors import Error

_DEMO_PACKAGES = ("PIL", "skimage", "torch")
_PROGRAMS = {"serve": "outboard-server", "load": "outboard-load"}
_NEED_NATIVE_CODE = {"check"} if ON_WINDOWS else {"check", "run"}  # There, `run` starts no server.


def _become(command: str, *flags: str) -> NoReturn:
    point_to_nvidia_wheels()
    program = str(built_file(_PROGRAMS[command]))
    os.execv(program, [program, *flags])


def _check(arguments: argparse.Namespace) -> int:
    check = native.library().outboard_user_ops_check
    working, problems = native.texts_of(check, os.fsencode(arguments.folder), arguments.arch)
    print(working, end="", flush=True)
    print(problems, end="", file=sys.stderr)
    return 1 if problems else 0


def _run(arguments: argparse.Namespace) -> NoReturn:
    command = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    if not command:
        raise Error("give a command, as in: outboard run -- python train.py")
    folder = [f"--ops-dir={arguments.ops_dir}"] if arguments.ops_dir else []
    flags = [*folder, *(arguments.server_flags or [])]
    plain = not arguments.no_mps and arguments.server_flags is None
    if sys.platform == "win32":
        from outboard._commands import run_on_windows

        if not plain:
            raise without_server("--no-mps" if arguments.no_mps else "--server-flags")
        sys.exit(run_on_windows.run(command, arguments.ops_dir, arguments.summary))
    from outboard._commands.run import Options, run

    run(Options(command, not arguments.no_mps, flags, plain, arguments.summary))


def _doctor(arguments: argparse.Namespace) -> int:
    if arguments.folder:
        from outboard._commands.doctor import repository

        repository.examine(arguments.folder)
        return 0
    if not has_native_code():
        raise without_native_code("outboard doctor")
    if ON_WINDOWS:
        from outboard._commands.doctor.windows import examine
    else:
        from outboard._commands.doctor.linux import examine

    examine()
    return 0


def _demo(arguments: argparse.Namespace) -> int:
    try:
        from outboard._commands.demo import run_demo

        run_demo(arguments.image, arguments.output, arguments.device, arguments.address)
    except ModuleNotFoundError as error:
        if error.name not in _DEMO_PACKAGES:
            raise
        raise Error(f"the demo needs {error.name}; install outboard[demo]") from None
    return 0


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        import importlib.metadata  # Too slow to import for every command.

        print("outboard", importlib.metadata.version("outboard"))
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("outboard", description="GPU operators outside the framework.")
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("serve", help="run the server; see: outboard serve --help")

    commands.add_parser("load", help="measure a server under load; see: outboard load --help")

    run = commands.add_parser("run", help="run a command with private servers and MPS around it")
    run.add_argument("--no-mps", action="store_true", help="start no MPS daemon, yet serve")
    run.add_argument("--ops-dir", metavar="DIR", help="a folder of your own operators")
    run.add_argument(
        "--server-flags",
        type=shlex.split,
        metavar="FLAGS",
        help="for each server, as in: --server-flags='--threads 4'",
    )
    run.add_argument(
        "--summary",
        action=argparse.BooleanOptionalAction,
        help="end with all that Outboard did, or with nothing; a terminal gets a brief summary",
    )
    # argparse refuses an ambiguous abbreviation even among the command's own words.
    hidden = argparse.SUPPRESS
    run.add_argument("--n", "--no", "--no-", dest="no_mps", action="store_true", help=hidden)
    run.add_argument("--s", dest="server_flags", type=shlex.split, help=hidden)
    run.add_argument("words", nargs=argparse.REMAINDER, metavar="-- COMMAND")
    run.set_defaults(handler=_run)

    check = commands.add_parser("check", help="compile a folder of your operators, without a GPU")
    check.add_argument("folder", metavar="DIR")
    check.add_argument("--arch", type=int, default=80, help="as in sm_80, which is the default")
    check.set_defaults(handler=_check)

    doctor = commands.add_parser("doctor", help="try what works here, and what a call costs")
    doctor.add_argument(
        "folder",
        nargs="?",
        type=Path,
        metavar="DIR",
        help="instead, say what the drop-ins would do in this repository, without running it",
    )
    doctor.set_defaults(handler=_doctor)

    demo = commands.add_parser("demo", help="send a photograph and a training loop through it")
    demo.add_argument("image", nargs="?", type=Path, help="your own photograph")
    demo.add_argument("--output", type=Path, default=Path("demo.png"), help="the contact sheet")
    demo.add_argument("--device", default="auto", help="the server's: auto, cpu or cuda:N")
    demo.add_argument("--address", help="use this server, rather than start one")
    demo.set_defaults(handler=_demo)
    return parser


def main() -> int:
    command = sys.argv[1] if len(sys.argv) > 1 else ""
    if ON_WINDOWS and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A pipe or a file gets a code page.
    try:
        if command in _PROGRAMS and not has_server():
            raise without_server(f"outboard {command}")
        if command in _NEED_NATIVE_CODE and not has_native_code():
            raise without_native_code(f"outboard {command}")
        if command in _PROGRAMS:
            _become(command, *sys.argv[2:])
        arguments = _parser().parse_args()
        return int(arguments.handler(arguments))
    except (Error, OSError) as error:
        print(f"outboard: {error}", file=sys.stderr)
        return 1
