"""Watches the jitted functions that extension code calls from Python during a compile.

Such code may put the result into the code that it makes. No key describes what numba has compiled
or loaded for itself, so where the function has such code, its clone is called instead. An adopted
function gets its code from warmjit's cache, as it would outside a compile, since a hit may make the
same call. The outer compile then depends on the extensions that shaped that code, and is not stored
if that code is uncached or has older globals. The same goes for a `@jit` function.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from numba.core.compiler import CompileResult
from numba.core.registry import CPUDispatcher

from warmjit._cache.entry_file import StoredEntry
from warmjit._numba import dispatchers
from warmjit._numba.adoption import history, scope
from warmjit._numba.adoption.results import CachedResult
from warmjit._numba.compiler.clones import Clone
from warmjit._numba.compiler.session import CompilationSession, current_session
from warmjit._numba.extensions import stored_queries
from warmjit._program.freezing import Describer
from warmjit._program.function import Jitted
from warmjit._program.program import Program, Reach
from warmjit._program.snapshot import Snapshot
from warmjit._program.values import Uncacheable


@contextlib.contextmanager
def redirected(describer: Describer) -> Iterator[None]:
    """Watch the calls of numba's dispatchers during the block. Hold numba's compiler lock.

    Unlike the other hooks this one is removed again, because it slows down every call.
    """
    if "__call__" in vars(CPUDispatcher):
        yield
        return
    CPUDispatcher.__call__ = functools.partialmethod(_call, describer)
    try:
        yield
    finally:
        del CPUDispatcher.__call__


def _call(dispatcher: Any, describer: Describer, /, *args: Any, **kwargs: Any) -> Any:
    if (session := current_session()) is None:
        return super(CPUDispatcher, dispatcher).__call__(*args, **kwargs)
    has_numbas_code = CompileResult in map(type, [*dispatcher.overloads.values()])
    if has_numbas_code and not isinstance(dispatcher, Clone):
        dispatcher = session.clone_of(dispatcher)
        session.depend_on(dispatcher.py_func)
    elif not isinstance(dispatcher, Clone) and dispatcher not in session.called_from_python:
        session.called_from_python.add(dispatcher)
        if dispatcher.overloads and (reason := _fault_of_earlier_code(dispatcher, describer)):
            session.uncacheable_reasons.append(reason)
    if isinstance(dispatcher, Clone):
        dispatcher.make_callable()
    try:
        with scope.called_from_python(dispatcher.py_func):
            return super(CPUDispatcher, dispatcher).__call__(*args, **kwargs)
    finally:
        _depend_on_entries(dispatcher, session)


def _depend_on_entries(dispatcher: Any, session: CompilationSession) -> None:
    """Have the compile under way depend on each extension that shaped a dispatcher's entries."""
    for result in [*dispatcher.overloads.values()]:
        if isinstance(result, CachedResult) and result.is_alive:
            _depend_on(result.served.entry, session)


def _depend_on(entry: StoredEntry, session: CompilationSession) -> None:
    log = session.depend_on(entry.key)
    if not log.restored:
        stored = entry.artifacts["questions"]
        log.restored.update(stored_queries.every(stored))
        session.history.tags_of_callees |= stored_queries.tags_of(stored)


def held_specializations(program: Reach) -> list[Any]:
    """Return the code that is in use of each `@jit` function that a compile's extensions hold."""
    held = (each for group in program.referents.values() for each in group)
    tables = [vars(each).get("_table") for each in held if isinstance(each, Jitted)]
    return [each for table in tables if table for each in table.in_use()]


def depend_on_own_functions(program: Program, session: CompilationSession) -> bool:
    """Depend on the code of each `@jit` function that a compile's extensions hold, if it has any.

    No hook sees their calls, so each may have been called. Return whether there is such code, and
    raise Uncacheable if no key that is made now describes it.
    """
    found = held_specializations(program)
    for each in found:
        old = each.lookup.request.program
        if old.root.function.target != "cpu":
            continue
        if reason := each.outcome.uncacheable_reason:
            raise Uncacheable(reason)
        if _bodies(old) != _bodies(Program(old.root.function, program.describer)):
            raise Uncacheable(f"an extension holds `{old.root.__name__}`, which has older globals")
        _depend_on(each.stored, session)
    return bool(found)


def _bodies(program: Program) -> list[list[tuple[str, str]]]:
    """Describe the code and globals of a program's function, and of the callees that it names."""
    snapshots = [program.root]
    for snapshot in snapshots:
        links = snapshot.links[: snapshot.body[1]]
        callees = dict.fromkeys(link for link in links if type(link) is Snapshot)
        snapshots += [each for each in callees if each not in snapshots]
    return [[*each.parts.items()][: each.body[0]] for each in snapshots]


def _fault_of_earlier_code(dispatcher: Any, describer: Describer) -> str | None:
    """Say why no key made now describes the code that a dispatcher already has, if none does."""
    for result in [*dispatcher.overloads.values()]:
        if isinstance(result, CachedResult) and result.is_alive:
            if reason := result.served.uncacheable_reason:
                return reason
    try:
        program = Program(dispatchers.function_of(dispatcher, True), describer)
    except Uncacheable:
        return None
    program.add("function", dispatcher)  # As for a callee, all of its earlier code then counts.
    return history.find_change(program)
