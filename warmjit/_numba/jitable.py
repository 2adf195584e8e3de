"""Recognizes the functions that have been given to `register_jitable`, which kernels can call."""

from __future__ import annotations

import sys
from types import FunctionType

#: The modules that hold the registrations of numba's `register_jitable` and of numba.cuda's.
_HOMES = ("numba.core.typing.templates", "numba.cuda.typing.templates")


def is_registered(function: FunctionType) -> bool:
    """Whether a function is registered as its own implementation, and has no other overload."""
    registries = (getattr(sys.modules.get(home), "builtin_registry", None) for home in _HOMES)
    overloads = [
        getattr(template, "_overload_func", None)
        for registry in filter(None, registries)
        for value, kind in registry.globals
        if value is function
        for template in getattr(kind, "templates", [None])
    ]
    names = [getattr(each, "__qualname__", "") for each in overloads]
    return bool(names) and all(name.startswith("register_jitable.") for name in names)
