"""Starts the thread pool that numba would start, with or without numba.

A second pool would oversubscribe the cores, and asking the first for more threads than it started
with would hang. So if numba is imported later, it is made to use this pool.
"""

from __future__ import annotations

import ctypes
import importlib
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from warmjit._base.errors import Refusal
from warmjit._base.imports import after_import, import_whole
from warmjit._base.single_flight import SingleFlight

_MODULES = {"tbb": "tbbpool", "omp": "omppool", "workqueue": "workqueue"}
_PURPOSES = {"safe": ["tbb"], "threadsafe": ["tbb", "omp"], "forksafe": ["tbb", "workqueue"]}
_OLDEST_TBB = 12060

#: Imports one of numba's C modules by its name, without importing numba.
Importer = Callable[[str], ModuleType]

_starting = SingleFlight()
_pool: ModuleType | None = None


def address_of(symbol: str, importer: Importer) -> int:
    """Return the address of one of the pool's functions. The first call starts the pool."""
    pool = _pool or _starting.run(_start, importer)
    address: int = getattr(pool, symbol.removeprefix("numba_"))
    return address


def _start(importer: Importer) -> ModuleType:
    global _pool
    _pool = _pool or _start_alone(importer) or _start_through_numba()
    return _pool


def _start_alone(importer: Importer) -> ModuleType | None:
    """Start the pool without numba, or return None if only numba can choose one."""
    if "numba" in sys.modules or sys.platform != "linux" or os.path.exists(".numba_config.yaml"):
        return None
    count = os.environ.get("NUMBA_NUM_THREADS", str(len(os.sched_getaffinity(0))))
    wanted = os.environ.get("NUMBA_THREADING_LAYER", "default").lower()
    order = os.environ.get("NUMBA_THREADING_LAYER_PRIORITY", " ".join(_MODULES)).split()
    if sorted(order) != sorted(_MODULES) or not count.isdecimal() or int(count) < 1:
        return None
    choices = _PURPOSES | {"default": order} | {name: [name] for name in _MODULES}
    for layer in choices.get(wanted, ()):
        if pool := _load(layer, importer):
            for function in (pool.launch_threads, pool.set_num_threads):
                ctypes.CFUNCTYPE(None, ctypes.c_int)(function)(int(count))
            _hand_over(pool, layer, int(count))
            return pool
    return None


def _load(layer: str, importer: Importer) -> ModuleType | None:
    """Return the C module of a threading layer, or None if that layer cannot be used."""
    try:
        if (
            layer == "tbb"
            and ctypes.CDLL("libtbb.so.12").TBB_runtime_interface_version() < _OLDEST_TBB
        ):
            return None
        return importer(f"numba.np.ufunc.{_MODULES[layer]}")
    except (OSError, ImportError, AttributeError):
        return None


def _start_through_numba() -> ModuleType:
    parallel = import_whole("numba.np.ufunc.parallel")
    try:
        parallel._launch_threads()
    except ValueError as error:
        fix = "correct NUMBA_THREADING_LAYER, or install that layer."
        raise Refusal(f"its thread pool cannot start ({error}).", fix) from None
    return importlib.import_module(f"numba.np.ufunc.{_MODULES[parallel.threading_layer()]}")


def _hand_over(pool: ModuleType, layer: str, count: int) -> None:
    """Give numba the running pool, if it is ever imported."""

    def configure(config: Any) -> None:
        config.NUMBA_NUM_THREADS, config.THREADING_LAYER = count, layer

    def start(numba: Any) -> None:
        # Starting it again resets this thread's share, which loaded code may have set.
        numba.set_num_threads(ctypes.CFUNCTYPE(ctypes.c_int)(pool.get_num_threads)())

    after_import("numba.core.config", configure)
    after_import("numba", start)
