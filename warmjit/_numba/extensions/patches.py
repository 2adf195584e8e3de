"""Treats a function that an installed package has put into numba or llvmlite as an extension.

Libraries such as pytensor do that to improve on numba. Any other monkeypatch keeps the code that it
could affect off the cache. See `monkeypatches`.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from types import FunctionType

from warmjit._numba import module_digests
from warmjit._numba.extensions import purity
from warmjit._numba.extensions.registry import EVERYTHING, PATCHES, Registration


def keyable(patched: Iterable[str]) -> dict[str, object]:
    """Return the value of each of these patched names that a fingerprint can stand for."""
    found = {}
    for name in sorted(patched):
        module, _, path = name.rpartition(".")
        if module not in sys.modules:
            module, _, owner = module.rpartition(".")
            path = f"{owner}.{path}"
        value: object = sys.modules.get(module) if module_digests.is_watched(module) else None
        for step in path.split("."):
            value = getattr(value, "__dict__", {}).get(step)
        is_installed = type(value) is FunctionType and purity.is_installed_code(value.__globals__)
        # A package may also add a flag, which tells it that its patch is in place.
        if is_installed or (type(value) is bool and _is_added(module, path)):
            found[name] = value
    return found


def as_registrations(values: Mapping[str, object]) -> list[Registration]:
    """Return a registration for each of the patches that `keyable` has found."""
    return [
        Registration(EVERYTHING, (sys.intern(name), value), lambda _: True, (), PATCHES)
        for name, value in values.items()
    ]


def _is_added(module: str, path: str) -> bool:
    from warmjit._numba import pristine

    return path not in pristine.load().rows(module)
