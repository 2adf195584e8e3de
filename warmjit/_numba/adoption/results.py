"""Presents an entry of the cache as one of numba's compile results.

An entry holds only what a call needs. A caller links the function's record. Anything else, such as
IR for a person to read, comes from a compile that numba runs when it is first asked for.
"""

from __future__ import annotations

import functools
import pickle
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numba.core import compiler, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing.templates import Signature

from warmjit._numba.loader import manifest_of

if TYPE_CHECKING:
    from warmjit._numba.adoption.interface import CachedCode
    from warmjit._numba.declared import Declared
    from warmjit._program.program import Program


def _from_numba(name: str) -> property:
    """Return a property that reads a field of numba's own compile result."""
    return property(lambda self: getattr(self.compiled(), name))


class Replayable:
    """One signature of an adopted function, which numba can still compile as it was looked up."""

    def __init__(
        self, original: Any, args: tuple[Any, ...], returns: Any, program: Program
    ) -> None:
        #: The dispatcher, ufunc, builder of a ufunc, or `cfunc`.
        self.original = original
        #: The signature as numba's types. `returns` is None where it is left to inference.
        self.args, self.returns = args, returns
        self.program = program
        self._compiled: Any = None

    @property
    def is_compiled(self) -> bool:
        """Whether numba has compiled it."""
        return self._compiled is not None

    def compiled(self) -> Any:
        """Return numba's own compile result, for the globals that the lookup read."""
        from warmjit._numba.adoption import replaying

        with global_compiler_lock:
            if self._compiled is None:
                for result in replaying.results_of_deep_callees(self.program):
                    if isinstance(result, CachedResult) and result.is_alive:
                        result.compiled()
                self._compiled = replaying.compile_again(
                    self.original, self.args, self.returns, self.program
                )
        return self._compiled


class ServedSignature(Replayable):
    """One signature of an adopted function, with the entry that serves it."""

    def __init__(
        self,
        original: Any,
        args: tuple[Any, ...],
        returns: Any,
        declared: Declared,
        found: CachedCode,
    ) -> None:
        super().__init__(original, args, returns, found.request.program)
        #: The same signature as example values.
        self.declared = declared
        self.code, self.entry, self.is_hit = found.code, found.entry, found.is_hit
        self.request, self.uncacheable_reason = found.request, found.uncacheable_reason
        #: The compile result in its record, once one of numba's compiles has linked that.
        self.linkable: Any = None

    def stored_types(self) -> list[Any]:
        """Return the return type, and then the argument types of each call to itself.

        None stands for one that could not be stored.
        """
        from warmjit._numba import pickles

        stored = pickle.loads(self.entry.artifacts["types"])
        return [data and pickles.read(data, self.program) for data in stored]

    def ufunc_calls(self) -> list[tuple[Any, tuple[Any, ...]]]:
        """List its calls of ufuncs that accept new loops, in numba's order, with their types."""
        from warmjit._numba import pickles

        stored = self.entry.artifacts.get("ufunc calls")
        return [
            (self.program.snapshots[index].function.wrapper, pickles.read(data, self.program))
            for index, data in (pickle.loads(stored) if stored else ())
        ]


