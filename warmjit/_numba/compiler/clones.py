"""Clones: private numba dispatchers that are compiled in place of the user's functions.

A clone has its own Python function and compile results. So compiling one neither reads nor changes
what numba has compiled for the user.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

from numba.core import compiler, cpu_options, sigutils, targetconfig
from numba.core.registry import CPUDispatcher

from warmjit._numba import compiler_lock
from warmjit._numba.compiler import levels, libraries, nesting, wrappers
from warmjit._numba.compiler.queries import QueryLog

if TYPE_CHECKING:
    from warmjit._numba.compiler.session import CompilationSession
    from warmjit._numba.compiler.units import Unit

#: How many of the program's functions are compiled within one another. In a compile that numba has
#: started the limit is lower, because the program's own recursion limit applies.
_MAX_NESTING, _MAX_EXTERNAL_NESTING = 32, 8


class InheritedOptions(NamedTuple):
    """The options that a numba function takes from its caller, unless it sets them."""

    fastmath: frozenset[str]
    error_model: str

    @staticmethod
    def of(options: Mapping[str, Any]) -> InheritedOptions:
        """Return their values for a function. Unset ones come from numba's compile under way."""
        outer = targetconfig.ConfigStack.top_or_none()
        fastmath = options.get("fastmath", outer.fastmath if outer else False)
        error_model = options.get("error_model", outer.error_model if outer else "python")
        flags = cpu_options.FastMathOptions(fastmath or False).flags
        return InheritedOptions(frozenset(flags), error_model)


#: The options of a function that sets none, and that Python calls.
STRICT = InheritedOptions(frozenset(), "python")


class Overload(NamedTuple):
    """A call for which one of numba's templates has chosen an implementation."""

    template: type
    args: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]
    #: The log of that choice, and of the implementation's compile.
    log: QueryLog


class _SharedResult(NamedTuple):
    """A compile result that other clones may use instead of compiling."""

    result: Any
    log: QueryLog
    #: The clone that compiled it. Collecting that clone would remove the result from numba.
    owner: Clone


class SharedResults(dict[Hashable, _SharedResult]):
    """The compile results of clones that differ only in their defaults and declared signatures."""


