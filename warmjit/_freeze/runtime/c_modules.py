"""Loads a frozen package's own copies of numba's C modules, and starts its own thread pool.

They share no state with any other numba in the process, which may be of another version.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
from types import ModuleType


def package_folder(name: str) -> str | None:
    """Return the folder in which a top-level package is installed, without importing it."""
    spec = importlib.util.find_spec(name)
    return os.path.dirname(spec.origin) if spec and spec.origin else None


def extension(name: str) -> ModuleType:
    """Return the copy of one of numba's C modules, given numba's name for it."""
    return importlib.import_module(f"{__package__}.{name.rpartition('.')[2]}")


def thread_function(symbol: str) -> int:
    """Return the address of one of the thread pool's functions. The first call starts the pool."""
    from warmjit._numba import threads

    return threads.workqueue_address_of(symbol, extension("numba.np.ufunc.workqueue"))
