"""`CpuFunction`, which `@jit` returns for the CPU, and the base that it shares with ufuncs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import CodeType, MethodType
from typing import TYPE_CHECKING, Any, Concatenate, Self, cast, overload

from warmjit._api.dispatcher import Dispatcher, P, PrecompileMixin, R_co
from warmjit._base.errors import Refusal
from warmjit._base.native import DispatcherBase
from warmjit._base.protection import holds_compiler_lock
from warmjit._base.untraced import untraced
from warmjit._engine import fast_path, pipeline
from warmjit._numba import arguments, plugins, target
from warmjit._program.function import Function
from warmjit._program.request import LaunchContext

if TYPE_CHECKING:
    from typing import ParamSpec

    from warmjit._api.static_types import Method, Signature
    from warmjit._api.tuning.results import Tuning
    from warmjit._cache.entry import Entry
    from warmjit._engine.specialization import Specialization

    Rest = ParamSpec("Rest")


def _classify(kind: type) -> Any:
    """Say how the C extension reads an argument of this class. See `fast_path.classify`."""
    if arguments.is_typed_by_extension(kind):
        return None
    return fast_path.classify(kind) or arguments.type_getter(kind)


_KINDS = fast_path.Kinds(_classify)
plugins.on_new_typeof_rule.append(_KINDS.clear)


class CpuDispatcher(Dispatcher[P, R_co]):
    """The base of `CpuFunction` and `Ufunc`, which keeps their declared signatures."""

    def __init__(self, function: Function, max_variants: int) -> None:
        super().__init__(function, target.Cpu(), max_variants)

    def _changed(self) -> None:
        super()._changed()
        self._last_numba_type: Any = None

    def _declare(self, signature: Any) -> Any:
        """Parse a signature, add it to the function's unless it is there, and return it."""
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
        if known is None:
            function.signatures.append(found)
        return known or found

    def _add(self, sig: Any) -> tuple[Any, Specialization]:
        """Declare a signature, and compile or fetch it. If that fails, it is not declared."""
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
        """Accept only these signatures from now on."""
        for signature in signatures:
            self._declare(signature)
        self._function.frozen, self._declared = True, [*signatures]
        self._prepare_declared()

    def _prepare_declared(self) -> list[Specialization]:
        """Compile or fetch the declared signatures, unless their constants are still to come."""
        signatures = () if self._function.specs else self._function.signatures
        return [pipeline.prepare(self._table, *declared) for declared in signatures]

    def disable_compile(self, val: bool = True) -> None:
        """From now on, convert arguments to the signatures that the function already has.

        With `val=False`, new signatures are compiled again.
        """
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
        """The type that numba gives this function, in code that warmjit did not snapshot."""
        # numba asks at every call that passes this function, but only a compile reads globals.
        if holds_compiler_lock():
            return target.lend(self._function)
        self._last_numba_type = self._last_numba_type or target.lend(self._function)
        return self._last_numba_type


