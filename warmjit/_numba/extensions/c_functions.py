"""Describes the C functions that extension code can reach, and notices when it calls one.

Compiled code depends only on a C function's signature. Extension code is Python, so it could also
read the object's attributes, or call it. The attributes are in the fingerprint. The result of a
call is in none, so code from a compile that made such a call is not stored.
"""

from __future__ import annotations

import contextlib
import ctypes
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from warmjit._program import cython_exports, library, pointers, values

_CTYPES_FUNCTION: Any = ctypes._CFuncPtr  # type: ignore[attr-defined]
#: The ctypes functions that are in some fingerprint, by their ids.
_held: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class _Watch(threading.local):
    """The innermost compile that each thread is watching."""

    #: Where it collects its reasons not to store the code. None outside a compile.
    reasons: list[str] | None = None
    #: The classes of ctypes whose calls it has redirected.
    classes: list[type]


_watch = _Watch()


def parts_of(value: Any) -> tuple[Any, ...] | None:
    """Return what makes up the fingerprint of a C function or its class, and otherwise None.

    An object with a `__wrapper_address__` of the user's is read like any other Python object.
    """
    if values.is_ffi(value):
        return ("FFI",)
    if type(value) is type(_CTYPES_FUNCTION) and value.__module__ == "ctypes":
        return "prototype", *map(vars(value).get, ("_flags_", "_restype_", "_argtypes_"))
    if isinstance(value, values.Callback) or library.is_numba_callback(value):
        with contextlib.suppress(TypeError):  # ctypes lacks one of its types.
            _hold(value.ctypes)
        return *pointers.describe(value), value.__wrapped__
    if isinstance(value, _CTYPES_FUNCTION):
        _hold(value)
    elif not (values.is_cffi(value) and values.is_c_function(value)):
        return None
    attributes = tuple(sorted(getattr(value, "__dict__", {}).items()))
    exports = cython_exports.names_of(pointers.address_of(value))
    return *pointers.describe(value), exports, attributes


@contextlib.contextmanager
def watching_calls(reasons: list[str]) -> Iterator[None]:
    """Add to `reasons` if this thread calls an extension's ctypes function in the block.

    Call it with numba's compiler lock held.
    """
    outer = _watch.reasons, getattr(_watch, "classes", [])
    _watch.reasons, _watch.classes = reasons, []
    try:
        for function in _held_functions():
            _redirect_calls(type(function))
        yield
    finally:
        for kind in _watch.classes:
            del kind.__call__
        _watch.reasons, _watch.classes = outer


def _hold(function: Any) -> None:
    _held[id(function)] = function
    if _watch.reasons is not None:
        _redirect_calls(type(function))


def _held_functions() -> list[Any]:
    return [each for reference in _held.valuerefs() if (each := reference()) is not None]


def _redirect_calls(kind: Any) -> None:
    """Have each call of an instance go through `_call`. No tracer sees a call through ctypes."""
    if "__call__" not in vars(kind):
        _watch.classes.append(kind)
        kind.__call__ = _call


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _watch.reasons is not None:
        if pointers.address_of(function) in map(pointers.address_of, _held_functions()):
            _watch.reasons.append("an extension calls a C function while it compiles")
    return _CTYPES_FUNCTION.__call__(function, *args, **kwargs)
