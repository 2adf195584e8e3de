"""Reports a function that cannot be cached: in the counters, in the journal and in a warning."""

from __future__ import annotations

import dis
import re
import sys
import time
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Literal, NamedTuple

from warmjit._base import stats
from warmjit._base.errors import (
    MAIN,
    function_name,
    message,
    module_of,
    place,
    place_of,
    warn_nonfatal,
    warn_once,
)
from warmjit._base.settings import Settings
from warmjit._cache import journal
from warmjit._cache.store import store_at
from warmjit._engine.explain.advice import advice_for
from warmjit._program import bytecode, library
from warmjit._program.program import Program

#: What numba's own cache does for an adopted function: it has the code, it would have the code
#: under `cache=True`, or neither.
NumbaCache = Literal["used", "possible", "useless"]
#: The field of `Stats` that counts each of the journal's events.
_COUNTERS = {"uncached": "uncached", "numba cache": "numba_cache_hits"}


class _Culprit(NamedTuple):
    """The code that keeps a function off the cache."""

    #: Its file and line.
    where: str
    #: The name of its module, unless the reason says where it is.
    module: str | None


def record(
    event: str, py_func: FunctionType, reason: str, settings: Settings, seconds: float
) -> None:
    """Count an "uncached" compile or a load from the "numba cache", and add it to the journal."""
    stats.count(_COUNTERS[event])
    if settings.may_write:
        store = store_at(settings.cache_dir, settings.group_shared, True)
        use = {"event": event, "time": time.time(), "seconds": round(seconds, 3)}
        use |= {"module": module_of(py_func), "function": function_name(py_func), "reason": reason}
        journal.ensure_folder(store, settings)
        journal.record_use(store, settings.run, use, at_once=event == "uncached")


def warn(
    py_func: FunctionType,
    reason: str,
    program: Program | None,
    numba_cache: NumbaCache | None = None,
) -> None:
    """Warn once of a function that cannot be cached. Only an adopted one has a `numba_cache`."""
    from warmjit._numba import environment, support

    if reason.startswith(support.UNKNOWN_NUMBA):
        return  # The CPU target has warned of it, once for all functions.
    if reason.endswith(environment.OBSERVED):
        return  # The user has asked for the compile.
    culprit = _named_in(reason) or _patch(reason) or (program and _reader(reason, program))
    where, module = culprit or _Culprit(place_of(py_func), module_of(py_func))
    name = f"{module_of(py_func)}.{function_name(py_func)}"
    fate = "left to numba's own cache" if numba_cache == "used" else "compiled in every process"
    what = f"`{name}` is {fate}, because {reason}."
    if module and module not in MAIN:
        what += f" The cause is in `{module.partition('.')[0]}`."
    fix = advice_for(reason)
    if numba_cache == "possible":
        fix += f" Or give `{py_func.__name__}` the option `cache=True`, for numba's own cache."
    # A program that knows nothing of warmjit must run as before, even under `-W error`.
    report = warn_once if numba_cache is None else warn_nonfatal
    report(("uncached", py_func.__code__), message(where, what, fix))


def _named_in(reason: str) -> _Culprit | None:
    """Return the place that a reason names itself, as one about extension code does."""
    found = re.search(r"\bat ((?:(?! at ).)+?):(\d+)\b", reason)
    return _Culprit(place(found[1], int(found[2])), None) if found else None


def _patch(reason: str) -> _Culprit | None:
    """Return the function that a monkeypatch has put in place, if it is written in Python."""
    found = re.fullmatch(r"`(\w+)\.([\w.]+)` is monkeypatched", reason)
    if found is None:
        return None
    value: object = sys.modules.get(found[1])
    for name in found[2].split("."):
        value = getattr(value, "__dict__", {}).get(name)
    if not isinstance(value, FunctionType):
        return None
    module = module_of(value)
    is_foreign = module.partition(".")[0] not in library.TOOLCHAIN
    return _Culprit(place_of(value), module) if is_foreign else None


def _reader(reason: str, program: Program) -> _Culprit | None:
    """Return the line that reads the global or closure variable with which a reason begins."""
    found = re.match(r"(?:global|closure) (\w+)[\w.]*", reason)
    if found is None:
        return None
    for snapshot in program.snapshots:
        text = snapshot.parts.get(found[0])
        if text and ("unknown" in text or reason.endswith(f"`{snapshot.__name__}`")):
            code = snapshot.code
            line = min(_lines_reading(found[1], code), default=code.co_firstlineno)
            return _Culprit(place(code.co_filename, line), module_of(snapshot.function.py_func))
    return None


def _lines_reading(name: str, code: CodeType) -> Iterator[int]:
    for each in dis.get_instructions(code):
        if each.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and each.argval == name:
            if each.positions and each.positions.lineno:
                yield each.positions.lineno
    for inner in bytecode.nested(code):
        yield from _lines_reading(name, inner)
