"""Imports the large packages that warmjit loads on demand, such as numba and SciPy.

The program did not ask for these imports, so it must never see one of them half done.
"""

from __future__ import annotations

import functools
import importlib
import sys
from types import ModuleType

from warmjit._concurrency import forks
from warmjit._concurrency.forks import is_initializing
from warmjit._concurrency.protection import protected, unprotected

#: The packages whose submodules fail when they are left over from an import that was cut short.
_PACKAGES = ("numba.", "llvmlite.", "scipy.")


def imported(name: str) -> ModuleType | None:
    """Return a module if it and its package are completely imported. It never waits.

    While another thread is importing numba, no program can have changed anything in it. So a
    lookup may go on as if numba were not there.
    """
    module = sys.modules.get(name)
    package = sys.modules.get(name.partition(".")[0])
    if package is None or is_initializing(package) or is_initializing(module):
        return None
    return module


def import_whole(name: str) -> ModuleType:
    """Import a module, such that no fork or signal cuts the import short."""
    if module := imported(name):
        return module
    return protected(_import, name)


@functools.cache
def import_logging() -> None:
    """Import `logging` ahead of a compile, which would otherwise do so while a fork waits.

    That module has a fork take its lock. A handler that is registered in mid-fork releases a lock
    that it never took, and one that runs before ours keeps the compile from ending.
    """

    def after_any_fork() -> None:
        forks.wait_for_fork()
        importlib.import_module("logging")

    if not imported("logging"):
        unprotected(after_any_fork)
    forks.register()


def _import(name: str) -> ModuleType:
    if not name.startswith("warmjit."):
        import_logging()
    _forget_orphans()  # The program's own import may have been interrupted.
    try:
        # Python would start on a submodule while another thread is still importing the package.
        importlib.import_module(name.partition(".")[0])
        return importlib.import_module(name)
    except BaseException:
        _forget_orphans()  # The program's own import may come next.
        raise


def _forget_orphans() -> None:
    """Remove the submodules of a package whose import failed, so that it can start afresh."""
    modules = sys.modules.copy()
    for name in sorted(name for name in modules if name.startswith(_PACKAGES)):
        if name.rpartition(".")[0] not in modules:
            if sys.modules.get(name) is modules.pop(name):
                sys.modules.pop(name, None)
