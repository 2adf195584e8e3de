"""Keeps code from numba's own disk cache away from extension code that runs during a compile.

Such code may call a jitted function from Python, and put the result into the code that it makes.
numba's cache can be stale, so where the function has code from there, its clone is called instead.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from numba.core.compiler import CompileResult
from numba.core.registry import CPUDispatcher

from warmjit._numba.compiler.session import current_session


@contextlib.contextmanager
def redirected() -> Iterator[None]:
    """Watch the calls of numba's dispatchers during the block. Hold numba's compiler lock.

    Unlike the other hooks this one is removed again, because it slows down every call.
    """
    if "__call__" in vars(CPUDispatcher):
        yield
        return
    CPUDispatcher.__call__ = _call
    try:
        yield
    finally:
        del CPUDispatcher.__call__


def _call(dispatcher: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (session := current_session()) and _has_loaded_code(dispatcher):
        dispatcher = session.clone_of(dispatcher)
        session.depend_on(dispatcher.py_func)
    return super(CPUDispatcher, dispatcher).__call__(*args, **kwargs)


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
