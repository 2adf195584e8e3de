"""What every jitted function can do, whether it is for the CPU or a GPU."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar

from warmjit._engine import pipeline
from warmjit._engine.table import Limit, SpecializationTable, TableOwner
from warmjit._program.function import Function, serial_of

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from warmjit._cache.entry import Entry
    from warmjit._engine.target import TargetFamily

#: The parameters and the result of the decorated function.
P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)


class Dispatcher(TableOwner, Generic[P, R_co]):
    """A jitted function, which finds or compiles the right specialization for each call.

    This is the base of what the decorators return: `CpuFunction`, `Ufunc` and `gpu.Kernel`. Each is
    generic in the decorated function's parameters and result, as in `Dispatcher[[int], float]`, and
    has that function's name and docstring. It can be pickled, and a copy of it is the same object.
    """

    __name__: str
    #: The signatures that the decorator was given, as they were written.
    _declared: Sequence[Any] = ()

    def __init__(self, function: Function, target: TargetFamily, max_variants: int) -> None:
        functools.update_wrapper(self, function.py_func)
        function.wrapper = self
        serial_of(self)
        self._function = function
        self._table = SpecializationTable(function, target, Limit(max_variants))
        self._defer: pipeline.Defer | None = None
        if function.background:
            from warmjit._api.workers import background

            self._defer = background.defer
        if function.candidates:
            from warmjit._api.tuning.tuner import Tuner

            self._tuner = Tuner()
        if sys.modules.get("IPython"):
            from warmjit._api import notebooks

            notebooks.follow(self)
        self._changed()
        for observer in pipeline.OBSERVERS:
            observer.defined(function)

    if TYPE_CHECKING:  # At run time, a method here would hide that of the C extension.

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    @property
    def py_func(self) -> Callable[P, R_co]:
        """The undecorated function."""
        return self._function.py_func

    def recompile(self) -> None:
        """Read the globals again, and look up every signature anew. What is cached still hits."""
        pipeline.recompile(self._table)
        self._changed()

    def _changed(self) -> None:
        """Mark the copies of this function, in numba or in other processes, as out of date."""
        self._serial = os.urandom(16)
        if self._function.candidates:
            self._tuner.forget_calls()
        self._forget_fast_path()

    def __reduce__(self) -> str | tuple[Any, ...]:
        from warmjit._api import pickling

        return pickling.reduce(self)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object = None) -> Self:
        return self

    def __repr__(self) -> str:
        function = self._function
        return f"<warmjit {function.backend or function.target} function {self.__qualname__}>"


class PrecompileMixin:
    """The `precompile` method, which CPU functions and kernels have, and ufuncs do not."""

    def precompile(
        self,
        examples: Iterable[Any],
        *,
        constants: Mapping[str, Iterable[Any]] | None = None,
        arch: str | Iterable[str] | None = None,
        executor: Executor | None = None,
    ) -> list[Entry]:
        """Compile or fetch an entry for every example, combination of constants and architecture.

        An example is a tuple of arguments, or a dict of them by name. It may leave out the
        arguments for which `constants` has lists of values. With an `executor`, its workers
        compile.
        """
        from warmjit._api.precompile.examples import precompile

        return precompile(self, examples, constants or {}, arch, executor)
