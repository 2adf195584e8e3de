"""A JIT compilation cache and specialization engine for Python, on CPU and CUDA."""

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
from warmjit._program.vocabulary import prange
from warmjit._stats import stats
from warmjit._ufuncs import guvectorize, vectorize

__version__ = "0.1.0"

__all__ = [
    "CompileError",
    "CompileForbidden",
    "ConfigError",
    "DeviceError",
    "Entry",
    "WarmjitError",
    "WarmjitWarning",
    "guvectorize",
    "jit",
    "njit",
    "prange",
    "stats",
    "vectorize",
]


def __getattr__(name: str) -> object:
    # A CPU program should not pay for importing the GPU API.
    if name == "gpu":
        import importlib

        return importlib.import_module("warmjit.gpu")
    raise AttributeError(f"module 'warmjit' has no attribute {name!r}")
