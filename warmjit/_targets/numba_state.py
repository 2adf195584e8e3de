"""The state of numba that shapes its code: its settings, and extensions of its own functions."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from typing import Any

from warmjit._program.snapshot import Program

# Each variable, without its NUMBA_ prefix: its default, and its attribute in `numba.config`.
_SETTINGS = {
    "BOUNDSCHECK": ("", "BOUNDSCHECK"),  # 0 is not the default: it overrides the option.
    "CPU_FEATURES": ("", "CPU_FEATURES"),
    "CPU_NAME": ("", "CPU_NAME"),
    "DEBUGINFO": ("0", "DEBUGINFO_DEFAULT"),
    "DEBUG_JIT": ("0", "DEBUG_JIT"),
    "DEBUG_NRT": ("0", "DEBUG_NRT"),
    "DISABLE_INTEL_SVML": ("0", None),
    "ENABLE_AVX": ("", None),
    "EXTEND_VARIABLE_LIFETIMES": ("0", None),
    "LOOP_VECTORIZE": ("1", "LOOP_VECTORIZE"),
    "OPT": ("3", None),
    "SLP_VECTORIZE": ("0", "SLP_VECTORIZE"),
}


def settings() -> dict[str, str]:
    """The key's part for each setting that differs from its default."""
    found = {}
    config = getattr(sys.modules.get("numba"), "config", None)
    for name, (default, attribute) in _SETTINGS.items():
        value = os.environ.get(f"NUMBA_{name}", default).strip()
        if config and attribute:  # Code or a settings file may have overridden the variable.
            actual = getattr(config, attribute, None)
            value = default if actual is None else str(actual + 0 if actual in (0, 1) else actual)
        if value != default:
            found[f"NUMBA_{name}"] = value
    return found


def gaps(program: Program) -> list[str]:
    """The library functions and attributes in `program` that someone has reimplemented."""
    if "numba.core.imputils" not in sys.modules:
        return []
    _extensions.update()
    names = {name for snapshot in program.snapshots for name in snapshot.reading.names}
    used = [f.__name__ for f in program.library if id(f) in _extensions.functions]
    used += sorted(names & _extensions.attributes)
    return [f"`{name}` is reimplemented through numba's extension API" for name in used]


class _Extensions:
    """What code outside numba has added to numba's registries, which only ever grow."""

    def __init__(self) -> None:
        self.functions: set[int] = set()
        self.attributes: set[str] = set()
        self._seen: dict[int, int] = {}

    def update(self) -> None:
        from numba.core import imputils
        from numba.core.typing import templates

        typing, lowering = templates.builtin_registry, imputils.builtin_registry
        for template in self._new(typing.functions):
            if _is_foreign(getattr(template, "_overload_func", template)):
                self.functions.add(id(getattr(template, "key", None)))
        for implementation, function, _ in self._new(lowering.functions):
            if _is_foreign(implementation):
                self.functions.add(id(function))
        for template in self._new(typing.attributes):
            owner = template.key if isinstance(template.key, type) else type(template.key)
            if _is_foreign(getattr(template, "_overload_func", None)) and not _is_foreign(owner):
                self.attributes.add(template._attr)

    def _new(self, registry: list[Any]) -> Iterator[Any]:
        items = registry[self._seen.get(id(registry), 0) :]
        yield from items
        self._seen[id(registry)] = self._seen.get(id(registry), 0) + len(items)


def _is_foreign(value: object) -> bool:
    package = (getattr(value, "__module__", None) or "numba").partition(".")[0]
    return package not in ("numba", "warmjit", "abc")


_extensions = _Extensions()
