"""Notices extension code that uses hidden state, such as a random number, while it compiles.

The same call is harmless in a function that numba compiles, and code alone does not show which
functions those are. So if any extension code mentions such a call, the compile is traced to see
which of it runs as Python.
"""

from __future__ import annotations

import builtins
import collections
import contextlib
import functools
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from warmjit._numba import plugins
from warmjit._numba.extensions import parts, purity
from warmjit._numba.extensions.conditions import Extensions
from warmjit._numba.extensions.hasher import ExtensionHasher
from warmjit._program import bytecode, library
from warmjit._program.program import Program
from warmjit._program.snapshot import closure_of

# The functions, classes and modules of the toolchain whose results depend on the process.
_STATEFUL = tuple(
    """builtins.hash builtins.id random numpy.random numpy.geterr numpy.get_printoptions
    numpy.getbufsize numba.np.ufunc.parallel.get_num_threads numba.np.ufunc.parallel.get_thread_id
    numba.np.ufunc.parallel.get_parallel_chunksize numba.np.ufunc.parallel.threading_layer
    decimal.getcontext ctypes.get_errno inspect.stack inspect.currentframe""".split()
)
#: Within these methods, and whatever they call, `hash` and `id` only tell objects apart.
_IDENTITY_METHODS = ("__hash__", "__eq__", "__ne__")
_IDENTITY_FUNCTIONS = ("builtins.hash", "builtins.id", "__hash__")
_MAX_NESTING = 3


@contextlib.contextmanager
def watching(program: Program, reasons: list[str]) -> Iterator[None]:
    """Add to `reasons` if the program's extensions run, in this thread, with hidden state."""
    functions = _extension_functions(program)
    if not any(map(_may_use_state, functions)):
        yield
        return
    watched = {id(code): code for each in functions for code in _with_nested(each.__code__)}

    def on_event(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and id(frame.f_code) in watched and not reasons:
            if name := _state_used_by(frame):
                reasons.append(f"`{frame.f_code.co_name}` uses `{name}` while it compiles")

    # A tracer costs less than a profiler. But a tracer that is already set may be written in C, and
    # then could not be put back.
    install: Any = sys.setprofile if sys.gettrace() else sys.settrace
    if sys.gettrace() and sys.getprofile():
        reasons.append("its extensions cannot be watched under both a tracer and a profiler")
        yield
        return
    install(on_event)
    try:
        yield
    finally:
        install(None)


def _extension_functions(program: Program) -> list[FunctionType]:
    """Return the user's functions among all the extension code that the compile could run."""
    plugins.activate()
    hasher = program.extension_hasher or ExtensionHasher()
    Extensions(hasher).fingerprints()
    values = [node.value for node in list(hasher.nodes.values())]
    return [each for each in values if type(each) is FunctionType and _is_users(each.__globals__)]


def _may_use_state(function: FunctionType) -> bool:
    """Whether the function, or one that is nested in it, could use hidden state if it ran."""
    scope = collections.ChainMap(closure_of(function), function.__globals__)
    if any(_held([function.__defaults__, function.__kwdefaults__])):
        return True
    return any(
        name not in _IDENTITY_FUNCTIONS or code.co_name not in _IDENTITY_METHODS
        for code in _with_nested(function.__code__)
        for name in _mentioned(code, scope)
    )


def _state_used_by(frame: FrameType) -> str | None:
    """Return the name of something stateful that a call reads or is given, if it matters there."""
    code, variables = frame.f_code, frame.f_locals
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    scope = collections.ChainMap(variables, frame.f_globals)
    names = [*_mentioned(code, scope), *_held(map(variables.get, parameters))]
    if names and _is_within_identity_method(frame):
        names = [name for name in names if name not in _IDENTITY_FUNCTIONS]
    return names[0] if names else None


def _is_within_identity_method(frame: FrameType | None) -> bool:
    while frame and frame.f_code.co_name not in _IDENTITY_METHODS:
        frame = frame.f_back
    return frame is not None


def _with_nested(code: CodeType) -> list[CodeType]:
    return [code, *(each for inner in bytecode.nested(code) for each in _with_nested(inner))]


def _is_users(scope: Mapping[str, Any]) -> bool:
    module = str(scope.get("__name__"))
    return module.partition(".")[0] not in library.TOOLCHAIN and not purity.is_standard(module)


def _mentioned(code: CodeType, scope: Mapping[str, Any]) -> Iterator[str]:
    """Yield the name of each stateful thing that the code itself, not a nested function, reads."""
    names = {*code.co_names, *code.co_freevars}
    scope = collections.ChainMap(scope, vars(builtins))  # type: ignore[arg-type]
    paths = (path for path in bytecode.read(code).paths if names.issuperset(path))
    values = [value for path in paths for value in parts.follow(scope, path)]
    for module, items in parts.imports(code):
        if module in code.co_names:
            namespace = getattr(sys.modules.get(module), "__dict__", {})
            values += [namespace.get(name) for name in (*items, *code.co_names)]
            if module in _STATEFUL or (module == "numpy" and "random" in names):
                yield module
    yield from _held(values)
    if "__hash__" in code.co_names:  # Calling the method is the same as calling `hash`.
        yield "__hash__"


def _held(values: Iterable[Any], depth: int = _MAX_NESTING) -> Iterator[str]:
    """Yield the name of each stateful thing among the values, or inside one of them."""
    for value in values:
        if name := _stateful_name(value):
            yield name
        elif depth:
            yield from _held(_contents(value), depth - 1)


def _contents(value: Any) -> Iterable[Any]:
    """Return the values inside a container, a wrapper, or an object of the user's."""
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
    is_plain = kind.__name__ == "SimpleNamespace" or _is_users({"__name__": owner.__module__})
    return tuple(getattr(value, "__dict__", {}).values()) if is_plain else ()


def _stateful_name(value: Any) -> str | None:
    """Return the name of a module, function or class if its results depend on the process."""
    if isinstance(value, ModuleType):
        name: str | None = value.__name__
    elif callable(value):
        name = library.library_name(value) or purity.qualified_name(value)
        if _is_foreign_binary(value):
            return name
    else:
        return None
    is_stateful = any(f"{name}.".startswith(f"{each}.") for each in _STATEFUL)
    return name if is_stateful else None


def _is_foreign_binary(value: Any) -> bool:
    """Whether this is another package's compiled function or class. A ufunc has no state."""
    if isinstance(value, type):
        is_compiled = not parts.is_python_class(value)
    else:
        kind = type(value).__name__
        is_compiled = kind.endswith(("function_or_method", "fortran", "fused_cython_function"))
    module = getattr(value, "__module__", None)
    is_foreign = isinstance(module, str) and _is_users({"__name__": module})
    return is_compiled and is_foreign
