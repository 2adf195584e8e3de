"""Hooks that send each request from Python for numba's code to the cache.

What numba needs in the course of another compile gets no entry. That is the callee of a function
which is excluded or cannot be cached, and its caller needs code that can be linked. See `linking`.

Each hook gets the function of numba's that it replaces as its first argument.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any

from numba.core import sigutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from warmjit._base.imports import import_whole
from warmjit._base.post_import import when_imported
from warmjit._base.protection import protected
from warmjit._numba.adoption import disk_cache, overloads, scope
from warmjit._numba.adoption.results import CachedResult
from warmjit._numba.internals import Hooks
from warmjit._program import library

if TYPE_CHECKING:
    from warmjit._numba.adoption.interface import CodeCache

HOOKS = Hooks()
#: These are for a module that numba imports only when a function is used as a value.
ADDRESS_HOOKS = Hooks()

_DISK_CACHE = "numba.core.caching:Cache"
_DISPATCHER = "numba.core.registry:CPUDispatcher"
_FUNCTION_TYPE = "numba.experimental.function_type"

_get_cache: Callable[[], CodeCache]


def install(get_cache: Callable[[], CodeCache]) -> None:
    """Patch numba for the rest of the process. `get_cache` is first called at the first lookup."""
    global _get_cache
    _get_cache = functools.cache(get_cache)
    HOOKS.install()
    when_imported(_FUNCTION_TYPE, lambda _: ADDRESS_HOOKS.install())


def _serve(name: str, *args: Any) -> Any:
    """Call a function of `serving`. A program that needs no code never imports that module."""
    serving = import_whole("warmjit._numba.adoption.serving")
    return protected(lambda: getattr(serving, name)(_get_cache(), *args))


def _link(name: str, *args: Any) -> Any:
    """Call a function of `linking`, with numba's compiler lock held."""
    linking = import_whole("warmjit._numba.adoption.linking")
    return protected(lambda: getattr(linking, name)(_get_cache(), *args))


def _is_adopted(py_func: Any, sig: Any) -> bool:
    """Whether the cache is to supply this signature of a function."""
    is_for_python = scope.is_called_from_python(py_func) or _is_field_getter(py_func)
    if global_compiler_lock.is_locked() and not is_for_python:
        return False
    return scope.covers(py_func, sigutils.normalize_signature(sig)[0])


def _is_field_getter(py_func: Any) -> bool:
    """Whether Python reads a jitclass's field with it. A cold run makes these during a compile."""
    return py_func.__module__ is None and py_func.__name__ == "accessor"


# numba's own disk cache. Only a function that is left to numba comes as far as using it.


@HOOKS.replaces(f"{_DISK_CACHE}.__init__")
def _defer_disk_cache(init: Any, cache: Any, py_func: Any) -> None:
    if scope.covers(py_func):
        disk_cache.defer(init, cache, py_func)
    else:
        init(cache, py_func)


@HOOKS.replaces(f"{_DISK_CACHE}.__getattr__")
def _finish_disk_cache(_: None, cache: Any, name: str) -> Any:
    """Run a deferred `__init__` when one of the attributes that it sets is read."""
    if name in disk_cache.DEFERRED_FIELDS:
        disk_cache.set_up(cache)
    return object.__getattribute__(cache, name)


@HOOKS.replaces(f"{_DISK_CACHE}.load_overload")
def _load_overload(method: Any, cache: Any, sig: Any, target_context: Any) -> Any:
    if scope.covers(cache._py_func) and not disk_cache.is_usable(cache):
        return None
    return disk_cache.load_overload(method, cache, sig, target_context)


@HOOKS.replaces(f"{_DISK_CACHE}.save_overload")
def _save_overload(method: Any, cache: Any, sig: Any, data: Any) -> None:
    if not scope.covers(cache._py_func) or disk_cache.is_usable(cache):
        method(cache, sig, data)


@HOOKS.replaces(f"{_DISK_CACHE}.flush")
def _flush(method: Any, cache: Any) -> None:
    disk_cache.flush(method, cache)


# Dispatchers.


@HOOKS.replaces(f"{_DISPATCHER}.compile")
def _compile(method: Any, dispatcher: Any, sig: Any) -> Any:
    if type(dispatcher).__module__.startswith("warmjit."):  # It is a clone.
        return method(dispatcher, sig)
    if global_compiler_lock.is_locked():
        overloads.mark_as_callee(dispatcher)
    if dispatcher._can_compile and _is_adopted(dispatcher.py_func, sig):
        return _serve("add_overload", dispatcher, sig, method)
    if dispatcher._can_compile and _is_linked(dispatcher, sig):
        _link("add_callee", dispatcher, sig)
    return method(dispatcher, sig)


