"""Says where compiled code finds numba's C functions. A frozen package has its own answers."""

from __future__ import annotations

from types import ModuleType

from warmjit._numba.installed import extension as extension


def thread_function(symbol: str) -> int:
    """Return the address of one of the thread pool's functions. The first call starts the pool."""
    from warmjit._numba import threads

    return threads.address_of(symbol, extension)


def random_module() -> ModuleType:
    """Return the C module that holds the state of the generators of random numbers."""
    return extension("numba._helperlib")
