"""Reaches numba's simulator of CUDA, which runs kernels as plain Python."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Any

from warmjit._base import installing
from warmjit._base.errors import ConfigError, message
from warmjit._base.imports import import_whole


def cuda(*submodule: str) -> ModuleType:
    """Return `numba.cuda` or a submodule. That is the simulator if NUMBA_ENABLE_CUDASIM is set."""
    import_whole("numba")
    try:
        return importlib.import_module(".".join(["numba.cuda", *submodule]))
    except ImportError as error:
        what = f"it needs the simulator in numba.cuda, which cannot be imported ({error})."
        fix = f"unset that variable, or run: {installing.package('numba-cuda')}"
        raise ConfigError(message("NUMBA_ENABLE_CUDASIM", what, fix)) from None


def running_kernel() -> Any:
    """Return what stands for `numba.cuda` within the kernel that is running, or else None."""
    return cuda().simulator.kernel._get_kernel_context()
