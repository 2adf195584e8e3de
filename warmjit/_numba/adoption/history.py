"""Notices when numba would link a function as it was, and not as it reads now.

numba compiles a callee once for each signature, and keeps the globals of that time. An entry is
made from the present ones. Where the two differ, the caller is left to numba.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Hashable, Iterator
from typing import Any

from numba.core import ir

from warmjit._numba import dispatchers
from warmjit._numba.adoption.results import Served, Stored
from warmjit._program import values
from warmjit._program.program import Program
from warmjit._program.snapshot import Snapshot

_ATTRIBUTE = "_warmjit_history"


class _History:
    def __init__(self) -> None:
        #: For each reading that it was compiled with, a snapshot that keeps the objects alive.
        self.readings: dict[Hashable, Snapshot] = {}
        #: Those with which it was a callee. numba would hold signatures that it now lacks.
        self.as_callee: set[Hashable] = set()
        #: The entries that have it as a callee, in the order of their lookups.
        self.callers: weakref.WeakValueDictionary[int, Served] = weakref.WeakValueDictionary()


def forget(original: Any) -> None:
    for name in (_ATTRIBUTE, dispatchers.PINS):
        vars(dispatchers.dispatcher_of(original)).pop(name, None)


def compile_callers(original: Any) -> None:
    history = vars(original).get(_ATTRIBUTE)
    for result in _callers(history) if history and original._can_compile else ():
        if result.stock is not original:
            result.compiled()


def remember(program: Program, result: Served | None) -> None:
    """Without a result, numba has compiled the program itself."""
    for snapshot, history, reading in _readings(program):
        state = vars(dispatchers.dispatcher_of(snapshot.function.wrapper))
        if snapshot is program.root and dispatchers.PINS not in state:
            state[dispatchers.PINS] = snapshot.pins()
        history.readings.setdefault(reading, snapshot)
        if snapshot.defaults is not None:
            history.as_callee.add(reading)
            if result:
                history.callers[id(result)] = result


def change(program: Program) -> str | None:
    """What has changed under a function that was compiled. Then numba gets all that it had."""
    found, callers = None, []
    for snapshot, history, reading in _readings(program):
        is_callee = snapshot.defaults is not None
        others = (history.readings.keys() if is_callee else history.as_callee) - {reading}
        if others:
            older = next(old for each, old in history.readings.items() if each in others)
            found = found or _difference(older, snapshot)
            callers += _callers(history)
        elif is_callee:
            found = found or _changed_under_numba(snapshot)
    for result in callers:
        result.compiled()
    return found


def _callers(history: _History) -> list[Served]:
    return [*filter(None, (reference() for reference in history.callers.valuerefs()))]


def _readings(program: Program) -> Iterator[tuple[Snapshot, _History, Hashable]]:
    own = {snapshot: _reading(snapshot) for snapshot in program.snapshots}
    for snapshot in program.snapshots:
        if snapshot.function.is_adopted:
            state = vars(dispatchers.dispatcher_of(snapshot.function.wrapper))
            history = state.get(_ATTRIBUTE) or state.setdefault(_ATTRIBUTE, _History())
            yield snapshot, history, frozenset(map(own.get, _called_by(snapshot)))


def _called_by(snapshot: Snapshot) -> list[Snapshot]:
    """It, and all that its body leads to. Its defaults are read only where it is a callee."""
    found, seen = [snapshot], {snapshot}
    for each in found:
        for link in each.links[: each.body[1]]:
            if type(link) is Snapshot and link not in seen:
                seen.add(link)
                found.append(link)
    return found


def _reading(snapshot: Snapshot) -> Hashable:
    links = snapshot.links[: snapshot.body[1]]
    objects = [each.function.wrapper if type(each) is Snapshot else each for each in links]
    return id(_inner(snapshot)), frozenset(_body(snapshot).items()), *map(id, objects)


def _inner(snapshot: Snapshot) -> Any:
    function = snapshot.function
    return dispatchers.dispatcher_of(function.wrapper) if function.is_adopted else function


def _body(snapshot: Snapshot) -> dict[str, str]:
    """Extension code can change its own state as it compiles, so only its identity counts."""
    parts = itertools.islice(snapshot.parts.items(), snapshot.body[0])
    return {label: text for label, text in parts if "extension " not in text}


def _difference(old: Snapshot, new: Snapshot) -> str:
    for before, now in zip(_called_by(old), _called_by(new), strict=False):
        if _reading(before) != _reading(now):
            parts = _body(now)
            labels = [label for label, text in _body(before).items() if parts.get(label) != text]
            return _since(labels[0] if labels else "a function or class", before)
    return _since("a callee", old)


def _changed_under_numba(snapshot: Snapshot) -> str | None:
    """Of what numba compiled by itself, its IR still shows the globals, unless it was cached."""
    for result in [*getattr(_inner(snapshot), "overloads", {}).values()]:
        if isinstance(result, Stored):
            continue
        seen: dict[str, list[Any]] = {}
        for block in getattr(result.type_annotation, "blocks", {}).values():
            for statement in block.body:
                if isinstance(read := getattr(statement, "value", None), (ir.Global, ir.FreeVar)):
                    seen.setdefault(read.name, []).append(read.value)
        for (name, *rest), value in snapshot.read.items():
            # An inlined callee may have a global of the same name.
            if not rest and name in seen and not any(_is_same(value, old) for old in seen[name]):
                return _since(f"global {name}", snapshot)
    return None


def _is_same(new: Any, old: Any) -> bool:
    """Arrays are pinned as copies, and numba makes read-only ones."""
    if new is old or type(new) is not type(old):
        return new is old or old is ir.UNDEFINED
    if isinstance(new, tuple):
        return len(new) == len(old) and all(map(_is_same, new, old))
    if hasattr(new, "tobytes"):
        return bool(new.shape == old.shape and values.contents(new) == values.contents(old))
    return isinstance(new, (int, float, complex, str, bytes)) and repr(new) == repr(old)


def _since(label: str, snapshot: Snapshot) -> str:
    return f"{label} has changed since numba first compiled `{snapshot.__name__}`"