class Clone(CPUDispatcher):  # type: ignore[misc]
    """A numba dispatcher that stands for one of the user's functions, in one session."""

    def __init__(
        self,
        function: FunctionType,
        local_types: Any,
        options: Mapping[str, Any],
        pipeline: Any,
        session: CompilationSession,
        has_our_rules: bool,
    ) -> None:
        #: For the argument types of each shared result that it uses, the clone that owns that.
        self._result_owners: dict[tuple[Any, ...], Clone] = {}
        super().__init__(function, local_types, options, pipeline)
        # All fields are private, because public attributes of a dispatcher count as the user's.
        self._session = session
        #: Whether it is compiled by warmjit's rules. See `session`.
        self._has_our_rules = has_our_rules
        #: The options that it takes from its caller, and its copy for each choice of them.
        self._inherits: Sequence[str] = ()
        self._copies: dict[Hashable, Clone] = {}
        #: In such a copy, that choice.
        self._inherited: InheritedOptions | None = None
        #: A weak reference to the results that it shares with other clones, if any.
        self._shared: Callable[[], SharedResults | None] = lambda: None
        #: Whether no function that it calls can call it back. None if its callees are unknown.
        self._is_acyclic: bool | None = None
        #: A weak reference to the unit that it is the clone of, if any.
        self._unit: Callable[[], Unit | None] = lambda: None
        #: If it is the implementation of an overload, the call that it was chosen for.
        self._overload: Overload | None = None
        #: Whether a record can describe it. A copy for a special purpose has none.
        self._may_have_record = True
        #: The argument types of the results that Python cannot call yet.
        self._uncallable: list[tuple[Any, ...]] = []
        #: The results of `with_wrappers`, each with the log of its wrappers.
        self._wrapped: dict[Hashable, tuple[Any, QueryLog]] = {}
        libraries.DEFERRED_CLONES.add(function)

    @staticmethod
    def of_dispatcher(dispatcher: Any, session: CompilationSession) -> Clone:
        """Return a clone of a numba dispatcher that reads the dispatcher's live globals."""
        options, inherits = copy_options(dispatcher.targetoptions), []
        if not options.get("no_cpython_wrapper"):
            inherits = [name for name in InheritedOptions._fields if name not in options]
            # numba keeps overloads apart by their callers' options, but not other functions.
            options = {"fastmath": False, "error_model": "python", **options}
        pipeline = dispatcher._compiler.pipeline_class
        is_clone = isinstance(dispatcher, Clone)
        has_our_rules = session.has_our_rules or (is_clone and dispatcher._has_our_rules)
        function = _copy(dispatcher.py_func)
        clone = Clone(function, dispatcher.locals, options, pipeline, session, has_our_rules)
        clone.original = (is_clone and dispatcher.original) or dispatcher
        clone._inherits = [] if has_our_rules else inherits
        return clone

    def declare_signatures_of(self, dispatcher: Any) -> None:
        """If a dispatcher accepts no new signatures, give this clone the same ones and no more."""
        if not dispatcher._can_compile:
            for signature in dispatcher.nopython_signatures:
                self.compile(signature)
            self.disable_compile()

    @property
    def original(self) -> Any:
        """The user's function that this clone stands for. The clone does not keep it alive."""
        reference = vars(self).get("_original")
        return reference and reference()

    @original.setter
    def original(self, function: Any) -> None:
        self._original = weakref.ref(function)

    def for_current_caller(self) -> Clone:
        """Return this clone, or a copy with the options that it inherits from the current caller.

        In numba the first caller decides for all, so code would depend on the order of calls.
        """
        if not self._inherits or not self._can_compile:
            return self
        own, given = InheritedOptions.of(self.targetoptions), self._session.caller_options
        wanted = own._replace(**{name: getattr(given, name) for name in self._inherits})
        if wanted != own and wanted not in self._copies:
            options = copy_options(self.targetoptions) | wanted._asdict()
            options["fastmath"] = set(wanted.fastmath)
            copy = self._add_copy(wanted, options)
            copy._shared, copy._inherited = self._shared, wanted
            copy._unit, copy._may_have_record = self._unit, self._may_have_record
        return self._copies.get(wanted, self)

    def copy_for(self, purpose: Hashable) -> Clone:
        """Return the copy of this clone for a purpose. The copy has compile results of its own."""
        if purpose not in self._copies:
            self._add_copy(purpose, copy_options(self.targetoptions))._inherits = self._inherits
        return self._copies[purpose]

    def _add_copy(self, key: Hashable, options: Mapping[str, Any]) -> Clone:
        function, pipeline = _copy(self.py_func), self._compiler.pipeline_class
        copy = Clone(function, self.locals, options, pipeline, self._session, self._has_our_rules)
        copy._original, copy._is_acyclic = self._original, self._is_acyclic
        copy._may_have_record = False
        self._copies[key] = copy
        return copy

    def results(self) -> list[Any]:
        """Return the compile results of this clone and of its copies."""
        copied = [result for copy in self._copies.values() for result in copy.results()]
        return [*self.overloads.values(), *copied]

    def is_being_compiled(self) -> bool:
        """Whether numba is in the middle of compiling this clone or one of its copies."""
        return bool(self.is_compiling) or any(x.is_being_compiled() for x in self._copies.values())

    def add_overload(self, result: Any) -> None:
        """Add a compile result, without loading deferred code."""
        if type(result.entry_point) is libraries.NoEntryPoint:
            self.overloads[result.signature.args] = result
            self._uncallable.append(result.signature.args)
        else:
            super().add_overload(result)

    def add_linkable(self, result: Any) -> None:
        """Add the result in a record, so that callers can link it."""
        # A ufunc's loop is built with this context, and so needs the function's options in it.
        context = compiler._make_subtarget(self.targetctx, self.flags())
        result = result._replace(entry_point=libraries.NoEntryPoint(), target_context=context)
        self.targetctx.insert_user_function(result.entry_point, result.fndesc, [result.library])
        self.add_overload(result)

    def flags(self) -> Any:
        """Return numba's flags for compiling the clone from within the compile under way."""
        flags = compiler.Flags()
        self.targetdescr.options.parse_as_flags(flags, self.targetoptions)
        return flags

    def with_wrappers(self, args: tuple[Any, ...], is_for_c: bool = True) -> Any:
        """Return the result for some types, with code that Python and, if asked, C can call."""
        result, session = self.overloads[args], self._session
        if not getattr(result.library, "lacks_wrappers", False):
            return result
        with compiler_lock(), contextlib.nullcontext() if session.is_current else session.entered():
            known, log = self._wrapped.get((args, is_for_c)) or (None, QueryLog())
            session.depend_on(log)
            if known is None:
                library = levels.deferred_library(session, result.library.name)
                with session.as_caller(self.targetoptions, self._has_our_rules):
                    work = functools.partial(wrappers.add, result, self.flags(), library, is_for_c)
                    known = session.run_logged(log, work)
                self._wrapped[args, is_for_c] = known, log
        return known

    def executable(self, args: tuple[Any, ...]) -> Any:
        """Return the result for some types, loaded as numba would have loaded it."""
        result = self.with_wrappers(args)
        if type(result.entry_point) is not libraries.NoEntryPoint:
            return result
        with compiler_lock():
            result.library.load()
            made = self.targetctx.get_executable(result.library, result.fndesc, result.environment)
        return result._replace(entry_point=made)

    def make_callable(self) -> None:
        """Load all deferred code, since Python is about to call the clone."""
        while self._uncallable:
            args = self._uncallable.pop()
            self._insert([kind._code for kind in args], self.executable(args).entry_point)

    def _compile_for_args(self, *args: Any, **kwargs: Any) -> Any:
        """Compile the clone for a call from Python, and return what Python can call."""
        found = super()._compile_for_args(*args, **kwargs)
        for kinds, result in self.overloads.items():
            if result.entry_point is found:
                return self.executable(kinds).entry_point
        return found

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the clone from Python, as extension code may."""
        self.make_callable()
        return super().__call__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        """Return an attribute that the user has set on the original, as an overload may read it."""
        if name.startswith("_") or name not in getattr(self.original, "__dict__", ()):
            raise AttributeError(name)
        return getattr(self.original, name)

    def get_compile_result(self, signature: Any) -> Any:
        """Return the result for a signature, and make the compile under way depend on its log."""
        if self._session.is_current:
            self._session.depend_on(self.py_func)
        return self.with_wrappers(super().get_compile_result(signature).signature.args)

    def _reduce_class(self) -> Any:
        return CPUDispatcher  # numba's own cache pickles the functions among argument types.

    def compile(self, signature: Any) -> Any:
        """Compile a signature, on a stack of bounded depth, and return its entry point."""
        args, returns = sigutils.normalize_signature(signature)
        session = self._session
        if session.is_external and not session.is_current:
            if args in self.overloads:
                return super().compile(signature)
            with compiler_lock(), session.entered():
                return self.compile(signature)
        run = functools.partial(self._compile, signature, args, returns)
        if self._is_acyclic is None or args in self.overloads:
            return run()
        task = nesting.Task((self, args, returns), run, self._is_acyclic)
        return nesting.run(task, _MAX_EXTERNAL_NESTING if session.is_external else _MAX_NESTING)

    def _compile(self, signature: Any, args: tuple[Any, ...], returns: Any) -> Any:
        session = self._session
        session.is_tainted |= not session.is_current  # numba's caches are not the session's then.
        function_log = session.log_of(self.py_func)
        log = function_log.signatures.setdefault(args, QueryLog())
        function_log.dependencies.add(log)
        shared, key = self._shared(), (self._inherited, args, returns)
        is_new = args not in self.overloads
        if is_new and self._can_compile and shared and (known := shared.get(key)):
            self.add_overload(known.result)
            log.dependencies.add(known.log)
            self._result_owners[args] = known.owner
        compile_it = functools.partial(super().compile, signature)
        records = session.records if self._may_have_record and session.is_current else None
        is_reused = args in self.overloads
        try:
            with session.as_caller(self.targetoptions, self._has_our_rules):
                if records and self._can_compile and not is_reused:
                    work = records.load_or_compile
                    is_reused = session.run_logged(log, work, self, args, returns, compile_it)
                entry_point = session.run_logged(log, compile_it)
        except BaseException:
            session.failed.append(self)
            raise
        if session.tally:
            session.tally.add(self.overloads[args].library, self.py_func, is_reused)
        if is_new and shared is not None:
            shared.setdefault(key, _SharedResult(self.overloads[args], log, self))
        return entry_point

    def _make_finalizer(self) -> Callable[[], None]:
        """Replace numba's finalizer, which would keep a recursive function alive, by `__del__`."""
        return lambda: None

    def __del__(self) -> None:
        """Remove the clone's own results from numba, but not those that other clones own."""
        for args, result in vars(self).get("overloads", {}).items():
            if args not in self._result_owners:
                self.targetctx._defns.pop(result.entry_point, None)


def copy_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Copy options and the dictionaries among them, since numba empties one given as `parallel`."""
    return {name: dict(v) if isinstance(v, dict) else v for name, v in options.items()}


def _copy(function: FunctionType) -> FunctionType:
    """Copy a function, since numba tells the types of generators apart by function object."""
    parts = (function.__globals__, function.__name__, function.__defaults__, function.__closure__)
    copy = FunctionType(function.__code__, *parts)
    for name in ("__kwdefaults__", "__module__", "__qualname__"):
        setattr(copy, name, getattr(function, name))
    return copy
