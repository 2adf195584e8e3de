"""The settings that numba.cuda programs read and assign."""

from __future__ import annotations

import os
from typing import Any

_DEFAULTS = {
    "CUDA_ARRAY_INTERFACE_SYNC": 1,
    "CUDA_DEALLOCS_COUNT": 10,
    "CUDA_DEBUGINFO_DEFAULT": 0,
    "CUDA_ENABLE_NRT": 0,
    "CUDA_ENABLE_PYNVJITLINK": 0,
    "CUDA_LOW_OCCUPANCY_WARNINGS": 1,
    "CUDA_PER_THREAD_DEFAULT_STREAM": 0,
    "CUDA_USE_NVIDIA_BINDING": 1,
    "CUDA_WARN_ON_IMPLICIT_COPY": 1,
    "DISABLE_CUDA": 0,
    "DISABLE_JIT": 0,
    "DISABLE_PERFORMANCE_WARNINGS": 0,
    "ENABLE_CUDASIM": 0,
}


def _from_environment(name: str, default: int) -> int:
    """Return the integer in numba's variable for a setting, or the default if there is none."""
    try:
        return int(os.environ[f"NUMBA_{name}"])
    except (KeyError, ValueError):
        return default


class Config:
    """numba.cuda's settings, as attributes. `NUMBA_` and a name is the variable for its default.

    `CUDA_ARRAY_INTERFACE_SYNC = 0` stops `as_cuda_array` from waiting for an array's stream. No
    other setting has an effect, and a program may assign any name.
    """

    CUDA_ARRAY_INTERFACE_SYNC: int

    def __init__(self) -> None:
        for name, default in _DEFAULTS.items():
            setattr(self, name, _from_environment(name, default))
        self.CUDA_DEALLOCS_RATIO = 0.2
        self.CUDA_DEFAULT_PTX_CC = (7, 5)
        self.CUDA_MEMORY_MANAGER = "default"
        self.FORCE_CUDA_CC = None

    def __getattr__(self, name: str) -> Any:
        fix = "read it with getattr and a default. warmjit.configure has warmjit's own settings."
        raise AttributeError(f"gpu.config has no setting {name!r}\nFix: {fix}")


config = Config()