def _is_linked(dispatcher: Any, sig: Any) -> bool:
    """Whether a function is the user's, and is a callee that may have a record."""
    py_func, args = dispatcher.py_func, sigutils.normalize_signature(sig)[0]
    is_plain = (
        not dispatcher.targetoptions.get("no_cpython_wrapper") and type(py_func) is FunctionType
    )
    if not is_plain or args in dispatcher.overloads or library.is_toolchain(py_func):
        return False
    return (
        global_compiler_lock.is_locked()
        and not disk_cache.is_bypassed()
        and scope.covers(py_func, args)
    )


@HOOKS.replaces(f"{_DISPATCHER}.recompile")
def _recompile(method: Any, dispatcher: Any) -> Any:
    from warmjit._numba.adoption import history

    history.forget(dispatcher)
    return method(dispatcher)


@HOOKS.replaces(f"{_DISPATCHER}.disable_compile")
def _disable_compile(method: Any, dispatcher: Any, val: bool = True) -> Any:
    """First add the signatures that callers have needed, since in numba it would have them."""
    if val:
        from warmjit._numba.adoption import history

        history.compile_callers(dispatcher)
    return method(dispatcher, val)


@HOOKS.replaces(f"{_DISPATCHER}.get_overload")
def _get_linkable_overload(method: Any, dispatcher: Any, sig: Any) -> Any:
    """Give numba's compiler an entry point by which it can find the callee's library."""
    result = dispatcher.overloads.get(tuple(sigutils.normalize_signature(sig)[0]))
    if isinstance(result, CachedResult) and global_compiler_lock.is_locked():
        return _link("entry_point", result.served)
    return method(dispatcher, sig)


@HOOKS.replaces(f"{_DISPATCHER}.get_compile_result")
def _get_compile_result(method: Any, dispatcher: Any, sig: Any) -> Any:
    """Return a cached result at once if it has the return type that is asked for."""
    if tuple(sig.args) not in dispatcher.overloads and dispatcher._can_compile:
        dispatcher.compile(sig)
    result = dispatcher.overloads.get(tuple(sig.args))
    if isinstance(result, CachedResult):
        if result.signature.return_type == sig.return_type:
            return result
        # numba compares the two types' data models, which a hit has not loaded.
        dispatcher.targetctx.refresh()
    return method(dispatcher, sig)


# Functions that compiled code gets as values, and `cfunc`.


@ADDRESS_HOOKS.replaces(f"{_FUNCTION_TYPE}:_get_wrapper_address")
def _get_c_address(function: Any, callee: Any, sig: Any) -> Any:
    return _cached_address("c", callee, sig) or function(callee, sig)


@ADDRESS_HOOKS.replaces(f"{_FUNCTION_TYPE}:_get_jit_address")
def _get_numba_address(function: Any, callee: Any, sig: Any) -> Any:
    return _cached_address("numba", callee, sig) or function(callee, sig)


def _cached_address(convention: str, callee: Any, sig: Any) -> int | None:
    if type(callee) is CPUDispatcher and sig.is_precise():
        result = callee.get_compile_result(sig)
        if isinstance(result, CachedResult):
            return result.address(convention)
    return None


@HOOKS.replaces("numba.core.ccallback:CFunc.compile")
def _compile_callback(method: Any, callback: Any) -> Any:
    if not _is_adopted(callback._pyfunc, callback._sig):
        return method(callback)
    return _serve("build_callback", callback, method)


# Ufuncs.


@HOOKS.replaces("numba.np.ufunc.dufunc:DUFunc._compile_for_argtys")
def _add_loop(method: Any, ufunc: Any, argtys: Any, return_type: Any = None) -> Any:
    is_known = any(argtys == each.args for each in [*ufunc._dispatcher.overloads])
    if is_known or ufunc._frozen or not _is_adopted(ufunc._dispatcher.py_func, argtys):
        return method(ufunc, argtys, return_type)
    return _serve("add_loop", ufunc, argtys, return_type, method)


@HOOKS.replaces("numba.np.ufunc.ufuncbuilder:_BaseUFuncBuilder.add")
def _add_to_builder(method: Any, builder: Any, sig: Any = None) -> Any:
    if sig is None or not _is_adopted(builder.py_func, sig):
        return method(builder, sig)
    return _serve("add_to_builder", builder, sig, method)


@HOOKS.replaces(
    "numba.np.ufunc.ufuncbuilder:UFuncBuilder.build",
    "numba.np.ufunc.ufuncbuilder:GUFuncBuilder.build",
    "numba.np.ufunc.parallel:ParallelUFuncBuilder.build",
    "numba.np.ufunc.parallel:ParallelGUFuncBuilder.build",
)
def _build_loop(method: Any, builder: Any, cres: Any, *args: Any, **kwargs: Any) -> Any:
    """Return a loop's type numbers, its address, and the object that keeps its code alive."""
    if isinstance(cres, CachedResult):
        return cres.loop_types, cres.served.code.entry_point, cres.served.code
    return method(builder, cres, *args, **kwargs)
