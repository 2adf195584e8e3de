"""Recognizes `with numba.objmode` blocks, whose code runs as ordinary Python."""

from __future__ import annotations

from collections.abc import Iterable

from warmjit._program.library import is_numba_class


def enters_only_object_mode(values: Iterable[object]) -> bool:
    """Whether `objmode` is the one context manager of numba's among a function's values."""
    managers = [type(value) for value in values if _is_context_manager(type(value))]
    return bool(managers) and all(is_numba_class(kind, "_ObjModeContextType") for kind in managers)


def _is_context_manager(kind: type) -> bool:
    return any(is_numba_class(base, "WithContext") for base in kind.__mro__)
