"""A JIT compilation cache and specialization engine for Python, on CPU, CUDA and Vulkan.

PYTEST_DONT_REWRITE: pytest would otherwise warn, of a plugin's package that was imported before it.
"""

from typing import TYPE_CHECKING

from warmjit._cache import outcome as _outcome  # noqa: F401 - A program may fail before any lookup.

if TYPE_CHECKING:
    from warmjit._api.adoption import adopt
    from warmjit._api.decorator import jit, njit
    from warmjit._api.precompile.recorded import precompile
    from warmjit._api.ufuncs import guvectorize, vectorize
    from warmjit._base.errors import (
        CompileError,
        CompileForbidden,
        ConfigError,
        DeviceError,
        WarmjitError,
        WarmjitWarning,
    )
    from warmjit._base.events import Event, add_listener, remove_listener
    from warmjit._base.settings import configure
    from warmjit._base.totals import Stats, stats
    from warmjit._cache.entry import Entry
    from warmjit._program.vocabulary import prange
    from warmjit._tools.profile.profile import Profile, profile

__version__ = "0.1.0"

__all__ = [
    "CompileError",
    "CompileForbidden",
    "ConfigError",
    "DeviceError",
    "Entry",
    "Event",
    "Profile",
    "Stats",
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
    **dict.fromkeys(__all__, "_base.errors"),
    **dict.fromkeys(["Event", "add_listener", "remove_listener"], "_base.events"),
    **dict.fromkeys(["Profile", "profile"], "_tools.profile.profile"),
    **dict.fromkeys(["Stats", "stats"], "_base.totals"),
    "Entry": "_cache.entry",
    "adopt": "_api.adoption",
    "configure": "_base.settings",
    "guvectorize": "_api.ufuncs",
    "jit": "_api.decorator",
    "njit": "_api.decorator",
    "prange": "_program.vocabulary",
    "precompile": "_api.precompile.recorded",
    "vectorize": "_api.ufuncs",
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
