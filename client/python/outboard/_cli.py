"""The `outboard` command."""

import argparse
import os
import sys
from pathlib import Path

from outboard._built_files import built_file
from outboard._errors import Error

_DEMO_PACKAGES = ("PIL", "skimage", "torch")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("outboard", description="GPU operators outside the framework.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("serve", help="run the server; see: outboard serve --help")
    demo = commands.add_parser("demo", help="send a photograph and a training loop through it")
    demo.add_argument("image", nargs="?", type=Path, help="your own photograph")
    demo.add_argument("--output", type=Path, default=Path("demo.png"), help="the contact sheet")
    demo.add_argument("--device", default="auto", help="the server's: auto, cpu or cuda:N")
    return parser


def main() -> int:
    if sys.argv[1:2] == ["serve"]:
        server = str(built_file("outboard-server"))
        os.execv(server, [server, *sys.argv[2:]])
    arguments = _parser().parse_args()
    try:
        from outboard._demo import run_demo

        run_demo(arguments.image, arguments.output, arguments.device)
    except ModuleNotFoundError as error:
        if error.name not in _DEMO_PACKAGES:
            raise
        print(f"outboard: the demo needs {error.name}; install outboard[demo]", file=sys.stderr)
        return 1
    except (Error, OSError) as error:
        print(f"outboard: {error}", file=sys.stderr)
        return 1
    return 0
