"""The options and the help of every command but `run`."""

from __future__ import annotations

import argparse
import inspect
import re
from collections.abc import Callable
from typing import Any

import warmjit
from warmjit._base import settings_parsers
from warmjit._base.errors import Refusal
from warmjit._cache import stages
from warmjit._tools.cli import (
    bundles,
    doctor,
    explain,
    freeze,
    listing,
    precompile,
    profile,
    removal,
    run,
    show,
    transfer,
    verify,
)
from warmjit._tools.cli.reports import Report

#: The arguments in the example that ends each command's help.
EXAMPLES = {
    "profile": "--html report.html examples/blur.py --radius 3",
    "explain": "'filters.*'",
    "ls": "'fir*' --last-run",
    "show": "fir:n=4 --diff fir:n=8 --stage ptx",
    "stats": "--json",
    "doctor": "--json",
    "verify": "--remove",
    "prune": "--older-than 30d --dry-run",
    "clear": "--cache-dir .warmjit",
    "export": "build.bundle --last-run",
    "import": "build.bundle",
    "keygen": "ci.key",
    "push": "--last-run",
    "pull": "--run nightly",
    "precompile": "--arch sm_80 sm_90 --jobs 4",
    "freeze": "dist/mylib-1.0-py3-none-any.whl --warm-up '-m pytest -q tests'",
}
_EPILOG = """\
The status is 0 if all is well, 1 if a fault was found, and 2 if the work could not be done.
`run` and `profile` pass on the status of a program that fails.

example: warmjit profile --help"""
_Parser = argparse.ArgumentParser
_NAME_HELP = "a function, or a pattern as in fir*"


