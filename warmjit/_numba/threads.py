"""Starts the thread pool that numba would start, with or without numba.

A second pool would oversubscribe the cores, and asking the first for more threads than it started
with would hang. So if numba is imported later, it is made to use this pool.

The `workqueue` layer aborts the process if two regions overlap. So its functions are replaced with
the guards of native/workqueue.c, for numba's own code too, since that shares the pool.
"""

from __future__ import annotations

import ctypes
import importlib
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from warmjit._base import host, native
from warmjit._base.errors import Refusal
from warmjit._base.imports import after_import, import_whole
from warmjit._base.single_flight import SingleFlight

_MODULES = {"tbb": "tbbpool", "omp": "omppool", "workqueue": "workqueue"}
_PURPOSES = {"safe": ["tbb"], "threadsafe": ["tbb", "omp"], "forksafe": ["tbb", "workqueue"]}
_OLDEST_TBB = 12060
#: The symbols that have guards, in the order in which the C extension takes them.
_GUARDED = ("numba_parallel_for", "get_thread_id", "get_num_threads", "set_num_threads")

#: Imports one of numba's C modules by its name, without importing numba.
Importer = Callable[[str], ModuleType]

_starting = SingleFlight()
_pool: ModuleType | None = None
#: The symbol of each function that has been replaced with a guard, by the function's own address.
unguarded_symbols: dict[int, str] = {}


def address_of(symbol: str, importer: Importer) -> int:
    """Return the address of one of the pool's functions. The first call starts the pool."""
    pool = _pool or _starting.run(_start, importer)
    return _address_in(pool, symbol)


def workqueue_address_of(symbol: str, module: ModuleType) -> int:
    """Return the address of a function of a private copy of the `workqueue` layer, or its guard's.

    The first call starts that copy's pool, with NUMBA_NUM_THREADS threads if that is a positive
    number, and otherwise with one for each usable core. It ignores numba and its choice of a layer.
    """
    _starting.run(_start_private, module)
    return _address_in(module, symbol)


def guard_numbas_pool() -> None:
    """Make the code that numba links from now on use the guards, if its layer is `workqueue`."""
    pool = import_whole("numba.np.ufunc.workqueue")  # This starts no threads.
    _guard(pool)
    try:
        layer = import_whole("numba.np.ufunc.parallel").threading_layer()
    except ValueError:  # numba will read the addresses from the module when it starts its pool.
        return
    if layer == "workqueue":
        for symbol in _GUARDED:
            import_whole("llvmlite.binding").add_symbol(symbol, _address_in(pool, symbol))


def _address_in(pool: ModuleType, symbol: str) -> int:
    address: int = getattr(pool, symbol.removeprefix("numba_"))
    return address


def _guard(pool: ModuleType) -> None:
    """Put the guards' addresses into a `workqueue` module, if the C extension is there."""
    if native.extension is None:
        return
    addresses = [_address_in(pool, symbol) for symbol in _GUARDED]
    guards = native.extension.guard_workqueue(*addresses)
    for symbol, address, guard in zip(_GUARDED, addresses, guards, strict=True):
        unguarded_symbols[address] = symbol
        setattr(pool, symbol.removeprefix("numba_"), guard)


def _start_private(pool: ModuleType) -> None:
    """Start and guard a `workqueue` module. Doing so again changes nothing."""
    _guard(pool)
    ctypes.CFUNCTYPE(None, ctypes.c_int)(pool.launch_threads)(_count() or host.usable_cores())


def _count() -> int | None:
    """Return the size that the pool should have, or None if NUMBA_NUM_THREADS is not valid."""
    text = os.environ.get("NUMBA_NUM_THREADS", str(host.usable_cores())).strip()
    return int(text) if text.isdecimal() and int(text) > 0 else None


def _start(importer: Importer) -> ModuleType:
    global _pool
    _pool = _pool or _start_alone(importer) or _start_through_numba()
    return _pool


def _start_alone(importer: Importer) -> ModuleType | None:
    """Start the pool without numba, or return None if only numba can choose one."""
    if "numba" in sys.modules or sys.platform != "linux" or os.path.exists(".numba_config.yaml"):
        return None
    count = _count()
    wanted = os.environ.get("NUMBA_THREADING_LAYER", "default").lower()
    order = os.environ.get("NUMBA_THREADING_LAYER_PRIORITY", " ".join(_MODULES)).split()
    if sorted(order) != sorted(_MODULES) or count is None:
        return None
    choices = _PURPOSES | {"default": order} | {name: [name] for name in _MODULES}
    for layer in choices.get(wanted, ()):
        if pool := _load(layer, importer):
            if layer == "workqueue":
                _guard(pool)
            for function in (pool.launch_threads, pool.set_num_threads):
                ctypes.CFUNCTYPE(None, ctypes.c_int)(function)(count)
            _hand_over(pool, layer, count)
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
    guard_numbas_pool()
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
        guard_numbas_pool()
        # Starting it again resets this thread's share, which loaded code may have set.
        numba.set_num_threads(ctypes.CFUNCTYPE(ctypes.c_int)(pool.get_num_threads)())

    after_import("numba.core.config", configure)
    after_import("numba", start)
