"""What extension code takes from its globals, its closure and its imports.

These values matter only if the code runs, in Python or through numba's compiler. So a fingerprint
has them as objects of their own, apart from the function.
"""

from __future__ import annotations

import builtins
import collections
import dis
import functools
import importlib
import importlib.util
import marshal
import re
import sys
import weakref
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

import xxhash

from warmjit._numba.extensions import purity
from warmjit._numba.object_mode import enters_only_object_mode
from warmjit._program import bytecode, library
from warmjit._program.snapshot import annotations_of, closure_of, resolved
from warmjit._program.values import Uncacheable

#: A module, and the names that an `import` statement takes from it.
_Import = tuple[str, tuple[str, ...]]


class Reads:
    """The values that one code object reads, without those that only its nested code reads."""

    def __init__(self, code: CodeType, source: Any) -> None:
        self.code = code
        #: The globals that the values come from, or else the function whose closure has them.
        self._source = source

    @property
    def scope(self) -> dict[str, Any]:
        """The globals of the code."""
        scope: dict[str, Any] = getattr(self._source, "__globals__", self._source)
        return scope

    def items(self) -> Iterator[tuple[bytecode.Path, tuple[Any, ...]]]:
        """Yield each name, with a tuple that starts with its value, if any. Raises Uncacheable."""
        code = self.code
        reading = bytecode.read(code)
        if isinstance(self._source, FunctionType):
            closure = closure_of(self._source)
            for path in (path for path in reading.paths if path[0] in closure):
                yield path, _with_details(follow(closure, path), code)
            return
        purity.check_names(code.co_names)
        scope = collections.ChainMap(self._source, vars(builtins))
        names = frozenset(code.co_names)
        paths = [path for path in _outside_object_mode(code, scope) if names.issuperset(path)]
        if not names.isdisjoint(["eval", "exec"]):
            paths += [(word,) for word in sorted(bytecode.mentions(code)) if word in scope]
            texts = [*code.co_consts, *(each for path in paths for each in follow(scope, path))]
            for text in (each for each in texts if type(each) is str):
                words = frozenset(re.findall(r"\w+", text))
                yield from _imported(_imports_in(text), self._source, words)
        if ("globals",) in paths:
            paths += [(name,) for name in sorted(self._source) if not name.startswith("__")]
        for path in paths:
            value = follow(scope, path)
            # Which of numba's modules have been imported depends on whether anything was compiled.
            is_numbas = len(path) > 2 and scope.get(path[0]) is sys.modules["numba"]
            is_known = is_numbas and all(map(_is_numbas_own, value))
            yield path, () if is_known else _with_details(value, code)
        yield from _imported(imports(code), self._source, reading.names)


def _with_details(found: tuple[Any, ...], code: CodeType) -> tuple[Any, ...]:
    """Add to a value those of its attributes that a fingerprint leaves out, if code names them."""
    names = code.co_names
    details: list[Any] = []
    for value in found:
        if isinstance(value, (type, FunctionType)):
            details += [value.__doc__] if "__doc__" in names else []
            details += [(*annotations_of(value).items(),)] if "__annotations__" in names else []
        if isinstance(value, type) and "__subclasses__" in names:
            details += type.__subclasses__(value)
        if "level" in names and type(value).__module__ == "logging":
            details += [getattr(value, "level", None)]
    return (*found, *details)


#: A session compares objects by identity, so there is one `Reads` for each code and source.
_instances: weakref.WeakValueDictionary[tuple[int, int], Reads] = weakref.WeakValueDictionary()


def of_globals(function: FunctionType) -> list[Reads]:
    """Return what a function's code, and each code that is nested in it, reads from the globals."""
    return [_instance(code, function.__globals__) for code in with_nested(function.__code__)]


def of_closure(function: FunctionType) -> Reads | None:
    """Return what a function reads from its closure, or None if it has no closure."""
    return _instance(function.__code__, function) if function.__closure__ else None


def find(code: CodeType, scope: Mapping[str, Any]) -> Reads | None:
    """Return what code reads from these globals, if a fingerprint has reached that code."""
    return _instances.get((id(code), id(scope)))


