"""Finds the installed numba's files, and loads its C modules, without importing numba."""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType


@functools.cache
def package_folder(name: str) -> str | None:
    """Return the folder in which a top-level package is installed, without importing it."""
    spec = importlib.util.find_spec(name)
    return os.path.dirname(spec.origin) if spec and spec.origin else None


@functools.cache
def extension(name: str) -> ModuleType:
    """Load one of numba's C modules by itself. A later `import numba` shares its state."""
    if name in sys.modules:
        return sys.modules[name]
    folder = os.path.join(package_folder("numba") or "", *name.split(".")[1:-1])
    # Under another name the module would be initialized a second time.
    spec = importlib.machinery.PathFinder.find_spec(name, [folder])
    if spec is None or spec.loader is None:
        raise ImportError(f"{name} is not installed")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    # If it stayed in `sys.modules`, a later import would not make it an attribute of its package.
    sys.modules.pop(name, None)
    parent, _, leaf = name.rpartition(".")
    if package := sys.modules.get(parent):  # Another thread may be importing it at this moment.
        sys.modules[name] = module
        setattr(package, leaf, module)
    return module
