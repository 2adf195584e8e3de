"""Finds the uses of hidden state, such as a random number, in extension code.

The same call is harmless in a function that numba compiles, and code alone does not show which
functions those are. So `volatile` watches which of them run as Python.
"""

from __future__ import annotations

import builtins
import collections
import functools
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from warmjit._numba.extensions import parts, purity, reads
from warmjit._program import bytecode, library
from warmjit._program.snapshot import closure_of
from warmjit._program.values import is_cffi

#: These are harmless, unless the pickle names a class or function that no fingerprint has.
UNPICKLERS = ("_pickle.load", "_pickle.loads", "_pickle.Unpickler")
# The functions, classes and modules of the toolchain whose results depend on the process.
_STATEFUL = tuple(
    """builtins.hash builtins.id random numpy.random numpy.geterr numpy.get_printoptions
    numpy.getbufsize numba.np.ufunc.parallel.get_num_threads numba.np.ufunc.parallel.get_thread_id
    numba.np.ufunc.parallel.get_parallel_chunksize numba.np.ufunc.parallel.threading_layer
    decimal.getcontext ctypes.get_errno inspect.stack inspect.currentframe""".split()
)
_STATEFUL_PREFIXES = tuple(f"{each}." for each in _STATEFUL)
#: Within these methods, and whatever they call, `hash` and `id` only tell objects apart.
_IDENTITY_METHODS = ("__hash__", "__eq__", "__ne__")
_IDENTITY_FUNCTIONS = ("builtins.hash", "builtins.id", "__hash__")
_MAX_NESTING = 3


def may_be_used_by(function: FunctionType) -> bool:
    """Whether the function, or one that is nested in it, could use hidden state if it ran."""
    scope = collections.ChainMap(closure_of(function), function.__globals__)
    if any(_held([function.__defaults__, function.__kwdefaults__], function.__code__)):
        return True
    return not all(
        is_always_harmless(name, code)
        for code in reads.with_nested(function.__code__)
        for name in _mentioned(code, scope)
    )


def used_by(frame: FrameType) -> list[str]:
    """Name each stateful thing that a call reads or is given."""
    code, variables = frame.f_code, frame.f_locals
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    scope = collections.ChainMap(variables, frame.f_globals)
    names = [*_mentioned(code, scope), *_held(map(variables.get, parameters), code)]
    if "add_dynamic_addr" in code.co_names:  # The loader replaces such an address with its own.
        return [name for name in names if name != "builtins.id"]
    return names


def is_always_harmless(name: str, code: CodeType) -> bool:
    """Whether this is `hash` or `id`, in a method that only tells objects apart."""
    return name in _IDENTITY_FUNCTIONS and code.co_name in _IDENTITY_METHODS


def is_harmless(name: str, frame: FrameType | None) -> bool:
    """Whether this is `hash` or `id`, in a call where it only tells objects apart."""
    while frame and frame.f_code.co_name not in _IDENTITY_METHODS:
        frame = frame.f_back
    return frame is not None and name in _IDENTITY_FUNCTIONS


def _mentioned(code: CodeType, scope: Mapping[str, Any]) -> Iterator[str]:
    """Yield the name of each stateful thing that the code itself, not a nested function, reads."""
    names = {*code.co_names, *code.co_freevars}
    scope = collections.ChainMap(scope, vars(builtins))  # type: ignore[arg-type]
    paths = (path for path in bytecode.read(code).paths if names.issuperset(path))
    values = [value for path in paths for value in reads.follow(scope, path)]
    for module, items in reads.imports(code):
        namespace = getattr(sys.modules.get(module), "__dict__", {})
        values += [namespace.get(name) for name in (*items, *code.co_names)]
        if module in _STATEFUL or (module == "numpy" and "random" in names):
            yield module
    yield from _held(values, code)
    if "__hash__" in code.co_names:  # Calling the method is the same as calling `hash`.
        yield "__hash__"


def _held(values: Iterable[Any], code: CodeType, depth: int = _MAX_NESTING) -> Iterator[str]:
    """Yield the name of each stateful thing among the values, or where the code can reach it."""
    for value in values:
        if name := _stateful_name(value):
            yield name
        elif depth:
            yield from _held(_contents(value, code), code, depth - 1)


def _contents(value: Any, code: CodeType) -> Iterable[Any]:
    """Return the values inside a container, a wrapper, or an object of foreign code's.

    Of an installed package's object, only the attributes that the code names count.
    """
    kind = type(value)
    if kind in (tuple, list):
        return tuple(value)
    if kind is dict:
        return tuple(value.values())
    if kind is functools.partial:
        return value.func, value.args, value.keywords
    if kind in (staticmethod, MethodType):
        return (value.__func__,)
    owner = value if isinstance(value, type) else kind
    if kind.__name__ != "SimpleNamespace" and not purity.is_foreign_code(
        {"__name__": owner.__module__}
    ):
        return ()
    members = dict(getattr(value, "__dict__", {}))
    if purity.is_installed_class(owner):
        return [members[name] for name in code.co_names if name in members]
    return members.values()


def _stateful_name(value: Any) -> str | None:
    """Return the name of a module, function or class if its results depend on the process."""
    if is_cffi(value):  # Unlike a call through ctypes, one through cffi cannot be watched.
        return "cffi"
    if isinstance(value, ModuleType):
        name: str | None = value.__name__
    elif callable(value):
        name = library.library_name(value) or purity.qualified_name(value)
        if _is_foreign_binary(value):
            return name
    else:
        return None
    is_stateful = f"{name}.".startswith(_STATEFUL_PREFIXES)
    return name if is_stateful or name in UNPICKLERS else None


def _is_foreign_binary(value: Any) -> bool:
    """Whether this is another package's compiled function or class. A ufunc has no state."""
    if isinstance(value, type):
        is_compiled = not parts.is_python_class(value)
    else:
        kind = type(value).__name__
        is_compiled = kind.endswith(("function_or_method", "fortran", "fused_cython_function"))
    module = getattr(value, "__module__", None)
    is_foreign = isinstance(module, str) and purity.is_foreign_code({"__name__": module})
    return is_compiled and is_foreign
