"""Turns numba's faults into errors that point at the user's line."""

from __future__ import annotations

import functools
import linecache
import os
import re
from typing import Any

from warmjit._base import installing
from warmjit._base.errors import CompileError, message, place
from warmjit._program.request import Request

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LOCATION = re.compile(r'File "(.*)", line (\d+)')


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
