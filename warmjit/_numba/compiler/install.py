"""Installs all of the compiler's hooks and extensions in numba."""

from __future__ import annotations

import functools

from warmjit._base.protection import protected
from warmjit._numba import compiler_lock, threads
from warmjit._numba.compiler import (
    arrays,
    literals,
    lowering,
    pipeline,
    pointers,
    query_hooks,
    session_hooks,
)

HOOK_SETS = [
    each.HOOKS for each in (session_hooks, query_hooks, arrays, pointers, literals, lowering)
]


def install() -> None:
    """Patch numba, unless that has been done. The patches stay for the life of the process.

    It takes numba's compiler lock, so no other thread's compile meets only some of the hooks.
    """
    protected(_install_with_lock)


def _install_with_lock() -> None:
    with compiler_lock():
        _install_once()


@functools.cache
def _install_once() -> None:
    for hooks in HOOK_SETS:
        hooks.install()
    literals.register()
    pipeline.register()
    threads.guard_numbas_pool()  # Code that cannot be stored runs as numba has linked it.
