"""The `warmjit` command."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

import warmjit
from warmjit import _profile


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="warmjit", description=warmjit.__doc__)
    parser.add_argument("--version", action="version", version=f"warmjit {warmjit.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    profile = commands.add_parser(
        "profile",
        help="compare a script's cold and warm compile times",
        description="Run a script twice, in fresh processes on a scratch cache, and print how long "
        "each function took to get ready. Your own cache is left alone.",
        epilog="example: warmjit profile examples/blur.py --radius 3",
    )
    profile.add_argument("script", metavar="SCRIPT", help="the Python file to run")
    profile.add_argument("args", metavar="ARG", nargs=argparse.REMAINDER, help="its arguments")
    options = parser.parse_args(argv)
    return _profile.run(options.script, options.args)
