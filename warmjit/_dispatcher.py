"""What `@jit` returns."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from types import MethodType
from typing import Any

from warmjit._cache.entry import Entry
from warmjit._program.function import Function, Jitted
from warmjit._program.snapshot import Program
from warmjit._targets import Target
from warmjit._targets.cpu import Cpu
from warmjit._variants import Variants


class Dispatcher(Jitted):
    __name__: str
    __qualname__: str

    def __init__(self, function: Function, target: Target, max_variants: int) -> None:
        functools.update_wrapper(self, function.py_func)  # type: ignore[arg-type]
        self._function = function
        self._variants = Variants(function, target, max_variants)

    @property
    def py_func(self) -> Any:
        """The undecorated function."""
        return self._function.py_func

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        function = self._function
        return function.bind(args, kwargs) if kwargs or len(args) != function.arity else args

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<warmjit {self._function.target} function {self.__qualname__}>"


class CpuFunction(Dispatcher):
    def __init__(self, function: Function, max_variants: int) -> None:
        super().__init__(function, Cpu(), max_variants)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        found, passed = self._variants.resolve(self._bind(args, kwargs))
        return found.run(*passed)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def entry(
        self, /, *args: Any, arch: str | None = None, block: Any = None, **kwargs: Any
    ) -> Entry:
        """The entry for these example arguments, compiled or fetched but not run."""
        if arch is not None:
            what = f"`arch` names a GPU, but `{self.__name__}` is a CPU function."
            raise self._function.error(what, "leave it out, or pass your own `arch` by position.")
        return self._variants.resolve(self._bind(args, kwargs))[0].entry

    @property
    def _numba_type_(self) -> Any:
        """How numba types this function, when code that warmjit did not freeze refers to it."""
        from warmjit._codegen.cpu import compiler

        return compiler.function_type(Program(self._function).add("function", self)[0])
