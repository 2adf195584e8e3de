"""Turns numba's faults into errors that point at the user's line."""

from __future__ import annotations

import linecache
import os
import re

from numba.core import errors

from warmjit import _errors
from warmjit._errors import message, place
from warmjit._program.request import Request

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LOCATION = re.compile(r'File "(.*)", line (\d+)')


class CompileError(_errors.CompileError, errors.TypingError):  # type: ignore[misc]
    """Caught too by programs that were written for numba."""

    def __init__(self, text: str) -> None:
        super().__init__(text, highlighting=False)  # type: ignore[call-arg]


def translate(error: Exception, request: Request) -> _errors.CompileError:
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
    what = f"numba cannot compile {request.call_text()}:\n{text.strip()}"
    kind = CompileError if isinstance(error, errors.TypingError) else _errors.CompileError
    return kind(message(where, what, fix, excerpt))


def _innermost(error: Exception, text: str, request: Request) -> tuple[str, int] | None:
    """The deepest line of the user's that is at fault. numba names the callee's first."""
    files = {snapshot.code.co_filename for snapshot in request.program.snapshots}
    for shown, line in _LOCATION.findall(text):
        # numba shows a path relative to the working folder.
        for name in sorted(files):
            if os.path.abspath(name) == os.path.abspath(shown):
                return name, int(line)
    location = getattr(error, "loc", None)
    return (location.filename, location.line) if location and location.filename in files else None
