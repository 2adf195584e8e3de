"""Post-import hooks, which run a function as soon as some module has been imported.

Adoption's `sitecustomize` runs this file by its path, so it must import nothing of warmjit.
"""

from __future__ import annotations

import importlib.util
import sys

TYPE_CHECKING = False  # Importing `typing` for this would slow down Python's start.
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


def when_imported(name: str, hook: Callable[[ModuleType], object]) -> None:
    """Call `hook` with the module `name` once that module has been imported.

    If it is imported already, the hook runs at once. Otherwise it runs right after the module's own
    code, before the `import` statement returns.
    """
    if name in sys.modules:
        hook(importlib.import_module(name))  # Another thread may still be importing it.
    else:
        sys.meta_path.insert(0, _PostImportFinder(name, hook))


class _PostImportFinder:
    """A finder on `sys.meta_path` that attaches a hook to one module, and then removes itself."""

    def __init__(self, name: str, hook: Callable[[ModuleType], object]) -> None:
        self._name, self._hook = name, hook
        #: True while the other finders are being asked, which leads back to this one.
        self._finding = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Return the spec that the other finders give for our module, with its loader wrapped."""
        if name != self._name or self._finding:
            return None
        self._finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding = False
        if spec and spec.loader:
            spec.loader = _PostImportLoader(spec.loader, self._finish)  # type: ignore[assignment]
        return spec

    def _finish(self, module: ModuleType) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
            self._hook(module)


class _PostImportLoader:
    """A wrapper around a loader that calls a hook once the module's code has run."""

    def __init__(self, loader: Any, hook: Callable[[ModuleType], None]) -> None:
        self._loader, self._hook = loader, hook

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        """Put the real loader back on the module, run the module, and call the hook."""
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._hook(module)
