"""Has numba ask the cache wherever Python asks numba for code.

What numba compiles in the course of another compile is left to it: that is the callee of a function
which is excluded or cannot be cached, and it needs code that can be linked.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from numba.core import caching, ccallback, sigutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.np.ufunc import dufunc, parallel, ufuncbuilder

from warmjit._api.adoption import scope
from warmjit._base.imports import import_whole
from warmjit._base.post_import import when_imported
from warmjit._base.protection import protected
from warmjit._numba.adoption.results import Stored


def install() -> None:
    caching.Cache.__getattr__ = functools.partialmethod(_finish_cache, caching.Cache.__init__)
    _wrap(caching.Cache, "__init__", _start_cache)
    for name in ("load_overload", "save_overload", "flush"):
        _wrap(caching.Cache, name, _unless_adopted)
    _wrap(CPUDispatcher, "compile", _compile)
    _wrap(CPUDispatcher, "recompile", _recompile)
    _wrap(CPUDispatcher, "disable_compile", _confine)
    _wrap(CPUDispatcher, "get_overload", _linkable)
    _wrap(CPUDispatcher, "get_compile_result", _compile_result)
    _wrap(ccallback.CFunc, "compile", _compile_callback)
    _wrap(dufunc.DUFunc, "_compile_for_argtys", _add_loop)
    _wrap(ufuncbuilder._BaseUFuncBuilder, "add", _add_to_builder)
    for builder in (ufuncbuilder.UFuncBuilder, ufuncbuilder.GUFuncBuilder):
        _wrap(builder, "build", _build_loop)
    for builder in (parallel.ParallelUFuncBuilder, parallel.ParallelGUFuncBuilder):
        _wrap(builder, "build", _build_loop)
    when_imported("numba.experimental.function_type", _install_addresses)


def _install_addresses(module: Any) -> None:
    _wrap(module, "_get_wrapper_address", functools.partial(_address, "c"))
    _wrap(module, "_get_jit_address", functools.partial(_address, "numba"))


def _wrap(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """`replacement` gets numba's own function first."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    setattr(owner, name, hooked)


def _lookups() -> Any:
    """A program that compiles nothing never imports that module."""
    return import_whole("warmjit._api.adoption.lookups")


def _is_ours(py_func: Any, sig: Any) -> bool:
    if global_compiler_lock.is_locked() and not _is_field_getter(py_func):
        return False
    return scope.covers(py_func, sigutils.normalize_signature(sig)[0])


def _is_field_getter(py_func: Any) -> bool:
    """Of a jitclass. They are for Python, but a cold run makes them in the course of a compile."""
    return py_func.__module__ is None and py_func.__name__ == "accessor"


def _start_cache(method: Any, cache: Any, py_func: Any) -> None:
    """Merely making one of numba's creates its folder, and fails for a function with no file."""
    if scope.covers(py_func):
        vars(cache).update(_py_func=py_func, _name=repr(py_func), _enabled=True, _is_put_off=True)
    else:
        method(cache, py_func)


def _finish_cache(cache: Any, method: Any, name: str) -> Any:
    if name in ("_impl", "_cache_path", "_cache_file") and vars(cache).pop("_is_put_off", False):
        is_enabled = cache._enabled
        method(cache, cache._py_func)
        cache._enabled = is_enabled
    return object.__getattribute__(cache, name)


def _unless_adopted(method: Any, cache: Any, *args: Any, **kwargs: Any) -> Any:
    if scope.covers(cache._py_func) and "_is_numbas" not in vars(cache):
        return None
    return method(cache, *args, **kwargs)


def _compile(method: Any, stock: Any, sig: Any) -> Any:
    if type(stock).__module__.startswith("warmjit."):
        return method(stock, sig)
    if type(stock) is not CPUDispatcher:  # A subclass may compile in a way of its own.
        stock._cache._is_numbas = True
    if not stock._can_compile or not _is_ours(stock.py_func, sig):
        return method(stock, sig)
    return protected(_lookups().add_overload, stock, sig, method)


def _recompile(method: Any, stock: Any) -> Any:
    from warmjit._numba.adoption import history

    history.forget(stock)
    return method(stock)


def _confine(method: Any, stock: Any, val: bool = True) -> Any:
    """In numba, the signatures that its callers have needed would be among those that it keeps."""
    if val:
        from warmjit._numba.adoption import history

        history.compile_callers(stock)
    return method(stock, val)


def _linkable(method: Any, stock: Any, sig: Any) -> Any:
    """numba's compiler finds a callee's library by its entry point."""
    result = stock.overloads.get(tuple(sigutils.normalize_signature(sig)[0]))
    if isinstance(result, Stored) and global_compiler_lock.is_locked():
        return result.compiled().entry_point
    return method(stock, sig)


def _compile_result(method: Any, stock: Any, sig: Any) -> Any:
    if tuple(sig.args) not in stock.overloads and stock._can_compile:
        stock.compile(sig)
    result = stock.overloads.get(tuple(sig.args))
    if isinstance(result, Stored):
        if result.signature.return_type == sig.return_type:
            return result
        stock.targetctx.refresh()  # numba compares their data models, which a hit has not loaded.
    return method(stock, sig)


def _address(convention: str, function: Any, callee: Any, sig: Any) -> Any:
    if type(callee) is CPUDispatcher and sig.is_precise():
        result = callee.get_compile_result(sig)
        if isinstance(result, Stored) and (address := result.address(convention)):
            return address
    return function(callee, sig)


def _compile_callback(method: Any, stock: Any) -> Any:
    if not _is_ours(stock._pyfunc, stock._sig):
        return method(stock)
    return protected(_lookups().build_callback, stock, method)


def _add_loop(method: Any, stock: Any, argtys: Any, return_type: Any = None) -> Any:
    is_known = any(argtys == each.args for each in [*stock._dispatcher.overloads])
    if is_known or stock._frozen or not _is_ours(stock._dispatcher.py_func, argtys):
        return method(stock, argtys, return_type)
    return protected(_lookups().add_loop, stock, argtys, return_type, method)


def _add_to_builder(method: Any, builder: Any, sig: Any = None) -> Any:
    if sig is None or not _is_ours(builder.py_func, sig):
        return method(builder, sig)
    return protected(_lookups().add_to_builder, builder, sig, method)


def _build_loop(method: Any, builder: Any, cres: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(cres, Stored):
        return cres.loop_types, cres.served.code.entry_point, cres.served.code
    return method(builder, cres, *args, **kwargs)
