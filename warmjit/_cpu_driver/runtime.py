"""numba's C runtime, reached without importing numba."""

from __future__ import annotations

import builtins
import ctypes
import functools
import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType

#: These import SciPy when first called, and abort the process if it is missing.
LINEAR_ALGEBRA = ("numba_xx", "numba_ez_", "numba_raw_")
_LIBRARIES = (None, "libm.so.6", "libgcc_s.so.1")


@functools.cache
def package_folder(name: str) -> str | None:
    """Where a top-level package is installed, found without importing it."""
    spec = importlib.util.find_spec(name)
    return os.path.dirname(spec.origin) if spec and spec.origin else None


@functools.cache
def extension(name: str) -> ModuleType:
    """One of numba's C modules. A later `import numba` shares its state."""
    if name in sys.modules:
        return sys.modules[name]
    folder = os.path.join(package_folder("numba") or "", *name.split(".")[1:-1])
    # Under another name the module would be initialized a second time.
    spec = importlib.machinery.PathFinder.find_spec(name, [folder])
    if spec is None or spec.loader is None:
        raise ImportError(f"{name} is not installed")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if "numba" not in sys.modules:
        # Left there, it would never become an attribute of the package.
        sys.modules.pop(name, None)
    return module


@functools.cache
def _helpers() -> dict[str, int]:
    allocator = extension("numba.core.runtime._nrt_python")
    allocator.memsys_use_cpython_allocator()
    found = {"_Py_NoneStruct": id(None)}
    for module in (extension("numba._helperlib"), extension("numba._dynfunc")):
        found |= {f"numba_{name}": address for name, address in module.c_helpers.items()}
    for name, address in allocator.c_helpers.items():
        found[name if name.startswith("_") else f"NRT_{name}"] = address
    return found


@functools.cache
def address_of(symbol: str) -> int | None:
    """The address that numba would bind `symbol` to, or None if only numba can tell."""
    if symbol.startswith(LINEAR_ALGEBRA):
        return None
    if symbol in _helpers():
        return _helpers()[symbol]
    if symbol.startswith("PyExc_"):  # numba means the class, where C means a pointer to it.
        exception = getattr(builtins, symbol.removeprefix("PyExc_"), None)
        return exception and id(exception)
    for name in _LIBRARIES:
        try:
            return ctypes.cast(_library(name)[symbol], ctypes.c_void_p).value
        except (OSError, AttributeError):
            continue
    return None


_library = functools.cache(ctypes.CDLL)