class CachedResult(compiler.CompileResult):  # type: ignore[misc]
    """A compile result that holds what a call needs, and has numba compile for anything more."""

    def __new__(cls, *args: Any) -> CachedResult:
        return tuple.__new__(cls, [None] * len(cls._fields))

    def __init__(self, served: ServedSignature, is_owner: bool) -> None:
        """Unless `is_owner`, `served` lives only as long as a closure among the arguments.

        The signature then stays in the dispatcher, as in numba, but no call can match it any more.
        """
        self.args = served.args
        self.loop_types = manifest_of(served.entry).loop
        self._served: Callable[[], ServedSignature | None]
        self._served = (lambda: served) if is_owner else weakref.ref(served)
        self._text = served.request.call_text()

    @property
    def is_alive(self) -> bool:
        """Whether every function among the argument types still exists."""
        return self._served() is not None

    @property
    def served(self) -> ServedSignature:
        """The signature and its entry. Raises ReferenceError unless `is_alive`."""
        if served := self._served():
            return served
        raise ReferenceError(f"a function among the arguments of {self._text} has been dropped")

    @property
    def declared(self) -> Declared | None:
        """The signature as it was asked for, or None unless `is_alive`."""
        return self.served.declared if self.is_alive else None

    def compiled(self) -> Any:
        """Return numba's own compile result. The first call compiles the function."""
        return self.served.compiled()

    @property
    def entry_point(self) -> Any:
        """The function that the dispatcher calls. A ufunc's loop has none."""
        is_callable = self.is_alive and self.loop_types is None
        return self.served.code.entry_point if is_callable else None

    def address(self, convention: str) -> int | None:
        """Return where compiled code can call it. The address may outlive this result."""
        code = self.served.code
        code.expose()
        return code.addresses.get(convention)

    @functools.cached_property
    def signature(self) -> Any:
        """The signature, whose return type is loaded only when it is read."""
        return _Signature(self)

    @functools.cached_property
    def library(self) -> Any:
        """A stand-in for numba's code library, which compiles only when it is used."""
        return _Library(self)

    def library_exporting(self, name: str) -> Any:
        """Return the library of a `cfunc`, whose IR must show the symbol that it was given."""
        return _Library(self, name)

    objectmode = False
    lifted = ()
    typing_context = property(lambda self: cpu_target.typing_context)
    target_context = _from_numba("target_context")
    type_annotation = _from_numba("type_annotation")
    fndesc = _from_numba("fndesc")
    call_helper = _from_numba("call_helper")
    metadata = _from_numba("metadata")
    reload_init = _from_numba("reload_init")
    referenced_envs = _from_numba("referenced_envs")
    environment = _from_numba("environment")

    def _replace(self, /, **changes: Any) -> Any:
        return self.compiled()._replace(**changes)

    def _asdict(self) -> Any:
        return self.compiled()._asdict()

    def __getitem__(self, index: Any) -> Any:
        return self.compiled()[index]

    def __iter__(self) -> Any:
        return iter(self.compiled())

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<compile result of {self._text}, from warmjit>"


class _Signature(Signature):  # type: ignore[misc]
    """A signature with a lazy return type, since calls from Python need none."""

    def __init__(self, result: CachedResult) -> None:
        super().__init__(None, result.args, None)
        self._result = result

    @property
    def return_type(self) -> Any:
        """The stored return type. One that cannot be stored, as a generator's, costs a compile."""
        result = self._result
        if self._return_type is None:
            if not result.is_alive:
                return types.pyobject
            self._return_type: Any = (
                result.served.stored_types()[0] or result.compiled().signature.return_type
            )
        return self._return_type

    def _plain(self) -> Any:
        return Signature(self.return_type, self.args, self.recvr, self.pysig)

    def replace(self, **changes: Any) -> Any:
        """Return an ordinary signature with some fields changed."""
        return self._plain().replace(**changes)

    def __reduce__(self) -> Any:
        return Signature, (self.return_type, self.args, self.recvr, self.pysig)


class _Library:
    """A lazy code library, since numba keeps one alive in many places where it never uses it."""

    def __init__(self, result: CachedResult, callback: str | None = None) -> None:
        self._result, self._callback = result, callback

    def get_llvm_str(self) -> str:
        """Return the LLVM IR, in which a `cfunc` has the symbol that it was given."""
        compiled = self._result.compiled()
        text: str = compiled.library.get_llvm_str()
        own = self._callback and compiled.fndesc.llvm_cfunc_wrapper_name
        return text.replace(own, self._callback) if own and self._callback else text

    def get_pointer_to_function(self, name: str) -> Any:
        """Return the address of a symbol. That of a `cfunc` needs no compile."""
        if name == self._callback:
            return self._result.address("c")
        return self._result.compiled().library.get_pointer_to_function(name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._result.compiled().library, name)