def _as_in_numba(name: str) -> Callable[..., Any]:
    """Borrow a method of numba's dispatcher. It may read only `overloads` and `signatures`."""

    def method(self: CpuFunction[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return target.dispatcher_method(name)(self, *args, **kwargs)

    method.__name__ = name
    method.__doc__ = f"Do what `{name}` of a `numba.njit` function does. This compiles once more."
    return method


@untraced("_call", "_confine", "entry")
class CpuFunction(PrecompileMixin, CpuDispatcher[P, R_co], DispatcherBase):
    """A function that `@jit` compiles for the CPU.

    Python and other jitted functions call it like the undecorated function. It has the methods of
    a `numba.njit` function.
    """

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run a call that the fast path has no entry for."""
        function, table = self._function, self._table
        if not function.tuned:
            return pipeline.run(table, function.bind(args, kwargs), self._defer)
        bound = function.bind_open(args, kwargs)
        if not function.is_open(bound):
            return pipeline.run(table, bound)
        from warmjit._api.tuning import sites

        pending = fast_path.PendingEntry(self, bound)
        choice = self._tuner.choose(sites.CpuSite(table, bound))
        found, passed = pipeline.resolve(table, sites.filled(function, bound, choice.values))
        code = found.load()
        if choice.is_final:
            pending.add_call(table, found, bound, passed)
        return code(*passed)

    def tuning(self, /, *args: Any, **kwargs: Any) -> Tuning:
        """Return the choice among the candidates of `tune`, for a call with these arguments.

        It is fetched or measured if need be, but the call itself is not made.
        """
        from warmjit._api.tuning import sites

        bound = self._function.bind_open(args, kwargs)
        if not self._function.is_open(bound):
            raise sites.nothing_to_tune(self._function)
        return self._tuner.choose(sites.CpuSite(self._table, bound)).view()

    def _forget_fast_path(self) -> None:
        self._memo = fast_path.memo(self._function, self._table.binder.readers, _KINDS)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: CpuFunction[Concatenate[Any, Rest], R_co], instance: object, owner: type | None = None
    ) -> Method[P, Rest, R_co]: ...
    @overload  # A static method may have no parameters.
    def __get__(self, instance: object, owner: type | None = None) -> Self: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def entry(
        self, /, *args: Any, arch: str | None = None, block: Any = None, **kwargs: Any
    ) -> Entry:
        """Return the entry for these example arguments, compiled or fetched but not run.

        `arch` and `block` are for kernels. Here `arch` is refused, and `block` is ignored.
        """
        bound, context = self._example(self._function.bind(args, kwargs), arch)
        specialization, _ = pipeline.resolve(self._table, bound, context)
        return specialization.entry

    def _example(
        self, bound: Sequence[Any], arch: str | None
    ) -> tuple[Sequence[Any], LaunchContext]:
        """Return what to look an example up by. `Kernel` has this method too."""
        if arch is not None:
            what = f"`arch` names a GPU, but `{self.__name__}` is a CPU function."
            raise self._function.error(what, "leave it out, or pass your own `arch` by position.")
        return bound, LaunchContext()

    def compile(self, sig: Signature) -> Callable[..., R_co]:
        """Compile or fetch one signature, and return a function that runs just that one."""
        from warmjit._numba import declared

        function = self._function
        if function.specs:
            what = f"`{function.name}` specializes on values, which a signature does not give."
            raise function.error(what, f"call {function.name}.entry with example arguments.")
        signature, found = self._add(sig)

        def run(*args: Any) -> Any:
            args = tuple(self._function.bind(args, {}))
            declared.choose(function, [signature], args)
            code: Any = self if found.needs_literals else found.load()
            return code(*args)

        return run

    @property
    def signatures(self) -> list[tuple[Any, ...]]:
        """The numba types of each specialization in this process. A constant is a literal type."""
        return list(self._by_signature())

    @property
    def overloads(self) -> dict[tuple[Any, ...], Any]:
        """numba's compile result for each signature. Reading this compiles them once more."""
        found = self._by_signature()
        for each in found.values():
            each.inspected = each.inspected or target.Cpu().inspect(each.lookup.request)
        return {signature: each.inspected for signature, each in found.items()}

    @property
    def nopython_signatures(self) -> list[Any]:
        """numba's signatures, with return types. Reading this compiles them once more."""
        return [result.signature for result in self.overloads.values()]

    @property
    def targetoptions(self) -> dict[str, Any]:
        """The decorator's options. A change takes effect at `recompile`."""
        options = cast(dict[str, Any], self._function.options)
        # numba would inline the Python source, and compile it by the caller's rules for integers.
        return options | {"inline": "never"} if holds_compiler_lock() else options

    @property
    def locals(self) -> Mapping[str, Any]:
        """The numba types that the `locals` option gives to variables."""
        return cast(Mapping[str, Any], self._function.options["locals"])

    @property
    def __code__(self) -> CodeType:
        return self._function.py_func.__code__

    @property
    def __defaults__(self) -> tuple[Any, ...] | None:
        return self._function.py_func.__defaults__

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # `isinstance` reads this. So numba takes the class for one of its dispatchers, even if
        # numba was imported after warmjit.
        target.register_as_dispatcher(type(self))
        return type(self)

    def get_compile_result(self, sig: Any) -> Any:
        """Return numba's compile result for one signature.

        numba calls this to get the address of a function that is passed as a `FunctionType`.
        """
        return target.lent_compile_result(self._numba_type_, sig)

    def enable_caching(self) -> None:
        """Do nothing, since caching is always on. numba's functions have this method."""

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
