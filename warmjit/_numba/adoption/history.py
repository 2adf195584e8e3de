"""Notices when numba would link a callee with other globals than the callee has now.

numba compiles a callee once for each signature, and keeps the globals of that time. An entry is
made from the present globals. Where the two differ, the caller is left to numba.

A function's *state* here is the identity of its code and globals, and of those of all its callees.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Hashable, Iterator
from typing import Any

from numba.core import ir

from warmjit._numba import dispatchers
from warmjit._numba.adoption.results import CachedResult, Replayable
from warmjit._program import values
from warmjit._program.program import Program
from warmjit._program.snapshot import Snapshot

_ATTRIBUTE = "_warmjit_history"


class _History:
    """The states in which one dispatcher has been compiled or served. It is stored on it."""

    def __init__(self) -> None:
        #: For each state, a snapshot that keeps alive the objects whose ids the state holds.
        self.states: dict[Hashable, Snapshot] = {}
        #: The states in which it was a callee. In numba it would have those calls' signatures.
        self.as_callee: set[Hashable] = set()
        #: The entries and records that have it as a callee, in the order of their lookups.
        self.callers: weakref.WeakValueDictionary[int, Replayable] = weakref.WeakValueDictionary()


def forget(original: Any) -> None:
    """Drop a function's history and its first globals, because it is being recompiled."""
    for name in (_ATTRIBUTE, dispatchers.PINS):
        vars(dispatchers.dispatcher_of(original)).pop(name, None)


def compile_callers(original: Any) -> None:
    """Have numba compile a dispatcher's cached callers, which adds the signatures they need."""
    history = vars(original).get(_ATTRIBUTE)
    for result in _callers(history) if history and original._can_compile else ():
        if result.original is not original:
            result.compiled()


def remember(program: Program, result: Replayable | None) -> None:
    """Record the state of each function in a program. `result` is None if numba compiled it."""
    for snapshot, history, state in _states(program):
        fields = vars(dispatchers.dispatcher_of(snapshot.function.wrapper))
        if snapshot is program.root and dispatchers.PINS not in fields:
            fields[dispatchers.PINS] = snapshot.pins()
        history.states.setdefault(state, snapshot)
        if snapshot.defaults is not None:
            history.as_callee.add(state)
            if result:
                history.callers[id(result)] = result


def find_change(program: Program) -> str | None:
    """Describe a change since one of the program's functions was compiled, if numba misses it."""
    for snapshot, history, others in _other_states(program):
        if others:
            older = next(old for each, old in history.states.items() if each in others)
            return _difference(older, snapshot)
        if snapshot.defaults is not None and (found := _changed_under_numba(snapshot)):
            return found
    return None


def compile_earlier_callers(program: Program) -> None:
    """Have numba compile the cached callers of each of a program's functions that has changed.

    Such a function then has the code that it would have had without the cache.
    """
    changed = [history for _, history, others in _other_states(program) if others]
    for result in [each for history in changed for each in _callers(history)]:
        result.compiled()


def _other_states(program: Program) -> Iterator[tuple[Snapshot, _History, set[Hashable]]]:
    """Yield each adopted function with the earlier states whose code numba would use for it."""
    for snapshot, history, state in _states(program):
        is_callee = snapshot.defaults is not None
        earlier = history.states.keys() if is_callee else history.as_callee
        yield snapshot, history, earlier - {state}


def _callers(history: _History) -> list[Replayable]:
    return [*filter(None, (reference() for reference in history.callers.valuerefs()))]


def _states(program: Program) -> Iterator[tuple[Snapshot, _History, Hashable]]:
    """Yield the snapshot, the history and the present state of each adopted function."""
    own = {snapshot: _own_state(snapshot) for snapshot in program.snapshots}
    for snapshot in program.snapshots:
        if snapshot.function.is_adopted:
            fields = vars(dispatchers.dispatcher_of(snapshot.function.wrapper))
            history = fields.get(_ATTRIBUTE) or fields.setdefault(_ATTRIBUTE, _History())
            yield snapshot, history, frozenset(map(own.get, _called_by(snapshot)))


def _called_by(snapshot: Snapshot) -> list[Snapshot]:
    """List a function and all that its body leads to. Its defaults count only in a callee."""
    found, seen = [snapshot], {snapshot}
    for each in found:
        for link in each.links[: each.body[1]]:
            if type(link) is Snapshot and link not in seen:
                seen.add(link)
                found.append(link)
    return found


def _own_state(snapshot: Snapshot) -> Hashable:
    """Return the part of a function's state that leaves out its callees' globals."""
    links = snapshot.links[: snapshot.body[1]]
    objects = [each.function.wrapper if type(each) is Snapshot else each for each in links]
    return id(_inner(snapshot)), frozenset(_body(snapshot).items()), *map(id, objects)


def _inner(snapshot: Snapshot) -> Any:
    function = snapshot.function
    return dispatchers.dispatcher_of(function.wrapper) if function.is_adopted else function


def _body(snapshot: Snapshot) -> dict[str, str]:
    """Describe the code and globals, but not extensions, which can change as they compile."""
    parts = itertools.islice(snapshot.parts.items(), snapshot.body[0])
    return {label: text for label, text in parts if "extension " not in text}


def _difference(old: Snapshot, new: Snapshot) -> str:
    """Name the first thing that differs between two snapshots of one function."""
    for before, now in zip(_called_by(old), _called_by(new), strict=False):
        if _own_state(before) != _own_state(now):
            parts = _body(now)
            labels = [label for label, text in _body(before).items() if parts.get(label) != text]
            return _since(labels[0] if labels else "a function or class", before)
    return _since("a callee", old)


def _changed_under_numba(snapshot: Snapshot) -> str | None:
    """Name a global that has changed since numba compiled the function by itself.

    The IR of such a compile shows the globals, unless it came from numba's own disk cache.
    """
    for result in [*getattr(_inner(snapshot), "overloads", {}).values()]:
        if isinstance(result, CachedResult):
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
    """Whether a global has kept its value. Arrays are compared by content, as both are copies."""
    if new is old or type(new) is not type(old):
        return new is old or old is ir.UNDEFINED
    if isinstance(new, tuple):
        return len(new) == len(old) and all(map(_is_same, new, old))
    if hasattr(new, "tobytes"):
        return bool(new.shape == old.shape and values.contents(new) == values.contents(old))
    return isinstance(new, (int, float, complex, str, bytes)) and repr(new) == repr(old)


def _since(label: str, snapshot: Snapshot) -> str:
    return f"{label} has changed since numba first compiled `{snapshot.__name__}`"
