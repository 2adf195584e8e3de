"""The CPU target. All use of numba's and llvmlite's internals is in this package.

`target` is what the engine calls, and it joins four groups of modules. Only the last needs numba on
its usual path.

- Types: `arguments` types a call, `declared` handles signatures, `dispatchers` describes numba's
  own functions, `callbacks` has those of a `cfunc`, and `type_encoding` stores unusual types in
  journals.
- The key: `processor` and `environment` describe the machine and numba's settings. `plugins`,
  `plugin_inputs` and `extensions` cover what was added to numba, and `monkeypatches` covers what
  was changed in it. With those, `validity` decides whether a stored entry holds.
- Loading: `loader` makes an entry callable. It links with `image` or `llvm_loader`, finds symbols
  with `runtime` and `threads`, and rebuilds Python objects with `pickles`.
- Compiling: `misses` has `compiler` make entries, or `public` where `support` finds a numba whose
  internals we cannot rely on. `adoption` puts numba's own functions on the cache, and `refusals`
  describes those that could not be stored.

Importing any part of the package tells the handlers of forks and signals about numba's locks. That
is why the locks are described here. None of this module imports numba.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from warmjit._base import forks
from warmjit._base.protection import checkpoint

#: The modules in which numba and llvmlite take and release their locks.
_LOCKING_MODULES = ("llvmlite.binding.ffi", "numba.core.event", "numba.core.compiler_lock")


class _NumbaLocks(forks.CompilerLocks):
    """The locks of numba and llvmlite, as far as their imports have created them."""

    def compile_lock(self) -> Any:
        """Return the RLock inside numba's global compiler lock, or None."""
        return getattr(_global_compiler_lock(), "_lock", None)

    def library_lock(self) -> Any:
        """Return the RLock that llvmlite holds for each call into LLVM, or None."""
        return _existing("llvmlite.binding.ffi", "lib", "_lock", "_lock")

    def is_compiling(self) -> bool:
        """Whether this thread holds numba's compiler lock."""
        is_locked = getattr(_global_compiler_lock(), "is_locked", None)
        return is_locked is not None and bool(is_locked())

    def is_fragile(self, frame: FrameType) -> bool:
        """Whether the frame takes or releases a lock. The wrapper of a whole compile does not."""
        is_locking = frame.f_globals.get("__name__") in _LOCKING_MODULES
        return is_locking and frame.f_code.co_name != "_acquire_compile_lock"

    def abandon_compile(self) -> None:
        """Free the compiler lock, and empty numba's stack of the functions that it is typing."""
        self.compile_lock()._at_fork_reinit()
        if context := _existing("numba.core.registry", "cpu_target", "typing_context"):
            context.callstack = type(context.callstack)()


@contextlib.contextmanager
def compiler_lock() -> Iterator[None]:
    """Hold numba's compiler lock. A signal can end the wait for another thread's compile."""
    lock = _global_compiler_lock()
    while not lock._lock.acquire(timeout=0.05):
        checkpoint()
    try:
        with lock:  # This tells numba's listeners.
            yield
    finally:
        lock._lock.release()


def _global_compiler_lock() -> Any:
    return _existing("numba.core.compiler_lock", "global_compiler_lock")


def _existing(module: str, *path: str) -> Any:
    """Return an attribute of a module, or None if its import has not come that far."""
    found: Any = sys.modules.get(module)
    for name in path:
        found = getattr(found, name, None)
    return found


def type_of_prange() -> Any:
    """Return the type that numba gives its own `prange`."""
    target = sys.modules["numba.core.registry"].cpu_target
    return target.typing_context.resolve_value_type(sys.modules["numba"].prange)


forks.compiler = _NumbaLocks()
