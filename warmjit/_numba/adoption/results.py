"""An entry, dressed as one of numba's compile results."""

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
    from warmjit._engine.specialization import Specialization
    from warmjit._numba.declared import Declared
    from warmjit._numba.loader import Code


def _from_numba(name: str) -> property:
    return property(lambda self: getattr(self.compiled(), name))


class Served:
    """An entry that serves one signature of an adopted function, and the program behind it."""

    def __init__(
        self,
        stock: Any,
        args: tuple[Any, ...],
        returns: Any,
        declared: Declared,
        found: Specialization,
    ) -> None:
        self.stock, self.args, self.returns, self.declared = stock, args, returns, declared
        self.code: Code = found.load()
        self.found = found
        self.program = found.lookup.request.program
        self._compiled: Any = None

    def compiled(self) -> Any:
        """numba's own result, for the globals that this one was made from."""
        from warmjit._numba.adoption import replaying

        with global_compiler_lock:
            if self._compiled is None:
                self._compiled = replaying.compile_again(
                    self.stock, self.args, self.returns, self.program
                )
        return self._compiled

    def stored_types(self) -> list[Any]:
        """The return type, then the arguments of its calls to itself. None for any that is lost."""
        from warmjit._numba import pickles

        stored = pickle.loads(self.found.stored.artifacts["types"])
        return [data and pickles.read(data, self.program) for data in stored]

    def ufunc_calls(self) -> list[tuple[Any, tuple[Any, ...]]]:
        """Its calls of ufuncs that take new loops, in numba's order, each with its types."""
        from warmjit._numba import pickles

        stored = self.found.stored.artifacts.get("ufunc calls")
        return [
            (self.program.snapshots[index].function.wrapper, pickles.read(data, self.program))
            for index, data in (pickle.loads(stored) if stored else ())
        ]


class Stored(compiler.CompileResult):  # type: ignore[misc]
    """It holds what a call needs. numba compiles the function when anything more is asked for."""

    def __new__(cls, *args: Any) -> Stored:
        return tuple.__new__(cls, [None] * len(cls._fields))

    def __init__(self, served: Served, is_owner: bool) -> None:
        """Unless it is the owner, `served` goes with a closure that is among the arguments.

        The signature then stays, as in numba, but no call can match it any more.
        """
        self.args = served.args
        self.loop_types = manifest_of(served.found.stored).loop
        self._served: Callable[[], Served | None]
        self._served = (lambda: served) if is_owner else weakref.ref(served)
        self._text = served.found.lookup.request.call_text()

    @property
    def is_alive(self) -> bool:
        return self._served() is not None

    @property
    def served(self) -> Served:
        if served := self._served():
            return served
        raise ReferenceError(f"a function among the arguments of {self._text} has been dropped")

    @property
    def declared(self) -> Declared | None:
        return self.served.declared if self.is_alive else None

    def compiled(self) -> Any:
        return self.served.compiled()

    @property
    def entry_point(self) -> Any:
        is_callable = self.is_alive and self.loop_types is None
        return self.served.code.entry_point if is_callable else None

    def address(self, convention: str) -> int | None:
        """Return where compiled code can call it. The address may outlive this result."""
        code = self.served.code
        code.expose()
        return code.addresses.get(convention)

    @functools.cached_property
    def signature(self) -> Any:
        return _Signature(self)

    @functools.cached_property
    def library(self) -> Any:
        return _Library(self)

    def library_exporting(self, name: str) -> Any:
        """For a `cfunc`, whose IR must have the `native_name` that it has been given."""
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
    """Calls from Python need no return type, and some cannot be stored, such as a generator's."""

    def __init__(self, result: Stored) -> None:
        super().__init__(None, result.args, None)
        self._result = result

    @property
    def return_type(self) -> Any:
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
        return self._plain().replace(**changes)

    def __reduce__(self) -> Any:
        return Signature, (self.return_type, self.args, self.recvr, self.pysig)


class _Library:
    """numba keeps a library alive in many places where it never uses it."""

    def __init__(self, result: Stored, callback: str | None = None) -> None:
        self._result, self._callback = result, callback

    def get_llvm_str(self) -> str:
        compiled = self._result.compiled()
        text: str = compiled.library.get_llvm_str()
        own = self._callback and compiled.fndesc.llvm_cfunc_wrapper_name
        return text.replace(own, self._callback) if own and self._callback else text

    def get_pointer_to_function(self, name: str) -> Any:
        if name == self._callback:
            return self._result.address("c")
        return self._result.compiled().library.get_pointer_to_function(name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._result.compiled().library, name)
