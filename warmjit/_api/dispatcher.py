"""What `@jit` returns."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MethodType
from typing import TYPE_CHECKING, Any, cast

from warmjit._base.errors import Refusal
from warmjit._base.imports import import_whole
from warmjit._base.native import DispatcherBase
from warmjit._base.protection import holds_compiler_lock
from warmjit._engine import fast_path, pipeline
from warmjit._engine.specialization import Specialization
from warmjit._engine.table import Limit, SpecializationTable
from warmjit._numba.target import Cpu
from warmjit._program.function import Function, Jitted, serial_of
from warmjit._program.request import LaunchContext

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from warmjit._cache.entry import Entry
    from warmjit._engine.target import TargetFamily

_COMPILER = "warmjit._numba.compiler.compiler"
_KINDS = fast_path.Kinds(fast_path.classify)


class Dispatcher(Jitted):
    __name__: str
    __qualname__: str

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
        #: Names this function, with the globals that it has read, in every process.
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


class CpuDispatcher(Dispatcher):
    """What plain and vectorized CPU functions share."""

    def __init__(self, function: Function, max_variants: int) -> None:
        super().__init__(function, Cpu(), max_variants)

    def _changed(self) -> None:
        super()._changed()
        self._lent: Any = None

    def _declare(self, signature: Any) -> Any:
        from warmjit._program import declared

        function = self._function
        try:
            found = declared.parse(signature, len(function.parameters))
        except Refusal as refusal:
            raise function.error(refusal.what, refusal.fix) from None
        known = declared.exact(function.signatures, found.arguments)
        if known is None and function.frozen:
            what = f"`{function.name}` is confined to the signatures that it has."
            raise function.error(what, "add this one to the list in its decorator.")
        function.signatures += [] if known else [found]
        return known or found

    def _add(self, sig: Any) -> tuple[Any, Specialization]:
        declared = self._function.signatures
        count = len(declared)
        signature = self._declare(sig)
        try:
            found = pipeline.prepare(self._table, *signature)
        except BaseException:
            del declared[count:]
            raise
        # As in numba, a signature that is there already keeps its return type.
        declared[count:] = [s._replace(returns=found.call.returns) for s in declared[count:]]
        if declared[count:]:
            self._changed()
        return signature, found

    def _confine(self, signatures: Sequence[Any]) -> None:
        """Take only these signatures, and get them ready unless constants are still to come."""
        for signature in signatures:
            self._declare(signature)
        self._function.frozen = True
        self._prepare_declared()

    def _prepare_declared(self) -> None:
        for declared in () if self._function.specs else self._function.signatures:
            pipeline.prepare(self._table, *declared)

    def disable_compile(self, val: bool = True) -> None:
        """From now on, convert arguments to the signatures that the function already has."""
        from warmjit._program.declared import Declared

        function = self._function
        if val and not function.specs:
            calls = [each.call for each in self._table.all()]
            function.signatures = [Declared((*c.arguments.values(),), c.returns) for c in calls]
        if val and not function.signatures:
            what = f"`{function.name}` has no signature to be confined to."
            raise function.error(what, f"call {function.name}.compile(signature) first.")
        function.frozen, function.pinned = bool(val), {}
        self._table.forget_calls()
        self._changed()

    @property
    def _numba_type_(self) -> Any:
        """How numba types this function, when code that warmjit did not freeze refers to it."""
        compiler = import_whole(_COMPILER)
        # numba asks at every call that passes this function, but only a compile reads globals.
        if holds_compiler_lock():
            return compiler.lend(self._function)
        self._lent = self._lent or compiler.lend(self._function)
        return self._lent


def _as_in_numba(name: str) -> Callable[..., Any]:
    """One of the methods of numba's dispatcher that read only `overloads` and `signatures`."""

    def method(self: CpuFunction, /, *args: Any, **kwargs: Any) -> Any:
        stock = import_whole("numba.core.dispatcher").Dispatcher
        return getattr(stock, name)(self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"As `{name}` of a `numba.njit` function."
    return method


class CpuFunction(Precompiles, CpuDispatcher, DispatcherBase):
    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        return pipeline.run(self._table, args, kwargs)

    def _changed(self) -> None:
        super()._changed()
        self._memo = fast_path.memo(self._function, self._table.binder.readers, _KINDS)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def entry(
        self, /, *args: Any, arch: str | None = None, block: Any = None, **kwargs: Any
    ) -> Entry:
        """The entry for these example arguments, compiled or fetched but not run."""
        return pipeline.resolve(
            self._table, *self._example(self._function.bind(args, kwargs), arch)
        )[0].entry

    def _example(
        self, bound: Sequence[Any], arch: str | None
    ) -> tuple[Sequence[Any], LaunchContext]:
        if arch is not None:
            what = f"`arch` names a GPU, but `{self.__name__}` is a CPU function."
            raise self._function.error(what, "leave it out, or pass your own `arch` by position.")
        return bound, LaunchContext()

    def compile(self, sig: Any) -> Callable[..., Any]:
        """Compile or fetch one signature, and give a function that runs just that one."""
        from warmjit._program import declared

        function = self._function
        if function.specs:
            what = f"`{function.name}` specializes on values, which a signature does not give."
            raise function.error(what, f"call {function.name}.entry with example arguments.")
        signature, found = self._add(sig)

        def run(*args: Any) -> Any:
            args = tuple(self._function.bind(args, {}))
            declared.choose(function, [signature], args)
            return self(*args) if found.needs_literals else found.load()(*args)

        return run

    @property
    def signatures(self) -> list[tuple[Any, ...]]:
        """The numba types of each specialization in this process. A constant is a literal type."""
        return list(self._by_signature())

    @property
    def overloads(self) -> dict[tuple[Any, ...], Any]:
        """numba's compile result for each signature. This compiles, to get them."""
        found = self._by_signature()
        for each in found.values():
            each.inspected = each.inspected or Cpu().inspect(each.lookup.request)
        return {signature: each.inspected for signature, each in found.items()}

    @property
    def nopython_signatures(self) -> list[Any]:
        return [result.signature for result in self.overloads.values()]

    @property
    def targetoptions(self) -> dict[str, Any]:
        """The options. A change takes effect at `recompile`."""
        return cast(dict[str, Any], self._function.options)

    @property
    def locals(self) -> Mapping[str, Any]:
        return cast(Mapping[str, Any], self._function.options["locals"])

    @property
    def __code__(self) -> Any:
        return self.py_func.__code__

    @property
    def __defaults__(self) -> Any:
        return self.py_func.__defaults__

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # `isinstance` asks for this, so numba knows ours as jitted whichever was imported first.
        if stock := getattr(sys.modules.get("numba.core.dispatcher"), "Dispatcher", None):
            stock.register(type(self))
        return type(self)

    def get_compile_result(self, sig: Any) -> Any:
        """numba calls this for the address of a function that is passed as a `FunctionType`."""
        return self._numba_type_.dispatcher.get_compile_result(sig)

    def enable_caching(self) -> None:
        """Caching is always on."""

    inspect_types = _as_in_numba("inspect_types")
    inspect_asm = _as_in_numba("inspect_asm")
    inspect_llvm = _as_in_numba("inspect_llvm")
    inspect_cfg = _as_in_numba("inspect_cfg")
    get_annotation_info = _as_in_numba("get_annotation_info")
    get_metadata = _as_in_numba("get_metadata")
    parallel_diagnostics = _as_in_numba("parallel_diagnostics")

    def _by_signature(self) -> dict[tuple[Any, ...], Specialization]:
        found = self._table.all()
        if not found:
            return {}
        compiler = import_whole(_COMPILER)
        return {
            compiler.signature_of(self._function, each.call.constants, each.call.arguments): each
            for each in found
        }
