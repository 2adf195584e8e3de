"""Turns numba's faults into errors that point at the user's line, or into calls for literals."""

from __future__ import annotations

import contextlib
import functools
import linecache
import os
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numba

from warmjit._base import installing
from warmjit._base.errors import CompileError, Refusal, WarmjitError, message, place
from warmjit._numba.arguments import Literal
from warmjit._program.request import Request

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LOCATION = re.compile(r'File "(.*)", line (\d+)')


class NeedsLiterals(Exception):
    """numba can compile the function only for known values of the parameters named in `args`."""


@contextlib.contextmanager
def translated_errors(request: Request) -> Iterator[None]:
    """Turn what numba raises in the block into a CompileError that points at the user's line."""
    try:
        with warnings.catch_warnings():
            # numba says this of any tuple of jitted functions, even one that it never builds.
            warnings.filterwarnings("ignore", "First-class function type feature is experimental")
            yield
    except (WarmjitError, NeedsLiterals, Warning):
        raise
    except Refusal as refusal:
        function = request.program.root.function
        what = f"{request.call_text()} cannot be compiled: {refusal.what}"
        raise CompileError(message(function.where, what, refusal.fix)) from None
    except Exception as error:  # numba reports faults in user code with many classes.
        raise translate(error, request) from None


def literals_needed(error: Any, request: Request) -> Exception:
    """Return what to raise when numba's `ForceLiteralArg` asks for some of a call's arguments."""
    given = request.call.arguments
    names = [list(given)[position] for position in sorted(error.requested_args)]
    if any(isinstance(given[name], Literal) for name in names):
        repeated: Exception = numba.CompilerError("Repeated literal typing request.")
        return repeated
    return NeedsLiterals(*names)


def try_literal_defaults(dispatcher: Any, args: tuple[Any, ...], request: Request) -> None:
    """Raise NeedsLiterals if the function compiles once its defaults are literals.

    In numba an omitted argument is a literal, so it can index a tuple of mixed types.
    """
    function = request.program.root.function
    kinds = dict(zip(request.call.arguments, args, strict=True))
    defaults = {
        name: numba.types.literal(value)
        for name, value in function.defaults().items()
        if type(value) in (bool, int, str) and type(request.call.arguments.get(name)) is type(value)
    }
    if defaults and not (function.frozen or function.loop or function.is_adopted):
        with contextlib.suppress(numba.NumbaError):
            dispatcher.compile(tuple((kinds | defaults).values()))
            raise NeedsLiterals(*defaults)


def also(kind: Any, text: str) -> CompileError:
    """Return a CompileError that is also a `kind`, so that a program for numba can catch it."""
    try:
        error: CompileError = Exception.__new__(_joined(kind))
    except TypeError:  # Not every class can be combined with another.
        return CompileError(text)
    error.args = (text,)
    vars(error).update(msg=text, loc=None)
    return error


@functools.cache
def _joined(kind: Any) -> Any:
    """Return a picklable class that derives from both CompileError and `kind`."""
    members = {"__str__": Exception.__str__, "__reduce__": lambda self: (also, (kind, str(self)))}
    return type("CompileError", (CompileError, kind), {"__module__": "warmjit", **members})


def translate(error: Exception, request: Request) -> CompileError:
    """Return a CompileError for an error of numba's, with the user's line and a fix."""
    text = _COLOUR.sub("", str(error)).strip()
    text = re.sub(r"^Failed in nopython mode pipeline.*\n|\nDuring: Pass .*", "", text, flags=re.M)
    where, excerpt = request.program.root.function.where, ""
    if found := _innermost(error, text, request):
        where = place(*found)
        line = linecache.getline(*found).strip()
        excerpt = f"    {line}\n" if line and line not in text else ""
    fix = "keep to the Python and NumPy that numba.njit supports."
    if "unify" in text:
        fix = "give the branches one type, or name what chooses between them in `specialize`."
    elif re.search(r"scipy \S+ is required", text):
        fix = installing.package("scipy")
    what = f"numba cannot compile {request.call_text()}:\n{text.strip()}"
    return also(type(error), message(where, what, fix, excerpt))


def _innermost(error: Exception, text: str, request: Request) -> tuple[str, int] | None:
    """Return the file and line of the fault in the innermost callee, which numba names first."""
    files = {snapshot.code.co_filename for snapshot in request.program.snapshots}
    for shown, line in _LOCATION.findall(text):
        # numba shows a path relative to the working folder.
        for name in sorted(files):
            if os.path.abspath(name) == os.path.abspath(shown):
                return name, int(line)
    location = getattr(error, "loc", None)
    return (location.filename, location.line) if location and location.filename in files else None
