"""Tells numba's own registrations from those of other code.

It does not import numba, so it can be used while numba is being imported.
"""

from __future__ import annotations

import functools
import sys
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from warmjit._numba.module_digests import LIBRARIES
from warmjit._program import library
from warmjit._program.snapshot import closure_of

#: The kinds of attribute through which a template can hold code.
_CODE = (FunctionType, staticmethod, classmethod, functools.partial)
# numba registers these by itself, once the template that they serve is first used.
_DERIVED = ("_OverloadAttributeTemplate.", "_OverloadMethodTemplate.")
#: For each module that defines functions of the libraries, the module that users take them from.
_HOMES = {
    **{name: name for name in LIBRARIES if name != "builtins"},
    "_heapq": "heapq",
    "_operator": "operator",
    "numpy.random.mtrand": "numpy.random",
}


def subject_of(key: Any) -> str | None:
    """Return the subject of queries about something callable, or None if it is the user's."""
    if isinstance(key, str):
        return f"function {key}"
    if isinstance(key, tuple):  # A type and the name of one of its methods.
        return f"method {key[-1]}"
    if not isinstance(key, (type, FunctionType)) and library.is_numba_type(key):
        key = type(key)
    name = library.library_name(key) or _displaced_name(key)
    # Before NumPy 2.2, a random function whose place a patch has taken is found in this module.
    return f"function {name.replace('.random.mtrand.', '.random.')}" if name else None


def _displaced_name(value: Any) -> str | None:
    """Return the name of a library's function or class whose place a monkeypatch has taken."""
    owner = getattr(value, "__self__", None)
    if isinstance(value, (BuiltinFunctionType, MethodType)) and not isinstance(owner, ModuleType):
        module = type(owner).__module__  # The functions of `random` are methods of one generator.
    elif isinstance(value, (FunctionType, type)):
        module = value.__module__ if library.is_toolchain(value) else ""
    else:
        module = getattr(value, "__module__", "") if library.is_toolchain(type(value)) else ""
    home, name = _HOMES.get(module), getattr(value, "__name__", None)
    is_library_name = home in sys.modules and name in vars(sys.modules[home or ""])
    return f"{home}.{name}" if is_library_name else None


def is_foreign(value: Any, depth: int = 3) -> bool:
    """Whether a function or template is from outside numba, or wraps one that is."""
    inner: Any = ()
    if isinstance(value, (staticmethod, classmethod)):
        return is_foreign(value.__func__, depth)
    if isinstance(value, functools.partial):
        inner = (value.func, *value.args)
    elif isinstance(value, FunctionType):
        if not library.is_toolchain(value):
            return True
        inner = closure_of(value).values() if value.__closure__ else ()
    elif isinstance(value, type):
        if not all(map(library.is_toolchain, value.__mro__)):
            return True
        if is_template(value):
            inner = [v for name, v in vars(value).items() if name != "key" and type(v) in _CODE]
    elif callable(value):
        return not library.is_toolchain(type(value))
    return depth > 0 and any(is_foreign(item, depth - 1) for item in inner)


def is_template(kind: type) -> bool:
    """Whether this class is one of those through which numba types a call or an attribute."""
    names = ("FunctionTemplate", "AttributeTemplate")
    return any(library.is_numba_class(base, *names) for base in kind.__mro__)


def is_foreign_type(kind: Any) -> bool:
    """Whether this numba type, or class of types, was defined outside numba."""
    return not library.is_toolchain(kind if isinstance(kind, type) else type(kind))


def is_derived(code: Any) -> bool:
    """Whether the template of an overloaded method or attribute made this lowering rule.

    A template does so when numba first uses it, and its own fingerprint covers the rule.
    """
    if isinstance(code, FunctionType):
        code = closure_of(code).get("real_impl", code)
    name = getattr(code, "__qualname__", "")
    held = [*closure_of(code).values()] if isinstance(code, FunctionType) else []
    if len(held) == 1 and isinstance(held[0], type) and hasattr(held[0], "_attr"):
        makers = [f"{base.__qualname__}." for base in held[0].__mro__ if is_template(base)]
        return bool(name.startswith(tuple(makers)))
    return bool(name.startswith(_DERIVED))
