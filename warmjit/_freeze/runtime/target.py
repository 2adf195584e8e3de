"""The CPU target of a frozen package, which loads code and compiles none. See `_numba.target`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from warmjit._base.errors import message
from warmjit._freeze.runtime import fallback, shelf
from warmjit._numba import arguments, loader, processor, runtime
from warmjit._program.freezing import Describer

if TYPE_CHECKING:
    from warmjit._program.function import Function
    from warmjit._program.program import Program
    from warmjit._program.request import Request


class Cpu:
    """The CPU target."""

    name = "cpu"
    describer = Describer()
    token = staticmethod(arguments.token)
    describe = staticmethod(arguments.describe)
    stand_in = staticmethod(arguments.stand_in)
    levels = staticmethod(processor.levels)

    def on(self, arch: object) -> Cpu:
        """Return this target, since the CPU has no architectures to choose from."""
        return self

    def can_run(self, entry: shelf.FrozenEntry, request: Request) -> bool:
        """Whether SciPy's BLAS takes the integers that the code passes, if it calls BLAS."""
        return all(runtime.blas_integers() == text for text in entry.conditions.values())

    def load(self, entry: Any, program: Program) -> Any:
        """Return the function or the `loader.LoadedCode` that runs an entry's code."""
        return loader.for_caller(loader.load(entry, program), program.root.function)


def make_ufunc(function: Function, inputs: int, outputs: int, loops: Sequence[Any]) -> Any:
    """Return a NumPy ufunc or, if a loop has no entry, the installed warmjit's ufunc."""
    if all(stored for _, stored in loops):
        return loader.make_ufunc(function, inputs, outputs, loops)
    return fallback.InstalledUfunc(function)


def lend(function: Function) -> Any:
    """Return the type through which a program's own numba calls a frozen function."""
    if not fallback.is_installed():
        what = f"`{function.name}` is frozen, so numba's code can call it only through warmjit."
        raise shelf.NeedsCompiler(message(function.where, what, "install warmjit."))
    return fallback.installed_twin(function)._numba_type_


def lent_compile_result(lent: Any, signature: Any) -> Any:
    """Return numba's compile result for one signature of a type that `lend` returned."""
    return lent.dispatcher.get_compile_result(signature)


def register_as_dispatcher(kind: type) -> None:
    """Do nothing, so that numba asks for `_numba_type_`, and for none of a dispatcher's members."""


def signature_of(*args: object) -> Any:
    """Refuse, since only numba has its types."""
    raise shelf.needs_compiler("numba")


dispatcher_method = signature_of
