"""Loads a frozen package's own copies of numba's C modules, and starts its own thread pool.

Any other numba in the process may be of another version, so only the random streams are shared.
"""

from __future__ import annotations

import functools
import importlib
import sys
from types import ModuleType

from warmjit._numba import installed

#: Under this name, `sys.modules` has the C module whose random streams all frozen packages use.
_SHARED_STREAMS = "_warmjit_random_streams"


def extension(name: str) -> ModuleType:
    """Return the copy of one of numba's C modules, given numba's name for it."""
    return importlib.import_module(f"{__package__}.{name.rpartition('.')[2]}")


def thread_function(symbol: str) -> int:
    """Return the address of one of the thread pool's functions. The first call starts the pool."""
    from warmjit._numba import threads

    return threads.workqueue_address_of(symbol, extension("numba.np.ufunc.workqueue"))


@functools.cache
def random_module() -> ModuleType:
    """Return the C module that holds the random streams, so that one seed serves all code.

    That is the installed numba's, or else that of the first frozen package that asked.
    """
    own = extension("_helperlib")
    shared = sys.modules.setdefault(_SHARED_STREAMS, _installed_helpers() or own)
    address = shared.rnd_get_np_state_ptr()
    has_same_layout = shared.rnd_get_state(address) == own.rnd_get_state(address)
    return shared if has_same_layout else own


def _installed_helpers() -> ModuleType | None:
    try:
        is_there = installed.package_folder("numba")
        return installed.extension("numba._helperlib") if is_there else None
    except ImportError:  # A broken numba must not break a package that does without it.
        return None
