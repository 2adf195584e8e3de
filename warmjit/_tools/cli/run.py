"""`warmjit run`: becomes Python, with numba adopted."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from warmjit._api import adoption

SUMMARY = "run a program with all its numba functions cached"
_HELP = f"""\
usage: warmjit run [OPTION ...] (SCRIPT | -m MODULE | -c CODE | -) [ARG ...]

{SUMMARY.capitalize()}, in its child processes too.
All that follows these options goes to Python.

options:
  -h, --help       show this help message and exit
  --include NAMES  cache only these packages, modules or functions
  --exclude NAMES  leave these to numba
  --cache-dir DIR  the cache folder

example: warmjit run --exclude mylib.experiments -m pytest -x
"""
_OPTIONS = ("--include", "--exclude", "--cache-dir")
#: With any of these, Python would not run what adopts numba.
_ISOLATING = "EIS"


class _Misuse(Exception):
    """What is wrong, and the fix."""


def main(words: Sequence[str]) -> int:
    try:
        given, rest = _split(words)
        if rest[:1] in (["-h"], ["--help"]):
            print(_HELP, end="")
            return 0
        check_program(rest)
    except _Misuse as misuse:
        print("warmjit run: {}\nFix: {}".format(*misuse.args), file=sys.stderr)
        return 2
    for option, values in given.items():
        text = (
            os.path.abspath(os.path.expanduser(values[-1]))
            if option == "--cache-dir"
            else ",".join(values)
        )
        os.environ[f"WARMJIT_{option[2:].upper().replace('-', '_')}"] = text
    if fault := _wrong_setting():
        print(fault, file=sys.stderr)
        return 2
    adoption.reach_children(os.environ)
    command = [sys.executable, *_own_flags(), *rest]
    if sys.platform == "win32":  # There, `exec` would return to the shell at once.
        import subprocess

        return subprocess.call(command)
    os.execv(sys.executable, command)


def _split(words: Sequence[str]) -> tuple[dict[str, list[str]], list[str]]:
    given: dict[str, list[str]] = {}
    rest = [*words]
    while rest and rest[0].partition("=")[0] in _OPTIONS:
        option, has_value, value = rest.pop(0).partition("=")
        value = value if has_value or not rest else rest.pop(0)
        if not value.strip():
            raise _Misuse(f"{option} has no value.", "see `warmjit run --help`.")
        given.setdefault(option, []).append(value)
    return given, rest


def check_program(words: Sequence[str]) -> None:
    """Of Python's own options, find those that would undo this command."""
    remaining = iter([*_own_flags(), *words])
    for word in remaining:
        if word in ("-", "--") or not word.startswith("-"):
            return
        if word == "--check-hash-based-pycs":
            next(remaining, None)
            continue
        if word.startswith("--"):
            what = f"there is no option {word}."
            raise _Misuse(what, f"choose among: {', '.join(_OPTIONS)}; put them first.")
        for at, letter in enumerate(word[1:], 2):
            if letter in _ISOLATING:
                what = f"under Python's -{letter}, numba cannot be adopted from outside."
                raise _Misuse(what, "drop that option, or call warmjit.adopt() in the program.")
            if letter in "cm":
                return
            if letter in "WX":
                _ = word[at:] or next(remaining, None)
                break
    raise _Misuse("there is nothing to run.", "give a script, or -m and a module.")


def _own_flags() -> list[str]:
    """The -u of `python -u -m warmjit run`."""
    before = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]
    return before[:-1] if before[-1:] == ["-m"] else []


def _wrong_setting() -> str | None:
    import warnings

    from warmjit._base import settings
    from warmjit._base.errors import ConfigError

    try:
        with warnings.catch_warnings(action="ignore"):  # The program will give them.
            settings.current()
    except ConfigError as error:
        return str(error)
    return None
