"""Keeps the order of numba's registrations the same whether a lookup hits or compiles.

numba registers most of its implementations at its first compile, and where an extension competes
with one of them, the order decides which is used. A hit compiles nothing. So after a hit, numba's
registries are filled just before the next extension that could compete is added to them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from warmjit._base.protection import protected
from warmjit._numba import blas, compiler_lock
from warmjit._numba.extensions.origins import is_derived, is_foreign, is_foreign_type, subject_of

# numba is imported inside functions, because the end of its own import may import this module.


def fill_registries() -> None:
    """Have numba register all of its own implementations, as its first compile does."""
    from numba.core import imputils, registry

    with compiler_lock():
        _Registrations.is_waiting = False
        if imputils.builtin_registry not in registry.cpu_target.target_context._registries:
            blas.defer_check()
            registry.cpu_target.typing_context.refresh()
            registry.cpu_target.target_context.refresh()


def fill_before_next_extension() -> None:
    """Arrange for `fill_registries` to run just before a competing extension is registered.

    It is put off because it takes longer than all of a warm start.
    """
    from numba.core import imputils
    from numba.core.compiler_lock import global_compiler_lock
    from numba.core.typing import templates

    lock = global_compiler_lock._lock
    if not lock.acquire(blocking=False):
        return  # Another thread is compiling, and that fills them.
    try:
        for registry, lists in [
            (templates.builtin_registry, _TYPING_LISTS),
            (imputils.builtin_registry, _LOWERING_LISTS),
        ]:
            for name, competes in lists.items():
                setattr(registry, name, _Registrations(getattr(registry, name), competes))
        _Registrations.is_waiting = True
    finally:
        lock.release()


class _Registrations(list[Any]):
    """One of a registry's lists, which lets numba's own items in ahead of a competitor."""

    is_waiting = False

    def __init__(self, original: list[Any], competes: Callable[[Any], bool]) -> None:
        super().__init__(original)
        self._original, self._competes = original, competes

    def append(self, item: Any) -> None:
        """Add an item, after all of numba's own if it competes with them."""
        if _Registrations.is_waiting and self._competes(item):
            protected(fill_registries)
        super().append(item)
        self._original.append(item)  # A context that has read that list goes on following it.


def _template_competes(template: Any) -> bool:
    return subject_of(template.key) is not None and is_foreign(template)


def _global_competes(row: tuple[Any, Any]) -> bool:
    value, kind = row
    return subject_of(value) is not None and any(map(is_foreign, getattr(kind, "templates", ())))


def _attribute_competes(template: Any) -> bool:
    return not is_foreign_type(template.key) and is_foreign(template)


def _rule_competes(row: tuple[Any, ...]) -> bool:
    code, *_, formal = row
    return not any(map(is_foreign_type, formal)) and is_foreign(code) and not is_derived(code)


def _function_rule_competes(row: tuple[Any, ...]) -> bool:
    return subject_of(row[1]) is not None and _rule_competes(row)


_TYPING_LISTS: dict[str, Callable[[Any], bool]] = {
    "functions": _template_competes,
    "globals": _global_competes,
    "attributes": _attribute_competes,
}
_LOWERING_LISTS: dict[str, Callable[[Any], bool]] = {
    "functions": _function_rule_competes,
    **dict.fromkeys(["getattrs", "setattrs", "casts", "constants"], _rule_competes),
}
