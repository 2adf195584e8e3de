"""Imports the large packages that warmjit loads on demand, such as numba and SciPy.

The program did not ask for these imports, so it must never see one of them half done.
"""

from __future__ import annotations

import _thread
import contextlib
import functools
import importlib
import os
import sys
import types
from collections.abc import Callable
from types import ModuleType

from warmjit._base import forks
from warmjit._base.forks import is_initializing
from warmjit._base.post_import import when_imported
from warmjit._base.protection import protected, unprotected

#: The packages whose submodules fail when they are left over from an import that was cut short.
_PACKAGES = ("numba.", "llvmlite.", "scipy.")
#: The package that each thread is importing through `import_whole`.
_under_way: dict[int, str] = {}
#: The calls of `after_import` that wait for those imports.
_steps: list[tuple[str, Callable[[ModuleType], object]]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_under_way.clear)


def imported(name: str) -> ModuleType | None:
    """Return a module if it and its package are completely imported, and else None, at once.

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


def after_import(name: str, step: Callable[[ModuleType], object]) -> None:
    """Call `step` with a module once it is imported. This never waits for `import_whole`."""
    package = name.partition(".")[0]
    _steps.append((name, step))
    if package not in [*_under_way.values()]:
        _run_steps()


def resolve_lazy_imports(is_wanted: Callable[[str], bool]) -> None:
    """Carry out the imports that `-X lazy_imports=all` has put off in the wanted modules.

    Those modules then hold what they hold in any other process.
    """
    if sys.version_info >= (3, 15) and sys.get_lazy_imports() == "all":
        done: set[str] = set()
        while names := [name for name in [*sys.modules] if name not in done and is_wanted(name)]:
            done.update(names)
            for module in filter(None, map(imported, names)):
                for name, value in vars(module).copy().items():
                    if type(value) is types.LazyImportType:
                        with contextlib.suppress(ImportError):
                            protected(getattr, module, name)


@functools.cache
def import_logging() -> None:
    """Import `logging` ahead of a compile, which would otherwise do so while a fork waits.

    That module has a fork take its lock. A hook that is registered in mid-fork releases a lock
    that it never took, and a hook that runs before ours keeps the compile from ending.
    """

    def after_any_fork() -> None:
        forks.wait_for_fork()
        importlib.import_module("logging")

    if not imported("logging"):
        unprotected(after_any_fork)
    forks.register()


def _import(name: str) -> ModuleType:
    """Import a module's package and then the module, and run the steps that waited for them."""
    if not name.startswith("warmjit."):
        import_logging()
    _forget_orphans()  # The program's own import may have been interrupted.
    package, thread = name.partition(".")[0], _thread.get_ident()
    is_outermost = thread not in _under_way and package not in sys.modules
    try:
        if is_outermost:
            _under_way[thread] = package
        # Python would start on a submodule while another thread is still importing the package.
        importlib.import_module(package)
        return importlib.import_module(name)
    except BaseException:
        _forget_orphans()  # The program's own import may come next.
        raise
    finally:
        if is_outermost:
            _under_way.pop(thread, None)
            _run_steps()


def _run_steps() -> None:
    """Hand each waiting step to a post-import hook. Other threads may be doing the same."""
    while True:
        try:
            name, step = _steps.pop(0)
        except IndexError:
            return
        when_imported(name, step)


def _forget_orphans() -> None:
    """Remove the submodules of a package whose import failed, so that it can start afresh."""
    modules = sys.modules.copy()
    for name in sorted(name for name in modules if name.startswith(_PACKAGES)):
        if name.rpartition(".")[0] not in modules:
            if sys.modules.get(name) is modules.pop(name):
                sys.modules.pop(name, None)
