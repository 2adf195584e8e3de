"""Gives numba's own disk cache, that of `cache=True`, to the functions that are left to numba.

A function that warmjit serves never reaches that cache, so the cache is set up only when numba
first uses it. A compilation session keeps it away from the code that goes into entries.
"""

from __future__ import annotations

import builtins
import contextlib
import copy
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from numba.core import caching, compiler, config, environment

from warmjit._numba import dispatchers
from warmjit._numba.environment import reason_to_compile
from warmjit._numba.thread_state import temporarily
from warmjit._program import values
from warmjit._program.snapshot import Snapshot

#: The attributes that the `__init__` of numba's disk cache sets only after creating its folder.
DEFERRED_FIELDS = ("_impl", "_cache_path", "_cache_file")
#: The attributes in which a cache keeps its deferred `__init__`, and that it is to be emptied.
_DEFERRED, _NEEDS_FLUSH = "_warmjit_deferred", "_warmjit_needs_flush"


class NotStored(Exception):
    """numba's cache lacks the code, and numba was not to compile it."""


class _Deferred(NamedTuple):
    """numba's `__init__` of a disk cache, and what it would have found if it had run at once."""

    init: Callable[[Any, Any], None]
    folder: str
    file_state: tuple[int, int] | None


class _Load:
    """One attempt to get a signature from a disk cache without compiling it."""

    def __init__(self, cache: Any, spare: Any) -> None:
        self.cache, self.spare = cache, spare
        self.is_done = False


class _Thread(threading.local):
    """What each thread is doing with numba's disk caches."""

    is_bypassing = False
    load: _Load | None = None


_thread = _Thread()


def defer(init: Callable[[Any, Any], None], cache: Any, py_func: Any) -> None:
    """Put off numba's `__init__`, which creates a folder, and fails for a function with no file."""
    vars(cache).update(_py_func=py_func, _name=repr(py_func), _enabled=True)
    vars(cache)[_DEFERRED] = _Deferred(init, config.CACHE_DIR, _file_state(py_func))


def set_up(cache: Any) -> None:
    """Run a cache's `__init__` if it was deferred. The cache is disabled if that fails."""
    if deferred := vars(cache).pop(_DEFERRED, None):
        is_enabled, cache._enabled = cache._enabled, False
        folder, config.CACHE_DIR = config.CACHE_DIR, deferred.folder
        try:
            deferred.init(cache, cache._py_func)
        finally:
            config.CACHE_DIR = folder
        # numba has just stamped the cache by the present file, which may hold other code by now.
        cache._enabled = is_enabled and deferred.file_state == _file_state(cache._py_func)


def flush(method: Callable[[Any], None], cache: Any) -> None:
    """Empty a cache. One that is not set up is emptied if numba ever uses it."""
    if _DEFERRED in vars(cache):
        vars(cache)[_NEEDS_FLUSH] = True
    elif hasattr(cache, "_cache_file"):
        method(cache)


def is_usable(cache: Any) -> bool:
    """Set up an adopted function's cache, and return whether numba may read and write it now."""
    if _thread.is_bypassing or reason_to_compile():
        return False
    with contextlib.suppress(RuntimeError, OSError):  # It has no file, or no folder can be written.
        set_up(cache)
    if cache._enabled and vars(cache).pop(_NEEDS_FLUSH, False):
        cache.flush()
    return bool(cache._enabled)


def bypassed() -> contextlib.AbstractContextManager[None]:
    """Have numba compile adopted functions in the block, whatever their caches hold."""
    return temporarily(_thread, "is_bypassing", True)


def is_bypassed() -> bool:
    """Whether this thread is inside a `bypassed` block."""
    return _thread.is_bypassing


def cache_of(original: Any) -> Any:
    """Return the disk cache of a function that asked for `cache=True`, or else None."""
    fields = vars(dispatchers.dispatcher_of(original))
    cache = fields.get("_cache") or fields.get("cache")
    return cache if isinstance(cache, caching.Cache) else None


def is_asked_for(snapshots: Iterable[Snapshot]) -> bool:
    """Whether any of these functions has `cache=True`."""
    return any(each.function.is_adopted and cache_of(each.function.wrapper) for each in snapshots)


def can_hold(args: Sequence[Any], library: Any) -> bool:
    """Whether numba could store code for these argument types, and find it in another process."""
    names = str(args)
    return names == values.without_addresses(names) and not library.has_dynamic_globals


def load(cache: Any, with_numba: Callable[[], Any], spare: Any = None) -> tuple[Any, bool]:
    """Call `with_numba`, but raise NotStored where numba would go on to compile.

    `spare` is a clone's compile result for the signature, which is stored if the cache has none.
    Return the result of the call, and whether it used the cache, as a subclass may not.
    """
    attempt = _Load(cache, spare)
    with temporarily(_thread, "load", attempt):
        return with_numba(), attempt.is_done


def load_overload(method: Callable[..., Any], cache: Any, sig: Any, context: Any) -> Any:
    """Do what numba's `method` does, and on a miss what `load` has asked for."""
    attempt = _thread.load
    result = method(cache, sig, context)
    if attempt is None or attempt.cache is not cache or attempt.is_done:
        return result
    if result is None and attempt.spare is not None:
        with contextlib.suppress(Exception):  # numba's own compile then meets the fault, or not.
            cache.save_overload(sig, _Storable.of(attempt.spare))
            result = method(cache, sig, context)
    if result is None:
        raise NotStored
    attempt.is_done = True
    return result


class _Storable(compiler.CompileResult):  # type: ignore[misc]
    """A clone's compile result, in a form that numba's cache can store.

    A clone's globals are no module's. numba would pickle them whole, and could not restore the
    environments that refer to them.
    """

    @staticmethod
    def of(result: Any) -> Any:
        """Return a copy of a compile result that refers to no clone's globals."""
        description = copy.copy(result.fndesc)
        description.global_dict = None
        changed = result._replace(fndesc=description, environment=_portable(result.environment))
        return _Storable._make(changed)

    def _find_referenced_environments(self) -> list[Any]:
        from warmjit._numba.compiler import libraries

        return [*map(_portable, libraries.environments(self.library))]


def _portable(original: Any) -> Any:
    """Return a copy of an environment without its globals, which only object mode would read."""
    result = environment.Environment(vars(builtins))
    result.env_name = original.env_name
    result.consts.extend(original.consts)
    return result


def _file_state(py_func: Any) -> tuple[int, int] | None:
    try:
        status = os.stat(py_func.__code__.co_filename)
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_size
