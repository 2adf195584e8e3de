"""Fills numba's registries after a hit, once a program first uses them.

numba fills them at its first compile, and programs rely on that afterwards. A hit compiles nothing,
and filling them would take longer than all of a warm start.
"""

from __future__ import annotations

import functools
import importlib
from typing import Any

from numba.core.compiler_lock import global_compiler_lock
from numba.core.datamodel import default_manager
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from warmjit._base.protection import protected

_TYPING_METHODS = """explain_function_type resolve_function_type resolve_getattr resolve_setattr
    resolve_value_type""".split()
#: The methods that need the registries, each with numba's one instance of its class.
_METHODS = [(cpu_target.typing_context, name) for name in _TYPING_METHODS]
_METHODS += [(rtsys, "_init_guard")]


@functools.cache
def fill_on_demand() -> None:
    """Hook the methods that need the registries. The first call of one removes all the hooks."""
    importlib.import_module("numba.experimental.function_type")  # It tells `typeof` of `cfunc`.
    for owner, name in _METHODS:
        setattr(owner, name, functools.partial(_fill_and_call, owner, name))
    default_manager.lookup = _look_up_model


def _fill_and_call(owner: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    protected(_fill)
    return getattr(owner, name)(*args, **kwargs)


def _look_up_model(kind: Any) -> Any:
    """Return a type's data model. The registries are filled only if it is missing."""
    try:
        return type(default_manager).lookup(default_manager, kind)
    except KeyError:
        return _fill_and_call(default_manager, "lookup", kind)


def _fill() -> None:
    with global_compiler_lock:
        for owner, name in [*_METHODS, (default_manager, "lookup")]:
            vars(owner).pop(name, None)
        cpu_target.typing_context.refresh()
        cpu_target.target_context.refresh()
