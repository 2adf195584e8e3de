"""A JIT compilation cache and specialization engine for Python, on CPU, CUDA and Vulkan.

PYTEST_DONT_REWRITE: pytest would otherwise warn, of a plugin's package that was imported before it.
"""

from typing import TYPE_CHECKING

from warmjit import _importing  # noqa: F401 - It speeds up the imports that follow.
from warmjit._cache import outcome as _outcome  # noqa: F401 - A program may fail before any lookup.

if TYPE_CHECKING:
    from warmjit._adoption import adopt
    from warmjit._cache.entry import Entry
    from warmjit._decorator import jit, njit
    from warmjit._errors import (
        CompileError,
        CompileForbidden,
        ConfigError,
        DeviceError,
        WarmjitError,
        WarmjitWarning,
    )
    from warmjit._events.event import Event, add_listener, remove_listener
    from warmjit._precompile.recorded import precompile
    from warmjit._profile.profile import Profile, profile
    from warmjit._program.vocabulary import prange
    from warmjit._settings import configure
    from warmjit._stats import stats
    from warmjit._ufuncs import guvectorize, vectorize

__version__ = "0.1.0"

__all__ = [
    "CompileError",
    "CompileForbidden",
    "ConfigError",
    "DeviceError",
    "Entry",
    "Event",
    "Profile",
    "WarmjitError",
    "WarmjitWarning",
    "add_listener",
    "adopt",
    "configure",
    "guvectorize",
    "jit",
    "njit",
    "prange",
    "precompile",
    "profile",
    "remove_listener",
    "stats",
    "vectorize",
]

# A program should not pay for what it does not use, and `warmjit run` not even for NumPy.
_HOMES = {
    **dict.fromkeys(__all__, "_errors"),
    **dict.fromkeys(["Event", "add_listener", "remove_listener"], "_events.event"),
    **dict.fromkeys(["Profile", "profile"], "_profile.profile"),
    "Entry": "_cache.entry",
    "adopt": "_adoption",
    "configure": "_settings",
    "guvectorize": "_ufuncs",
    "jit": "_decorator",
    "njit": "_decorator",
    "prange": "_program.vocabulary",
    "precompile": "_precompile.recorded",
    "stats": "_stats",
    "vectorize": "_ufuncs",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, "gpu"})


def __getattr__(name: str) -> object:
    import importlib

    if name == "gpu":
        return importlib.import_module("warmjit.gpu")
    if name in _HOMES:
        value = globals()[name] = getattr(importlib.import_module(f"warmjit.{_HOMES[name]}"), name)
        return value
    raise AttributeError(f"module 'warmjit' has no attribute {name!r}")
