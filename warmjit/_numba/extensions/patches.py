"""Treats a function that an installed package has put into numba or llvmlite as an extension.

Libraries such as pytensor do that to improve on numba. Any other monkeypatch keeps the code that it
could affect off the cache. See `monkeypatches`.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from types import FunctionType

from warmjit._numba import module_digests, pristine
from warmjit._numba.extensions import purity
from warmjit._numba.extensions.registry import EVERYTHING, PATCHES, Registration


def keyable(patched: Iterable[str]) -> dict[str, object]:
    """Return the value of each of these patched names that a fingerprint can stand for."""
    functions: dict[str, object] = {}
    flags: dict[str, object] = {}
    for name in sorted(patched):
        module, _, path = name.rpartition(".")
        if module not in sys.modules:
            module, _, owner = module.rpartition(".")
            path = f"{owner}.{path}"
        value: object = sys.modules.get(module) if module_digests.is_watched(module) else None
        for step in path.split("."):
            value = getattr(value, "__dict__", {}).get(step)
        if type(value) is FunctionType and purity.is_installed_code(value.__globals__):
            functions[name] = value
        elif type(value) is bool and path not in pristine.load().rows(module):
            flags[name] = value
    # A package may add a flag beside its function, which tells it that its patch is in place.
    owners = {name.rpartition(".")[0] for name in functions}
    return functions | {name: on for name, on in flags.items() if name.rpartition(".")[0] in owners}


def as_registrations(values: Mapping[str, object]) -> list[Registration]:
    """Return a registration for each of the patches that `keyable` has found."""
    return [
        Registration(EVERYTHING, (sys.intern(name), value), lambda _: True, (), PATCHES)
        for name, value in values.items()
    ]
