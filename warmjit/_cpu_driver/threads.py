"""Starts the thread pool that numba would start, with or without numba.

A second pool would oversubscribe the cores, and more threads than the first was given would hang.
So a numba that is imported later is made to take this one.
"""

from __future__ import annotations

import _thread
import ctypes
import importlib.util
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from warmjit._cpu_driver import runtime
from warmjit._errors import Refusal

_MODULES = {"tbb": "tbbpool", "omp": "omppool", "workqueue": "workqueue"}
_PURPOSES = {"safe": ["tbb"], "threadsafe": ["tbb", "omp"], "forksafe": ["tbb", "workqueue"]}
_OLDEST_TBB = 12060

_lock = _thread.RLock()
_pool: ModuleType | None = None


def address_of(symbol: str) -> int:
    global _pool
    with _lock:
        _pool = _pool or _start_alone() or _start_through_numba()
    address: int = getattr(_pool, symbol.removeprefix("numba_"))
    return address


def _start_alone() -> ModuleType | None:
    """None where only numba can choose, or say what is wrong."""
    if "numba" in sys.modules or sys.platform != "linux" or os.path.exists(".numba_config.yaml"):
        return None
    count = os.environ.get("NUMBA_NUM_THREADS", str(len(os.sched_getaffinity(0))))
    wanted = os.environ.get("NUMBA_THREADING_LAYER", "default").lower()
    order = os.environ.get("NUMBA_THREADING_LAYER_PRIORITY", " ".join(_MODULES)).split()
    if sorted(order) != sorted(_MODULES) or not count.isdecimal() or int(count) < 1:
        return None
    choices = _PURPOSES | {"default": order} | {name: [name] for name in _MODULES}
    for layer in choices.get(wanted, ()):
        if pool := _load(layer):
            for function in (pool.launch_threads, pool.set_num_threads):
                ctypes.CFUNCTYPE(None, ctypes.c_int)(function)(int(count))
            sys.meta_path.insert(0, _HandOver(pool, layer, int(count)))
            return pool
    return None


def _load(layer: str) -> ModuleType | None:
    try:
        if (
            layer == "tbb"
            and ctypes.CDLL("libtbb.so.12").TBB_runtime_interface_version() < _OLDEST_TBB
        ):
            return None
        return runtime.extension(f"numba.np.ufunc.{_MODULES[layer]}")
    except (OSError, ImportError, AttributeError):
        return None


def _start_through_numba() -> ModuleType:
    parallel = importlib.import_module("numba.np.ufunc.parallel")
    try:
        parallel._launch_threads()
    except ValueError as error:
        fix = "correct NUMBA_THREADING_LAYER, or install that layer."
        raise Refusal(f"its thread pool cannot start ({error}).", fix) from None
    return importlib.import_module(f"numba.np.ufunc.{_MODULES[parallel.threading_layer()]}")


class _HandOver:
    """An import hook that gives numba the running pool, and then removes itself."""

    def __init__(self, pool: ModuleType, layer: str, count: int) -> None:
        self._pool, self._layer, self._count = pool, layer, count
        self._steps = {"numba.core.config": self._configure, "numba": self._adopt}
        self._finding = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._steps or self._finding:
            return None
        self._finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding = False
        if spec and spec.loader:
            spec.loader = _Then(spec.loader, self._steps[name])  # type: ignore[assignment]
        return spec

    def _configure(self, config: Any) -> None:
        config.NUMBA_NUM_THREADS, config.THREADING_LAYER = self._count, self._layer

    def _adopt(self, numba: Any) -> None:
        sys.meta_path.remove(self)
        # Starting it again resets this thread's share, which loaded code may have set.
        share = ctypes.CFUNCTYPE(ctypes.c_int)(self._pool.get_num_threads)()
        numba.set_num_threads(share)


class _Then:
    """A loader that takes one more step once its module has run."""

    def __init__(self, loader: Any, step: Callable[[ModuleType], None]) -> None:
        self._loader, self._step = loader, step

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._step(module)
