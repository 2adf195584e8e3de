"""A JIT compilation cache and specialization engine for Python, on CPU, CUDA and Vulkan.

PYTEST_DONT_REWRITE: pytest would otherwise warn, of a plugin's package that was imported before it.
"""

from typing import TYPE_CHECKING

# This watches for the program's failure, which can come before any lookup.
from warmjit._cache import outcome as _outcome  # noqa: F401

if TYPE_CHECKING:
    from warmjit import gpu as gpu
    from warmjit._api.adoption import adopt
    from warmjit._api.cfunc import CFunc, cfunc
    from warmjit._api.cpu_function import CpuFunction
    from warmjit._api.decorator import jit, njit, prange
    from warmjit._api.dispatcher import Dispatcher
    from warmjit._api.precompile.recorded import PrecompileResult, precompile
    from warmjit._api.tuning.results import Trial, Tuning
    from warmjit._api.ufuncs import GeneralizedUfunc, Ufunc
    from warmjit._api.workers.background import wait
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
    from warmjit._tools.profile.profile import Profile, profile
    from warmjit._vectorize import guvectorize, vectorize

__version__ = "0.1.0"

__all__ = [
    "CFunc",
    "CompileError",
    "CompileForbidden",
    "ConfigError",
    "CpuFunction",
    "DeviceError",
    "Dispatcher",
    "Entry",
    "Event",
    "GeneralizedUfunc",
    "PrecompileResult",
    "Profile",
    "Stats",
    "Trial",
    "Tuning",
    "Ufunc",
    "WarmjitError",
    "WarmjitWarning",
    "add_listener",
    "adopt",
    "cfunc",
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
    "wait",
]

#: The module of each public name, which is imported when the name is first used. So a program does
#: not pay for what it does not use, and `warmjit run` does not even import NumPy.
_HOMES = {
    "CFunc": "_api.cfunc",
    "CompileError": "_base.errors",
    "CompileForbidden": "_base.errors",
    "ConfigError": "_base.errors",
    "CpuFunction": "_api.cpu_function",
    "DeviceError": "_base.errors",
    "Dispatcher": "_api.dispatcher",
    "Entry": "_cache.entry",
    "Event": "_base.events",
    "GeneralizedUfunc": "_api.ufuncs",
    "PrecompileResult": "_api.precompile.recorded",
    "Profile": "_tools.profile.profile",
    "Stats": "_base.totals",
    "Trial": "_api.tuning.results",
    "Tuning": "_api.tuning.results",
    "Ufunc": "_api.ufuncs",
    "WarmjitError": "_base.errors",
    "WarmjitWarning": "_base.errors",
    "add_listener": "_base.events",
    "adopt": "_api.adoption",
    "cfunc": "_api.cfunc",
    "configure": "_base.settings",
    "guvectorize": "_vectorize",
    "jit": "_api.decorator",
    "njit": "_api.decorator",
    "prange": "_api.decorator",
    "precompile": "_api.precompile.recorded",
    "profile": "_tools.profile.profile",
    "remove_listener": "_base.events",
    "stats": "_base.totals",
    "vectorize": "_vectorize",
    "wait": "_api.workers.background",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, "gpu"})


if not TYPE_CHECKING:  # A type checker that saw this function would accept any misspelt name.

    def __getattr__(name: str) -> object:
        import importlib

        if name == "gpu":
            return importlib.import_module("warmjit.gpu")
        if name in _HOMES:
            home = importlib.import_module(f"warmjit.{_HOMES[name]}")
            value = globals()[name] = getattr(home, name)
            return value
        raise AttributeError(f"module 'warmjit' has no attribute {name!r}")
