"""Acts when a module has been imported. It needs nothing else of warmjit."""

from __future__ import annotations

import importlib.util
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


def when_imported(name: str, step: Callable[[ModuleType], object]) -> None:
    """Call `step` with the module: at once if it is there, and otherwise before its importer."""
    if name in sys.modules:
        step(importlib.import_module(name))  # Another thread may still be importing it.
    else:
        sys.meta_path.insert(0, _Watch(name, step))


class _Watch:
    """An import hook that removes itself."""

    def __init__(self, name: str, step: Callable[[ModuleType], object]) -> None:
        self._name, self._step = name, step
        self._finding = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._finding:
            return None
        self._finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding = False
        if spec and spec.loader:
            spec.loader = _Then(spec.loader, self._finish)  # type: ignore[assignment]
        return spec

    def _finish(self, module: ModuleType) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
            self._step(module)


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
