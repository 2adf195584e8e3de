"""What every jitted function can do, whether it is for the CPU or a GPU."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from warmjit._engine import pipeline
from warmjit._engine.table import Limit, SpecializationTable, TableOwner
from warmjit._program.function import Function, serial_of

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from warmjit._cache.entry import Entry
    from warmjit._engine.target import TargetFamily


class Dispatcher(TableOwner):
    """Base of what the decorators return. It finds the specialization for each call."""

    __name__: str

    def __init__(self, function: Function, target: TargetFamily, max_variants: int) -> None:
        functools.update_wrapper(self, function.py_func)  # type: ignore[arg-type]
        function.wrapper = self
        serial_of(self)
        self._function = function
        self._table = SpecializationTable(function, target, Limit(max_variants))
        self._changed()

    @property
    def py_func(self) -> Any:
        """The undecorated function."""
        return self._function.py_func

    def recompile(self) -> None:
        """Read the globals again, and look up every signature anew. What is cached still hits."""
        pipeline.recompile(self._table)
        self._changed()

    def _changed(self) -> None:
        """Copies of it, in numba or in other processes, are now out of date."""
        self._serial = os.urandom(16)

    def __reduce__(self) -> str | tuple[Any, ...]:
        from warmjit._api import pickling

        return pickling.reduce(self)

    def __deepcopy__(self, memo: object = None) -> Dispatcher:
        return self

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        function = self._function
        return f"<warmjit {function.backend or function.target} function {self.__qualname__}>"


class Precompiles:
    """What plain functions and kernels share."""

    def precompile(
        self,
        examples: Iterable[Any],
        *,
        constants: Mapping[str, Iterable[Any]] | None = None,
        arch: str | Iterable[str] | None = None,
        executor: Executor | None = None,
    ) -> list[Entry]:
        """Compile or fetch an entry for every example, combination of constants and architecture.

        An example is a tuple of arguments, or a dict of them by name. It may leave out those
        that `constants` gives lists of values for. With an `executor`, its workers compile.
        """
        from warmjit._api.precompile import examples as engine

        return engine.precompile(self, examples, constants or {}, arch, executor)
