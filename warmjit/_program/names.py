"""What a function's names stand for, and what a class among them means to compiled code."""

from __future__ import annotations

import builtins
import enum
from types import FunctionType, ModuleType
from typing import Any

from warmjit._base.imports import imported
from warmjit._numba import plugins
from warmjit._program import constants, library
from warmjit._program.function import Function, is_jitted

MISSING = object()


def closure_of(function: FunctionType) -> dict[str, Any]:
    """The cells that are filled, by name."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:
            continue
    return found


def look_up(function: Function, name: str) -> Any:
    py_func = function.py_func
    if name in py_func.__code__.co_freevars:
        value = closure_of(py_func).get(name, MISSING)
    else:
        value = py_func.__globals__.get(name, getattr(builtins, name, MISSING))
    if function.frozen and name == function.name:
        # It compiles while it is decorated, when its name is unbound or means an earlier version.
        other: Any = getattr(value, "py_func", None) if is_jitted(value) else None
        redefined = other not in (None, py_func) and other.__globals__ is py_func.__globals__
        if value is MISSING or value is py_func or (redefined and other.__name__ == name):
            return function.wrapper
    return value


def class_traits(kind: Any) -> tuple[Any, ...]:
    """All that compiled code can depend on in a class; nothing if we cannot know."""
    if issubclass(kind, enum.Enum):
        members = tuple((name, member.value) for name, member in kind.__members__.items())
        return "enum", issubclass(kind, enum.IntEnum), members
    if constants.is_named_tuple_class(kind):
        return "named tuple", kind._fields, kind.__new__.__defaults__
    if constants.is_frozen_dataclass(kind):
        return "dataclass", constants.field_names(kind)
    return ("exception",) if issubclass(kind, BaseException) else ()


def is_namespace(value: object) -> bool:
    if not isinstance(value, type):
        return isinstance(value, ModuleType)
    return not (library.library_name(value) or class_traits(value) or is_extended(value))


def is_extended(kind: type) -> bool:
    """Whether numba's extension API gives a meaning to this class of the user's."""
    plugins.activate_for(kind)
    if not imported("numba"):
        return False
    from warmjit._numba.extensions.registry import is_known_class

    return is_known_class(kind)
