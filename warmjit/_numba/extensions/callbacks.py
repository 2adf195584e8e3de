"""Tells which objects numba may call into from anywhere, and not only to type or lower a call."""

from __future__ import annotations

import functools
from typing import Any

from numba.core import types
from numba.core.datamodel import models

from warmjit._numba.extensions import origins
from warmjit._numba.extensions.registry import registry
from warmjit._program import library


def is_called_anywhere(item: Any) -> bool:
    """Whether this is a foreign type or a value of one, a compiler pass, or a cost model."""
    if isinstance(item, type):  # A type's code, and its model's, runs only once it has an instance.
        is_inert = issubclass(item, (types.Type, models.DataModel)) or origins.is_template(item)
        return not is_inert and _extends_numba(item)
    kind = type(item)
    if kind is dict:  # It could be a function's options.
        return callable(item.get("inline"))
    if library.is_toolchain(kind):
        return bool(getattr(kind, "has_cost_model", False) and item.has_cost_model)
    if kind is functools.partial or hasattr(kind, "_numba_type_") or _extends_numba(kind):
        return True
    return "_numba_type_" in getattr(item, "__dict__", ()) or any(
        map(registry.owned_by, kind.__mro__)
    )


def holds_foreign_type(value: Any, depth: int = 8) -> bool:
    """Whether a type, or a tuple of types, is or holds one whose class is not numba's."""
    if isinstance(value, types.Type):
        return origins.is_foreign_type(value) or holds_foreign_type(value.key, depth - 1)
    return type(value) is tuple and (depth <= 0 or any(holds_foreign_type(x, depth) for x in value))


def _extends_numba(kind: type) -> bool:
    is_derived = any(str(base.__module__).startswith("numba.") for base in kind.__mro__)
    return is_derived and not library.is_toolchain(kind)
