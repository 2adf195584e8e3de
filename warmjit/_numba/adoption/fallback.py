"""Leaves to numba the signatures that the cache cannot supply, and reports them.

Such a function keeps numba's own disk cache, if it has asked for one. Where it took a compile to
find that the code cannot be stored, that code goes into numba's cache, so nothing compiles twice.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable
from typing import Any, Literal

from warmjit._base.protection import unprotected
from warmjit._numba import compiler_lock, dispatchers, environment
from warmjit._numba.adoption import disk_cache, history
from warmjit._numba.adoption.interface import (
    CachedCode,
    CodeCache,
    LeftToNumba,
    PendingLookup,
    Unserved,
)
from warmjit._program import values
from warmjit._program.program import Program

_Types = tuple[Any, ...]


def takes_over(
    cache: CodeCache, original: Any, args: _Types, lookup: PendingLookup, compiled: CachedCode
) -> bool:
    """Whether numba's cache can store code that warmjit's could not. If not, this warns."""
    library, program = compiled.built.result.library, lookup.request.program
    if _usable_cache(original) and disk_cache.can_hold(args, library):
        return True
    reason = str(compiled.uncacheable_reason)
    cache.warn(
        _describe(original, args, reason, program), _use_of_numbas_cache(original, args, library)
    )
    if disk_cache.is_asked_for(program.snapshots[1:]):  # numba can at least load those callees.
        lookup.leave_reminder(reason, compiled.entry)
    return False


def leave_to_numba(
    cache: CodeCache, original: Any, args: _Types, why: Unserved, with_numba: Callable[[], Any]
) -> Any:
    """Do `with_numba`, which loads or compiles a signature, and return or raise what it does."""
    program = why.lookup.request.program if why.lookup else None
    left = _describe(original, args, environment.reason_to_compile() or why.reason, program)
    loaded = _load(cache, original, args, left, why.compiled, with_numba)
    result, is_loaded = loaded or (_compile(cache, original, left, with_numba), False)
    if why.compiled or not is_loaded:
        cache.warn(left, _use_of_numbas_cache(original, args, _latest_library(original)))
    with contextlib.suppress(Exception):  # No fault of the cache may fail the program.
        if why.lookup and program:
            history.remember(program, None)
            if why.needs_reminder and disk_cache.is_asked_for(program.snapshots):
                why.lookup.leave_reminder(why.reason, why.compiled.entry if why.compiled else None)
    return result


def _load(
    cache: CodeCache,
    original: Any,
    args: _Types,
    left: LeftToNumba,
    compiled: CachedCode | None,
    with_numba: Callable[[], Any],
) -> tuple[Any, bool] | None:
    """Have numba load a signature from its own cache, or return None if it would compile.

    Return the result, and whether it was loaded. If that cache has the signature already, its code
    is used and not the `compiled` one, since that is what numba would run.
    """
    start = time.perf_counter()
    if not (numbas_cache := _usable_cache(original)):
        return None
    spare = compiled.built.result if compiled and _is_like_numbas(compiled) else None
    if spare and compiled and compiled.request.function.variadic:
        # A clone has its own type for `*args`, which the dispatcher would match with no call.
        spare = spare._replace(signature=spare.signature.replace(args=args))
    try:
        result, is_loaded = unprotected(disk_cache.load, numbas_cache, with_numba, spare)
    except disk_cache.NotStored:
        return None
    if not is_loaded:
        cache.run_uncached(left, lambda: None)
    elif not compiled:  # Otherwise it has been counted as a compile.
        cache.record_load(left, start)
    return result, is_loaded


def _is_like_numbas(compiled: CachedCode) -> bool:
    """Whether a clone's code can stand for numba's own in numba's cache.

    That cache holds code for this very CPU. And a block in object mode, or a type such as a
    generator's, would take the clone's private function along.
    """
    request, signature = compiled.request, str(compiled.built.result.signature)
    has_blocks = any(snapshot.reading.has_with for snapshot in request.program.snapshots)
    has_function = signature != values.without_addresses(signature)
    return not (request.cpu_level or has_blocks or has_function)


def _compile(
    cache: CodeCache, original: Any, left: LeftToNumba, with_numba: Callable[[], Any]
) -> Any:
    from warmjit._numba.compiler import timing

    def compile_it() -> Any:
        with timing.timed(dispatchers.dispatcher_of(original)):
            if left.program:
                with contextlib.suppress(Exception):  # No fault of the cache may fail the program.
                    history.compile_earlier_callers(left.program)
            return unprotected(with_numba)

    return cache.run_uncached(left, compile_it)


def _describe(original: Any, args: _Types, reason: str, program: Program | None) -> LeftToNumba:
    signature = [values.without_addresses(str(kind)) for kind in args]
    return LeftToNumba(_py_func(original), signature, reason, program)


def _py_func(original: Any) -> Any:
    return getattr(dispatchers.dispatcher_of(original), "py_func", None) or original._pyfunc


def _usable_cache(original: Any) -> Any:
    """Return the disk cache that numba can use for a function now, or None."""
    if numbas_cache := disk_cache.cache_of(original):
        with compiler_lock():  # numba uses its caches only under this lock.
            if disk_cache.is_usable(numbas_cache):
                return numbas_cache
    return None


def _latest_library(original: Any) -> Any:
    """Return the code that numba has just added to a function, or None if its cache refuses it."""
    results = [*getattr(dispatchers.dispatcher_of(original), "overloads", {}).values()]
    if not results:
        return getattr(original, "_library", None)
    is_storable = all(getattr(each, "can_cache", False) for each in results[-1].lifted)
    return results[-1].library if is_storable else None


def _use_of_numbas_cache(
    original: Any, args: _Types, library: Any
) -> Literal["used", "possible", "useless"]:
    """Say whether numba's cache has a function's code, or would have it under `cache=True`."""
    if library is None or not disk_cache.can_hold(args, library):
        return "useless"
    if disk_cache.cache_of(original):
        return "used" if _usable_cache(original) else "useless"
    # numba's key has a pickle of the closure, which may differ in each process.
    py_func = _py_func(original)
    has_file = os.path.isfile(py_func.__code__.co_filename)
    return "possible" if has_file and not py_func.__closure__ else "useless"