def _instance(code: CodeType, source: Any) -> Reads:
    key = id(code), id(source)
    return _instances.get(key) or _instances.setdefault(key, Reads(code, source))


def with_nested(code: CodeType) -> list[CodeType]:
    """List a code object and all those that are nested in it."""
    return [code, *(each for inner in bytecode.nested(code) for each in with_nested(inner))]


@functools.lru_cache(maxsize=16384)
def quick_digest(code: CodeType) -> str:
    """Return a hash of what code does, without decoding it. Its layout can change the hash."""
    # Version 2 is the last that does not depend on which objects are shared or interned.
    constants = [
        quick_digest(each)
        if type(each) is CodeType
        else [repr(each)]
        if type(each) is slice
        else each
        for each in code.co_consts
    ]
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    names = code.co_name, code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    fields = code.co_code, code.co_exceptiontable, constants, counts, names
    return xxhash.xxh3_64_hexdigest(marshal.dumps(fields, 2))


def _outside_object_mode(code: CodeType, scope: Mapping[str, Any]) -> tuple[bytecode.Path, ...]:
    """Return the code's paths, except those that a block in object mode looks up as it runs."""
    reading = bytecode.read(code)
    if reading.has_with:
        outside = bytecode.around_with(code)[0]
        if enters_only_object_mode(value for path in outside for value in follow(scope, path)):
            return tuple(path for path in reading.paths if path in outside)
    return reading.paths


def follow(scope: Mapping[str, Any], path: tuple[str, ...]) -> tuple[Any, ...]:
    """Follow a dotted name through modules, and return its value as a tuple of one or none."""
    if path[0] not in scope:
        return ()
    value = resolved(scope[path[0]])
    for name in path[1:]:
        if not isinstance(value, ModuleType):
            break
        if not hasattr(value, name):
            return ()
        value = getattr(value, name)
    return (value,)


def _imported(
    statements: list[_Import], scope: Mapping[str, Any], names: frozenset[str]
) -> Iterator[tuple[bytecode.Path, tuple[Any, ...]]]:
    """Yield what code with these names can take from each module that it imports."""
    for name, items in statements:
        try:
            name = importlib.util.resolve_name(name, scope.get("__package__"))
            modules = [_import(name)]
            for item in items if hasattr(modules[0], "__path__") else ():
                if not hasattr(modules[0], item):
                    _import(f"{name}.{item}")
        except ImportError:
            yield (name,), ()
            continue
        modules += [] if items else [sys.modules[name.partition(".")[0]]]
        for module in modules:
            for attribute in sorted(names & vars(module).keys()):
                value = resolved(vars(module)[attribute])
                if isinstance(value, ModuleType):
                    modules += [] if value in modules else [value]
                elif not (module.__name__.startswith("numba.") and _is_numbas_own(value)):
                    yield (attribute,), (value,)


def _is_numbas_own(value: Any) -> bool:
    """Whether this is one of numba's functions or classes, which numba's version describes."""
    return (library.library_name(value) or "").startswith("numba.")


def _import(name: str) -> ModuleType:
    package = name.partition(".")[0]
    if package not in sys.modules and purity.is_installed(package):
        raise Uncacheable(f"imports `{package}` inside a function")  # That could take seconds.
    return importlib.import_module(name)


def _imports_in(text: str) -> list[_Import]:
    """Return the imports in a string, which may be only a part of some source."""
    found = re.findall(r"(?m)^\s*(?:from +([\w.]+) +)?import +(\w[\w.]*)", text)
    return [(module, (name,)) if module else (name, ()) for module, name in found]


@functools.lru_cache(maxsize=4096)
def imports(code: CodeType) -> list[_Import]:
    """Return each module that the code itself imports, with the names that it takes from it."""
    if dis.opmap["IMPORT_NAME"] not in code.co_code[::2]:
        return []
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    return [
        ("." * steps[index - 2].argval + step.argval, steps[index - 1].argval or ())
        for index, step in enumerate(steps)
        if step.opname == "IMPORT_NAME"
    ]
