"""What `@jit` returns for the CPU."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import MethodType
from typing import TYPE_CHECKING, Any, cast

from warmjit._api.dispatcher import Dispatcher, Precompiles
from warmjit._base.errors import Refusal
from warmjit._base.native import DispatcherBase
from warmjit._base.protection import holds_compiler_lock
from warmjit._engine import fast_path, pipeline
from warmjit._engine.specialization import Specialization
from warmjit._numba import arguments, plugins, target
from warmjit._program.function import Function
from warmjit._program.request import LaunchContext

if TYPE_CHECKING:
    from warmjit._cache.entry import Entry


def _classify(kind: type) -> Any:
    """Say how the C extension reads an argument of this class. See `fast_path.classify`."""
    if arguments.is_typed_by_extension(kind):
        return None
    return fast_path.classify(kind) or arguments.type_getter(kind)


_KINDS = fast_path.Kinds(_classify)
plugins.on_new_typeof_rule.append(_KINDS.clear)


class CpuDispatcher(Dispatcher):
    """What plain and vectorized CPU functions share."""

    def __init__(self, function: Function, max_variants: int) -> None:
        super().__init__(function, target.Cpu(), max_variants)

    def _changed(self) -> None:
        super()._changed()
        self._lent: Any = None

    def _declare(self, signature: Any) -> Any:
        from warmjit._numba import declared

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
        from warmjit._numba.declared import Declared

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
        # numba asks at every call that passes this function, but only a compile reads globals.
        if holds_compiler_lock():
            return target.lend(self._function)
        self._lent = self._lent or target.lend(self._function)
        return self._lent


def _as_in_numba(name: str) -> Callable[..., Any]:
    """One of the methods of numba's dispatcher that read only `overloads` and `signatures`."""

    def method(self: CpuFunction, /, *args: Any, **kwargs: Any) -> Any:
        return target.dispatcher_method(name)(self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"As `{name}` of a `numba.njit` function."
    return method


class CpuFunction(Precompiles, CpuDispatcher, DispatcherBase):
    """A function that `@jit` compiles for the CPU. It has the methods of a `numba.njit` one."""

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
        from warmjit._numba import declared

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
            each.inspected = each.inspected or target.Cpu().inspect(each.lookup.request)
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
        target.register_as_dispatcher(type(self))
        return type(self)

    def get_compile_result(self, sig: Any) -> Any:
        """numba calls this for the address of a function that is passed as a `FunctionType`."""
        return target.lent_compile_result(self._numba_type_, sig)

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
        return {target.signature_of(self._function, each.call): each for each in found}
