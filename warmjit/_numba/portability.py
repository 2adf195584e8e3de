"""Tells whether an entry can be loaded and run where only numba's C modules are."""

from __future__ import annotations

from warmjit._cache.entry_file import StoredEntry
from warmjit._numba import arguments, loader, pickles, runtime, support
from warmjit._program.function import Jitted
from warmjit._program.request import Request

#: The C modules of numba's that compiled code needs, with the one threading layer that is shipped.
C_MODULES = (
    "numba._dynfunc",
    "numba._helperlib",
    "numba.core.runtime._nrt_python",
    "numba.np.ufunc._internal",
    "numba.np.ufunc.workqueue",
)


def numba_version() -> str:
    """Return the version of the installed numba."""
    return support.installed_version("numba")


def need_for_numba(entry: StoredEntry, request: Request) -> str | None:
    """Say what an entry, or the lookup that led to it, needs numba's Python code for."""
    program = request.program
    if program.extension_hasher:
        labels = (k for k, text in program.parts().items() if "extension " in text and k != "links")
        return f"its {next(labels, 'code')} has a meaning only through numba's extension API"
    for snapshot in program.snapshots:
        if not isinstance(snapshot.function.wrapper, Jitted):
            return f"it calls `{snapshot.__name__}`, which the installed numba has decorated"
        if snapshot.reading.has_with:
            return f"`{snapshot.__name__}` has a `with` block"
    named = zip(request.call.arguments.items(), request.signature, strict=True)
    for (name, example), type_name in named:
        if _has_numba_type(example):
            return f"only numba knows the type of its argument `{name}`, which is {type_name}"
    return _need_in_code(entry, request) if entry.has_code else None


def _has_numba_type(example: object) -> bool:
    if isinstance(example, tuple):
        return any(map(_has_numba_type, example))
    return isinstance(example, arguments.Typed)


def _need_in_code(entry: StoredEntry, request: Request) -> str | None:
    _, references = pickles.load(entry.artifacts["pickles"], request.program)
    for package in (module.partition(".")[0] for module in references.modules):
        if package in ("numba", "llvmlite", "warmjit"):
            return f"it returns or raises an object of {package}'s. It gives {entry.return_type}"
    manifest = loader.manifest_of(entry)
    if not manifest.layout:
        return "only LLVM can link its machine code"
    for symbol in manifest.layout["imports"]:
        if not runtime.is_provided(symbol):
            return f"its machine code needs the symbol {symbol}"
    return None
