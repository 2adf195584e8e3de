"""The arguments of each command but `run`."""

from __future__ import annotations

import argparse
import inspect
import re
from collections.abc import Callable
from typing import Any

import warmjit
from warmjit._base import settings_parsers
from warmjit._base.errors import Refusal
from warmjit._tools.cli import (
    bundles,
    doctor,
    explain,
    listing,
    precompile,
    profile,
    removing,
    run,
    showing,
)
from warmjit._tools.cli.reports import Report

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
    "precompile": "--arch sm_80 sm_90 --jobs 4",
}
_ENDING = """\
The status is 0 if all is well, 1 if a fault was found, and 2 if the work could not be done.
`run` and `profile` pass on the status of a program that fails.

example: warmjit profile --help"""


def parser() -> argparse.ArgumentParser:
    style: dict[str, Any] = {"formatter_class": argparse.RawDescriptionHelpFormatter}
    about = str(warmjit.__doc__).partition("\n")[0]
    parser = argparse.ArgumentParser("warmjit", description=about, epilog=_ENDING, **style)
    parser.add_argument("--version", action="version", version=f"warmjit {warmjit.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def bare(name: str, action: Callable[..., Report], **more: Any) -> argparse.ArgumentParser:
        text = inspect.getdoc(action) or ""
        summary = text[:1].lower() + text.partition("\n")[0][1:].rstrip(".")
        example = f"example: warmjit {name} {EXAMPLES[name]}"
        each = commands.add_parser(
            name, help=summary, description=text, epilog=example, **style, **more
        )
        each.set_defaults(action=action, cache_dir=None)
        return each

    def command(name: str, action: Callable[..., Report]) -> argparse.ArgumentParser:
        each = bare(name, action)
        each.add_argument("--cache-dir", type=_folder, metavar="DIR", help="the cache folder")
        each.add_argument("--json", action="store_true", help="print JSON")
        return each

    commands.add_parser("run", help=run.SUMMARY)
    usage = "warmjit profile [OPTION ...] (SCRIPT | -m MODULE) [ARG ...]"
    _add_profile(bare("profile", profile.profile, usage=usage, allow_abbrev=False))

    each = command("explain", explain.explain)
    each.add_argument("name", metavar="NAME", nargs="?", help="a function, or a pattern as in fir*")
    each.add_argument("--run", metavar="NAME", help="this run, and not the last")
    each.add_argument("--all", action="store_true", help="list every compile under each cause")

    each = command("ls", listing.ls)
    each.add_argument("name", metavar="NAME", nargs="?", help="a function, or a pattern as in fir*")
    _add_runs(each)

    each = command("show", showing.show)
    each.add_argument("entry", metavar="ENTRY", help="the start of a key, or a function's name")
    each.add_argument("--stage", choices=showing.STAGES, help="print just this, or compare this")
    ways = each.add_mutually_exclusive_group()
    what = "compare it with this entry; with none, ENTRY must match two"
    ways.add_argument("--diff", metavar="ENTRY", nargs="?", const="", help=what)
    ways.add_argument("--artifact", metavar="NAME", help="write the bytes of one, such as cubin")

    command("stats", listing.stats)
    command("doctor", doctor.doctor)

    each = command("verify", listing.verify)
    each.add_argument("bundle", metavar="BUNDLE", nargs="?", help="check this, and not the folder")
    each.add_argument("--signed", action="store_true", help="require a trusted key's signature")
    each.add_argument("--remove", action="store_true", help="remove the entries that fail")

    each = command("prune", removing.prune)
    size, age = _typed(settings_parsers.size), _typed(settings_parsers.duration)
    each.add_argument("--max-size", type=size, metavar="SIZE", help="leave this much, such as 2G")
    each.add_argument("--older-than", type=age, metavar="AGE", help="unused for this long: 30d")
    each.add_argument("--unused", action="store_true", help="all that the last run did not use")
    each.add_argument("--run", metavar="NAME", help="all that this run did not use")
    _add_force(each)
    each.add_argument("--dry-run", action="store_true", help="only say what would go")

    command("clear", removing.clear)

    each = command("export", bundles.export)
    each.add_argument("file", metavar="FILE", help="the bundle to write")
    _add_runs(each)
    _add_force(each)

    each = command("import", bundles.import_)
    each.add_argument("files", metavar="FILE", nargs="+", help="a bundle")

    each = command("keygen", bundles.keygen)
    each.add_argument("file", metavar="FILE", help="where to write the private key")

    each = command("precompile", precompile.precompile)
    each.add_argument("--run", metavar="NAME", help="this run, and not the last")
    what = "the folder that recorded it"
    each.add_argument("--from", dest="source", type=_folder, metavar="DIR", help=what)
    each.add_argument("--arch", nargs="+", action="extend", default=[], help="such as sm_90 vulkan")
    workers = each.add_mutually_exclusive_group()
    workers.add_argument("-j", "--jobs", type=_count, metavar="N", help="how many processes")
    workers.add_argument("--executor", metavar="MODULE:FUNCTION", help="what gives an Executor")
    return parser


def _add_profile(parser: argparse.ArgumentParser) -> None:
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
    add("--threshold", type=_share, default=0.25, metavar="PERCENT", help=what)
    what = "how many more compiles there may be (default: 0)"
    add("--extra-compiles", type=_extra, default=0, metavar="N", help=what)
    what = "leave the functions that numba decorates to numba"
    add("--no-adopt", dest="adopt", action="store_false", help=what)


def _add_runs(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--last-run", action="store_true", help="only what the last run used")
    group.add_argument("--run", metavar="NAME", help="only what this run used")


def _add_force(parser: argparse.ArgumentParser) -> None:
    what = "go by the run even if it failed or is still going"
    parser.add_argument("--force", action="store_true", help=what)


def _typed(read: Callable[[str], Any]) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            return read(text)
        except Refusal as refusal:
            raise argparse.ArgumentTypeError(f"{refusal.what}\nFix: {refusal.fix}") from None

    return convert


def _folder(text: str) -> str:
    """An unset variable in a script must not turn a command on the default folder."""
    if not text.strip(" \t\"'"):
        raise argparse.ArgumentTypeError("it is empty.\nFix: give the path of a folder.")
    return text


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) <= 1024:
        raise argparse.ArgumentTypeError(f"{text!r} is no count.\nFix: give one from 1 to 1024.")
    return int(text)


def _extra(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is no count.\nFix: give 0 or more.")
    return int(text)


def _share(text: str) -> float:
    """A bare fraction could be meant either way."""
    if not (found := re.fullmatch(r"([0-9]{1,6})|([0-9]{1,6}(?:\.[0-9]+)?) ?%", text.strip())):
        raise argparse.ArgumentTypeError(f"{text!r} is no percentage.\nFix: write it like 25%.")
    return float(found[1] or found[2]) / 100
