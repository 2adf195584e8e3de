"""`warmjit run`, which replaces itself with Python running a program, with numba adopted.

It parses its own options and imports little, because its start-up delays every program.
"""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Mapping, Sequence

from warmjit._api import adoption
from warmjit._base import settings
from warmjit._base.errors import ConfigError
from warmjit._cache import journal, outcome

SUMMARY = "run a program with all its numba functions cached"
_HELP = f"""\
usage: warmjit run [OPTION ...] (SCRIPT | -m MODULE | -c CODE | -) [ARG ...]

{SUMMARY.capitalize()}, in its child processes too.
All that follows these options goes to Python.

options:
  -h, --help       show this help message and exit
  --include NAMES  cache only these packages, modules or functions
  --exclude NAMES  leave these to numba; `triton` leaves Triton its own cache
  --cache-dir DIR  the cache folder
  --cuda           compile and run numba.cuda's kernels with warmjit too

example: warmjit run --exclude mylib.experiments -m pytest -x
"""
_OPTIONS = ("--include", "--exclude", "--cache-dir", "--cuda")
#: The variables by which options reach the program.
_VARIABLES = {
    "--include": "WARMJIT_INCLUDE",
    "--exclude": "WARMJIT_EXCLUDE",
    "--cuda": adoption.CUDA_VARIABLE,
}
#: Under these flags of Python's, the `sitecustomize` module that adopts numba would not run.
_ISOLATING_FLAGS = "EIS"


class _UsageError(Exception):
    """A wrong command line. The two arguments are what is wrong, and the fix."""


def main(words: Sequence[str]) -> int:
    """Run the program. On success this process becomes the program, except on Windows."""
    given: dict[str, list[str]] = {}
    try:
        rest = _take_options(words, given)
        if rest[:1] in (["-h"], ["--help"]):
            print(_HELP, end="")
            return 0
        _check_python_options(rest)
    except _UsageError as error:
        _announce_step(given)
        print("warmjit run: {}\nFix: {}".format(*error.args), file=sys.stderr)
        return 2
    _announce_step(given)
    for option, variable in _VARIABLES.items():
        if option in given:
            os.environ[variable] = ",".join(given[option])
    if fault := _wrong_setting():
        print(fault, file=sys.stderr)
        return 2
    adoption.reach_children(os.environ)
    command = [sys.executable, *_interpreter_flags(), *rest]
    if sys.platform == "win32":  # There, `exec` would return to the shell at once.
        import signal
        import subprocess

        # Ctrl-C reaches the program too, which decides whether to end.
        signal.signal(signal.SIGINT, lambda number, frame: None)
        status = subprocess.call(command)
        if status == 0:
            outcome.remove_markers()
        return status
    os.execv(sys.executable, command)


def _announce_step(given: Mapping[str, Sequence[str]]) -> None:
    """Apply `--cache-dir`, and leave a marker in that folder until the program has succeeded.

    This comes before the other options apply, since a step with a wrong option has failed too.
    """
    if "--cache-dir" in given:
        folder = os.path.expanduser(given["--cache-dir"][-1])
        os.environ["WARMJIT_CACHE_DIR"] = os.path.abspath(folder)
    with warnings.catch_warnings(action="ignore"):  # The program will give the same warnings.
        journal.announce_program()


def _take_options(words: Sequence[str], given: dict[str, list[str]]) -> list[str]:
    """Add the values of our own leading options to `given`, and return the words for Python."""
    rest = [*words]
    while rest and rest[0].partition("=")[0] in _OPTIONS:
        option, has_value, value = rest.pop(0).partition("=")
        if option == "--cuda":
            if has_value:
                raise _UsageError("--cuda takes no value.", "write it alone.")
            value = "1"
        elif not has_value and rest:
            value = rest.pop(0)
        if not value.strip():
            raise _UsageError(f"{option} has no value.", "see `warmjit run --help`.")
        given.setdefault(option, []).append(value)
    return rest


def _check_python_options(words: Sequence[str]) -> None:
    """Raise _UsageError if Python's options would prevent adoption, or if no program follows."""
    remaining = iter([*_interpreter_flags(), *words])
    for word in remaining:
        if word in ("-", "--") or not word.startswith("-"):
            return
        if word == "--check-hash-based-pycs":
            next(remaining, None)
            continue
        if word.startswith("--"):
            what = f"there is no option {word}."
            raise _UsageError(what, f"choose among: {', '.join(_OPTIONS)}; put them first.")
        for at, letter in enumerate(word[1:], 2):
            if letter in _ISOLATING_FLAGS:
                what = f"under Python's -{letter}, numba cannot be adopted from outside."
                raise _UsageError(what, "drop that option, or call warmjit.adopt() in the program.")
            if letter in "cm":
                return
            if letter in "WX":  # Its value is the rest of this word, or else the next word.
                if not word[at:]:
                    next(remaining, None)
                break
    raise _UsageError("there is nothing to run.", "give a script, or -m and a module.")


def _interpreter_flags() -> list[str]:
    """Return the flags that this Python was given, such as the -u of `python -u -m warmjit run`."""
    before = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]
    return before[:-1] if before[-1:] == ["-m"] else []


def _wrong_setting() -> str | None:
    """Return the message about a wrong setting, if there is one."""
    try:
        with warnings.catch_warnings(action="ignore"):  # The program will give the same warnings.
            settings.current()
    except ConfigError as error:
        return str(error)
    return None
