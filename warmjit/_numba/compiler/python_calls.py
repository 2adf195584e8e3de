"""Watches the jitted functions that extension code calls from Python during a compile.

Such code may put the result into the code that it makes. numba's disk cache can be stale, so where
the function has code from there, its clone is called instead. An adopted function gets its code
from warmjit's cache, as it would outside a compile, since a hit may make the same call. If the
function already has code that is uncached or has older globals, the outer compile is not stored.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from numba.core.compiler import CompileResult
from numba.core.registry import CPUDispatcher

from warmjit._numba import dispatchers
from warmjit._numba.adoption import history, scope
from warmjit._numba.adoption.results import CachedResult
from warmjit._numba.compiler.clones import Clone
from warmjit._numba.compiler.session import CompilationSession, current_session
from warmjit._numba.extensions import conditions
from warmjit._numba.extensions.registry import Topic
from warmjit._program.freezing import Describer
from warmjit._program.program import Program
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
    if _has_loaded_code(dispatcher):
        dispatcher = session.clone_of(dispatcher)
        session.depend_on(dispatcher.py_func)
    elif not isinstance(dispatcher, Clone) and dispatcher not in session.called_from_python:
        session.called_from_python.add(dispatcher)
        if dispatcher.overloads and (reason := _fault_of_earlier_code(dispatcher, describer)):
            session.uncacheable_reasons.append(reason)
    try:
        with scope.called_from_python(dispatcher.py_func):
            return super(CPUDispatcher, dispatcher).__call__(*args, **kwargs)
    finally:
        _depend_on_entries(dispatcher, session)


def _depend_on_entries(dispatcher: Any, session: CompilationSession) -> None:
    """Have the compile under way depend on each extension that shaped a dispatcher's entries."""
    for result in [*dispatcher.overloads.values()]:
        if isinstance(result, CachedResult) and result.is_alive:
            entry = result.served.entry
            log = session.depend_on(entry.key)
            if not log.queries:
                stored = entry.artifacts["questions"]
                log.queries |= {
                    (Topic(subject), query) for subject, query in conditions.every(stored)
                }
                session.history.tags_of_callees |= conditions.tags_of(stored)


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


def _has_loaded_code(dispatcher: Any) -> bool:
    """Whether any code of a dispatcher, or of its callees, came from numba's disk cache."""
    results = [*dispatcher.overloads.values()]
    libraries = [result.library for result in results if type(result) is CompileResult]
    seen = {*libraries}
    for library in libraries:
        if library._disable_inspection:
            return True
        libraries += [linked for linked in library._linking_libraries if linked not in seen]
        seen.update(library._linking_libraries)
    return False
