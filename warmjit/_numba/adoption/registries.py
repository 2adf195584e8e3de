"""numba fills its registries at its first compile, and programs rely on that afterwards.

That takes longer than all of a warm start. So after a hit it is put off until someone asks.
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

_TYPING = """explain_function_type resolve_function_type resolve_getattr resolve_setattr
    resolve_value_type""".split()
_DOORS = [(cpu_target.typing_context, name) for name in _TYPING] + [(rtsys, "_init_guard")]


@functools.cache
def fill_on_demand() -> None:
    importlib.import_module("numba.experimental.function_type")  # It tells `typeof` of `cfunc`.
    for owner, name in _DOORS:
        setattr(owner, name, functools.partial(_filled_first, owner, name))
    default_manager.lookup = _model


def _filled_first(owner: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    protected(_fill)
    return getattr(owner, name)(*args, **kwargs)


def _model(kind: Any) -> Any:
    try:
        return type(default_manager).lookup(default_manager, kind)
    except KeyError:
        return _filled_first(default_manager, "lookup", kind)


def _fill() -> None:
    with global_compiler_lock:
        for owner, name in [*_DOORS, (default_manager, "lookup")]:
            vars(owner).pop(name, None)
        cpu_target.typing_context.refresh()
        cpu_target.target_context.refresh()