def parser() -> _Parser:
    """Return the parser for all commands. It sets the option `action` to the command's function."""
    parser = _Parser(
        "warmjit",
        description=str(warmjit.__doc__).partition("\n")[0],
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"warmjit {warmjit.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, action: Callable[..., Report], **more: Any) -> _Parser:
        """Add a command, whose help is the docstring of `action`."""
        text = inspect.getdoc(action) or ""
        first_line = text.partition("\n")[0].rstrip(".")
        added = commands.add_parser(
            name,
            help=first_line[:1].lower() + first_line[1:],
            description=text,
            epilog=f"example: warmjit {name} {EXAMPLES[name]}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            **more,
        )
        added.set_defaults(action=action, cache_dir=None)
        return added

    def cache_command(name: str, action: Callable[..., Report]) -> _Parser:
        """Add a command that has the options `--cache-dir` and `--json`."""
        added = command(name, action)
        added.add_argument("--cache-dir", type=_folder, metavar="DIR", help="the cache folder")
        added.add_argument("--json", action="store_true", help="print JSON")
        return added

    commands.add_parser("run", help=run.SUMMARY)  # Only for the help: `run` has its own parser.
    usage = "warmjit profile [OPTION ...] (SCRIPT | -m MODULE) [ARG ...]"
    _add_profile(command("profile", profile.profile, usage=usage, allow_abbrev=False))
    _add_explain(cache_command("explain", explain.explain))
    _add_ls(cache_command("ls", listing.ls))
    _add_show(cache_command("show", show.show))
    cache_command("stats", listing.stats)
    _add_doctor(cache_command("doctor", doctor.doctor))
    _add_verify(cache_command("verify", verify.verify))
    _add_prune(cache_command("prune", removal.prune))
    cache_command("clear", removal.clear)
    _add_export(cache_command("export", bundles.export))
    _add_import(cache_command("import", bundles.import_))
    _add_keygen(cache_command("keygen", bundles.keygen))
    _add_run_filters(cache_command("push", transfer.push))
    _add_run_filters(cache_command("pull", transfer.pull))
    _add_precompile(cache_command("precompile", precompile.precompile))
    _add_freeze(command("freeze", freeze.freeze))
    return parser


def _add_profile(parser: _Parser) -> None:
    add, rest = parser.add_argument, argparse.REMAINDER
    add("-m", dest="module", nargs=rest, help="run a module, and not a script")
    add("words", nargs=rest, help=argparse.SUPPRESS)
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--json", action="store_true", help="print JSON")
    forms.add_argument(
        "--markdown", action="store_true", help="print Markdown, for a job's summary"
    )
    add("--all", action="store_true", help="print every row, and not only the costliest")
    add("--html", metavar="FILE", help="write a page with timelines and sources")
    add("--trace", metavar="FILE", help="write a trace for Perfetto")
    add("--save", metavar="FILE", help="write the JSON")
    add("--baseline", metavar="FILE", help="fail if compiles or their time exceed this JSON's")
    what = "how much the time may grow (default: 25%%)"
    add("--threshold", type=_percentage, default=0.25, metavar="PERCENT", help=what)
    what = "how many more compiles there may be (default: 0)"
    add("--extra-compiles", type=_compile_count, default=0, metavar="N", help=what)
    what = "leave the functions that numba decorates to numba"
    adopting = parser.add_mutually_exclusive_group()
    adopting.add_argument("--no-adopt", dest="adopt", action="store_false", help=what)
    adopting.add_argument("--cuda", action="store_true", help="run it as `warmjit run --cuda` does")


def _add_explain(parser: _Parser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help=_NAME_HELP)
    parser.add_argument("--run", metavar="NAME", help="this run, and not the last")
    parser.add_argument("--all", action="store_true", help="list every compile under each cause")


def _add_ls(parser: _Parser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help=_NAME_HELP)
    _add_run_filters(parser)


def _add_show(parser: _Parser) -> None:
    parser.add_argument("entry", metavar="ENTRY", help="the start of a key, or a function's name")
    parser.add_argument(
        "--stage", choices=stages.LANGUAGES, help="print just this, or compare this"
    )
    ways = parser.add_mutually_exclusive_group()
    what = "compare it with this entry; with none, ENTRY must match two"
    ways.add_argument("--diff", metavar="ENTRY", nargs="?", const="", help=what)
    ways.add_argument("--artifact", metavar="NAME", help="write the bytes of one, such as cubin")


def _add_doctor(parser: _Parser) -> None:
    what = "also try a write, a read and a listing on the remote"
    parser.add_argument("--remote", action="store_true", help=what)


def _add_verify(parser: _Parser) -> None:
    add = parser.add_argument
    add("bundle", metavar="BUNDLE", nargs="?", help="check this, and not the folder")
    add("--signed", action="store_true", help="require a trusted key's signature")
    add("--remove", action="store_true", help="remove the entries that fail")


def _add_prune(parser: _Parser) -> None:
    add = parser.add_argument
    size, age = _argument_type(settings_parsers.size), _argument_type(settings_parsers.duration)
    add("--max-size", type=size, metavar="SIZE", help="leave this much, such as 2G")
    add("--older-than", type=age, metavar="AGE", help="unused for this long: 30d")
    add("--unused", action="store_true", help="all that the last run did not use")
    add("--run", metavar="NAME", help="all that this run did not use")
    _add_force(parser)
    add("--dry-run", action="store_true", help="only say what would go")


def _add_export(parser: _Parser) -> None:
    parser.add_argument("file", metavar="FILE", help="the bundle to write")
    _add_run_filters(parser)
    _add_force(parser)


def _add_import(parser: _Parser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+", help="a bundle")


def _add_keygen(parser: _Parser) -> None:
    parser.add_argument("file", metavar="FILE", help="where to write the private key")


def _add_precompile(parser: _Parser) -> None:
    add = parser.add_argument
    add("--run", metavar="NAME", help="this run, and not the last")
    add("--from", dest="source", type=_folder, metavar="DIR", help="the folder that recorded it")
    add("--arch", nargs="+", action="extend", default=[], help="such as sm_90 vulkan")
    add("--cuda", action="store_true", help="the run was under `warmjit run --cuda`")
    workers = parser.add_mutually_exclusive_group()
    workers.add_argument("-j", "--jobs", type=_job_count, metavar="N", help="how many processes")
    workers.add_argument("--executor", metavar="MODULE:FUNCTION", help="what gives an Executor")


def _add_freeze(parser: _Parser) -> None:
    add = parser.add_argument
    add("wheel", metavar="WHEEL", help="the wheel to freeze")
    what = "'SCRIPT [ARG ...]' or '-m MODULE [ARG ...]', quoted as one argument"
    add("--warm-up", required=True, metavar="COMMAND", help=what)
    what = "where to write the frozen wheel (default: wheelhouse)"
    add("--output", type=_folder, default="wheelhouse", metavar="DIR", help=what)
    add("--arch", nargs="+", action="extend", default=[], help="for kernels, such as sm_80 sm_90")
    add("--json", action="store_true", help="print JSON")


def _add_run_filters(parser: _Parser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--last-run", action="store_true", help="only what the last run used")
    group.add_argument("--run", metavar="NAME", help="only what this run used")


def _add_force(parser: _Parser) -> None:
    what = "go by the run even if it failed or is still going"
    parser.add_argument("--force", action="store_true", help=what)


def _argument_type(read: Callable[[str], Any]) -> Callable[[str], Any]:
    """Return a parser of settings as an argparse `type`, which reports errors in argparse's way."""

    def convert(text: str) -> Any:
        """Parse one argument."""
        try:
            return read(text)
        except Refusal as refusal:
            raise argparse.ArgumentTypeError(f"{refusal.what}\nFix: {refusal.fix}") from None

    return convert


def _folder(text: str) -> str:
    """Refuse an empty path, so that an unset shell variable cannot select the default folder."""
    if not text.strip(" \t\"'"):
        raise argparse.ArgumentTypeError("it is empty.\nFix: give the path of a folder.")
    return text


def _job_count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) <= 1024:
        raise argparse.ArgumentTypeError(f"{text!r} is no count.\nFix: give one from 1 to 1024.")
    return int(text)


def _compile_count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is no count.\nFix: give 0 or more.")
    return int(text)


def _percentage(text: str) -> float:
    """Parse a percentage into a fraction. A bare 0.2 is refused, as it could be 20% or 0.2%."""
    found = re.fullmatch(r"([0-9]{1,6})|([0-9]{1,6}(?:\.[0-9]+)?) ?%", text.strip())
    if not found:
        raise argparse.ArgumentTypeError(f"{text!r} is no percentage.\nFix: write it like 25%.")
    return float(found[1] or found[2]) / 100
