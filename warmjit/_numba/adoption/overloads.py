"""Adds a cached result to a numba dispatcher, if possible without waiting for any compile.

numba changes a dispatcher's overloads only under its compiler lock, which another thread may hold
for seconds. But a compile reads or adds a callee's overloads only after calling the callee's
`compile`, and warmjit's compiles call clones. So the lock is needed only for a dispatcher that one
of numba's own compiles has called.
"""

from __future__ import annotations

import _thread
import os
import weakref
from collections.abc import Callable
from typing import Any

from warmjit._numba import compiler_lock

#: An attribute of each dispatcher that a compile has called.
_IS_CALLEE = "_warmjit_is_callee"
_FINALIZER = "_warmjit_finalizer"

#: Keeps a dispatcher from becoming a callee while a result is being added to it.
_lock: Any = _thread.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lock._at_fork_reinit)


def mark_as_callee(dispatcher: Any) -> None:
    """Record that the compile under way on this thread is about to use a dispatcher's overloads."""
    with _lock:
        vars(dispatcher)[_IS_CALLEE] = True


def add(dispatcher: Any, result: Any) -> None:
    """Add a cached result, unless numba has compiled its signature meanwhile for some caller."""
    with _lock:
        if _IS_CALLEE not in vars(dispatcher):
            _add_if_new(dispatcher, result)
            return
    with compiler_lock():
        _add_if_new(dispatcher, result)


def _add_if_new(dispatcher: Any, result: Any) -> None:
    if result.args not in dispatcher.overloads:
        dispatcher.add_overload(result)
        _move_finalizer(dispatcher)


class _Finalizer:
    """Calls a function when it is destroyed."""

    def __init__(self, finalize: Callable[[], object]) -> None:
        self._finalize = finalize

    def __del__(self) -> None:
        self._finalize()


def _move_finalizer(dispatcher: Any) -> None:
    """Move a dispatcher's finalizer from Python's global table onto the dispatcher.

    The finalizer refers to the compile results. Cached results refer to the dispatcher, which would
    therefore never be freed.
    """
    for reference in weakref.getweakrefs(dispatcher):
        finalizer = reference.__callback__
        if isinstance(finalizer, weakref.finalize) and (parts := finalizer.peek()):
            if getattr(parts[1], "__module__", None) == "numba.core.dispatcher":
                finalizer.detach()
                vars(dispatcher)[_FINALIZER] = _Finalizer(parts[1])
