"""Imports modules for a frozen package, to which numba and llvmlite are never there."""

from __future__ import annotations

import importlib
from types import ModuleType

from warmjit._base.protection import protected
from warmjit._freeze.runtime import shelf


def imported(name: str) -> None:
    """Return None. The runtime asks this only about numba and llvmlite."""


def import_whole(name: str) -> ModuleType:
    """Import a module, such that no fork or signal cuts the import short. Raises NoEntry."""
    if name.partition(".")[0] in ("numba", "llvmlite"):
        raise shelf.needs_compiler(name)
    return protected(importlib.import_module, name)


def after_import(name: str, step: object) -> None:
    """Do nothing. The runtime would wait only for the import of numba."""
