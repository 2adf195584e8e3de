"""Works out which names of NumPy and the standard library each part of numba can read.

With the result, a patch of `random.random` counts only for the functions that draw random numbers.
Only the fresh interpreter of `pristine` runs this analysis.

The analysis follows names through numba's bytecode, from each top-level definition to the others
that it mentions. A registered implementation runs only if a compile makes a typing query about its
subject, and so does a helper that only such implementations mention. Every other definition is
assumed to run in every compile, so a case that the analysis does not understand counts too often.
"""

from __future__ import annotations

import collections
import dis
import importlib.util
import inspect
import itertools
import pkgutil
import sys
from collections.abc import Container, Iterable, Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

import numpy as np

from warmjit._numba.module_digests import LIBRARIES, UFUNC_TABLE, is_watched
from warmjit._program import bytecode
from warmjit._program.library import library_name
from warmjit._program.snapshot import closure_of

#: The packages of warmjit that compute with these libraries while they compile.
_OWN_PACKAGES = ("warmjit._specialize", "warmjit._numba.compiler")
#: The names under which those packages import the libraries.
_OWN_ALIASES = {"np": "numpy", "math": "math", "cmath": "cmath"}
#: Any Python code may use these without naming them, so their patches count for every compile.
_UBIQUITOUS = ("builtins", "operator")
#: This module only fills the table of ufuncs' loops, which is checked row by row for patches.
_UFUNC_MODULE = UFUNC_TABLE.rpartition(".")[0]
_OPERATOR_TEMPLATES = ("NumpyRulesArrayOperator", "NumpyRulesUnaryArrayOperator")
_IMPORT_NAME = dis.opmap["IMPORT_NAME"]


class Uses(NamedTuple):
    """Which compiles can read each name of the libraries, and each copy that numba keeps."""

    #: The names that some compiles cannot read.
    optional: frozenset[str]
    #: For each subject of a typing query, the optional names that its implementations can read.
    by_subject: dict[str, tuple[str, ...]]


class _Definition(NamedTuple):
    """A function or class at the top level of a module, with all the code that is nested in it."""

    module: str
    name: str
    line: int
    #: The names through which it can reach other definitions.
    mentions: frozenset[str]
    #: The dotted names that it takes from the libraries.
    reads: frozenset[str]
    #: Whether it is an undecorated function, which runs only if other code mentions it.
    is_plain: bool


def analyse(modules: list[str], implementations: Mapping[str, list[FunctionType]]) -> Uses:
    """Analyse these imported modules of numba's, given the functions that serve each subject."""
    graph = _Graph()
    for module in (*modules, *_own_modules()):
        if module != _UFUNC_MODULE:
            graph.add_module(module)
    functions = _functions_by_subject(implementations)
    registered = {subject: graph.defining(each) for subject, each in functions.items()}
    common = graph.reach(_unconditional(graph, registered))
    always = graph.reads(common) | _computed_names()
    always |= {copy for name in graph.used_at_import for copy in graph.copies.get(name, ())}
    optional = frozenset({*_library_names(), *itertools.chain(*graph.copies.values())} - always)
    by_subject = {}
    for subject, definitions in registered.items():
        names = graph.reads(graph.reach(definitions, common))
        # A function that makes implementations can be given a library's function to call.
        held = (value for each in functions[subject] for value in closure_of(each).values())
        names.update(filter(None, map(library_name, held)))
        if names := names & optional:
            by_subject[subject] = tuple(sorted(names))
    return Uses(optional, by_subject)


def _functions_by_subject(
    implementations: Mapping[str, list[FunctionType]],
) -> dict[str, list[FunctionType]]:
    """Add ufuncs' loops to each subject's functions, and then every function that those wrap."""
    found = {subject: [*each] for subject, each in implementations.items()}
    for ufunc, loops in sys.modules[_UFUNC_MODULE]._ufunc_db.items():
        functions = found.setdefault(f"function numpy.{ufunc.__name__}", [])
        functions += [each for each in loops.values() if type(each) is FunctionType]
    for functions in found.values():
        for function in functions:
            held = closure_of(function).values()
            functions += [x for x in held if type(x) is FunctionType and x not in functions]
    return found


def _unconditional(graph: _Graph, registered: Mapping[str, list[_Definition]]) -> list[_Definition]:
    """Return the definitions that may run even if no query is about their subject."""
    entry_points = {each for definitions in registered.values() for each in definitions}
    on_demand = entry_points | {each for each in graph.reach(entry_points) if each.is_plain}
    found = [each for each in graph.definitions if each not in on_demand]
    # A `register_jitable` function is its own subject, so a query shows every compiled call to it.
    passed_on = graph.named(graph.used_at_import)
    found += [each for each in passed_on if f"function {each.module}.{each.name}" not in registered]
    # An operator on arrays runs a ufunc's loop, with no query about that ufunc.
    found += [each for name in _computed_names() for each in registered.get(f"function {name}", ())]
    return found


class _Graph:
    """Definitions, linked by name. A mention leads to every definition that has that name."""

    def __init__(self) -> None:
        self.definitions: list[_Definition] = []
        #: The names that modules use at their top level, such as to fill a table with a function.
        self.used_at_import: set[str] = set()
        #: By its bare name, each global that takes data from a library when its module is imported.
        self.copies: dict[str, list[str]] = collections.defaultdict(list)
        self._by_name: dict[str, list[_Definition]] = collections.defaultdict(list)

    def add_module(self, module: str) -> None:
        """Read a module's definitions, and the statements at its top level."""
        spec = importlib.util.find_spec(module)
        code = spec.loader.get_code(module)  # type: ignore[union-attr]
        aliases = _aliases(module)
        plain = self._read_statements(module, code, aliases)
        for inner in bytecode.nested(code):
            codes = _with_nested(inner)
            names = frozenset(name for each in codes for name in each.co_names)
            mentions = _globals_mentioned(module, codes, names)
            reads = frozenset(_library_reads(codes, names, aliases))
            name, line = inner.co_name, inner.co_firstlineno
            definition = _Definition(module, name, line, mentions, reads, (name, line) in plain)
            self.definitions.append(definition)
            self._by_name[name].append(definition)

    def _read_statements(
        self, module: str, code: CodeType, aliases: Mapping[str, str]
    ) -> set[tuple[str, int]]:
        """Note what the top level uses. Return the name and line of each undecorated function."""
        plain, latest = set(), code
        # Whether the present dotted name, and any in the present statement, starts at a library.
        is_in_library = reads_library = False
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for before, step in itertools.pairwise(steps):
            if inspect.iscode(step.argval):
                latest = step.argval
            elif step.opname in ("LOAD_NAME", "LOAD_GLOBAL"):
                self.used_at_import.add(step.argval)
                is_in_library = step.argval in aliases
                reads_library |= is_in_library
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and not is_in_library:
                self.used_at_import.add(step.argval)
            elif step.opname in ("STORE_NAME", "STORE_GLOBAL"):
                if before.opname == "IMPORT_FROM" and before.argval != step.argval:
                    self.used_at_import.add(before.argval)  # Its mentions have another name.
                elif before.opname in ("MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE"):
                    plain.add((step.argval, latest.co_firstlineno))
                elif reads_library and _is_data(module, step.argval):
                    self.copies[step.argval].append(f"{module}.{step.argval}")
                reads_library = False
        return plain

    def defining(self, functions: Iterable[FunctionType]) -> list[_Definition]:
        """Return the definitions of those of the functions that are at a module's top level."""
        places = {
            (each.__globals__.get("__name__"), each.__code__.co_name, each.__code__.co_firstlineno)
            for each in functions
        }
        candidates = self.named({name for _, name, _ in places})
        return [each for each in candidates if (each.module, each.name, each.line) in places]

    def named(self, names: Iterable[str]) -> list[_Definition]:
        """Return every definition that has one of these names."""
        return [each for name in names for each in self._by_name.get(name, ())]

    def reach(
        self, start: Iterable[_Definition], skipped: Container[_Definition] = ()
    ) -> set[_Definition]:
        """Return these definitions and all that they lead to, without passing `skipped` ones."""
        found, followed = [each for each in start if each not in skipped], set[str]()
        for definition in found:
            found += [x for x in self.named(definition.mentions - followed) if x not in skipped]
            followed |= definition.mentions
        return set(found)

    def reads(self, definitions: Iterable[_Definition]) -> set[str]:
        """Return the library names, and the copies of them, that these definitions read."""
        found: set[str] = set()
        for definition in definitions:
            found |= definition.reads
            found.update(*[self.copies.get(name, ()) for name in definition.mentions])
        return found


def _globals_mentioned(module: str, codes: list[CodeType], names: frozenset[str]) -> frozenset[str]:
    """Return those of a definition's names that can stand for one of numba's globals."""
    if module.startswith(_OWN_PACKAGES):
        return frozenset()
    scopes, found = [sys.modules[module]], set(_names_near_imports(codes))
    scopes += [sys.modules[name] for name in found if name in sys.modules and is_watched(name)]
    for scope in scopes:
        for name in vars(scope).keys() & names:
            found.add(name)
            value = vars(scope)[name]
            if type(value) is ModuleType and is_watched(value.__name__) and value not in scopes:
                scopes.append(value)
    return frozenset(found)


def _names_near_imports(codes: list[CodeType]) -> set[str]:
    """Return all the names of those code objects that import something."""
    return {name for each in codes if _IMPORT_NAME in each.co_code[::2] for name in each.co_names}


def _library_reads(
    codes: list[CodeType], names: frozenset[str], aliases: Mapping[str, str]
) -> Iterator[str]:
    """Yield the dotted names that a definition takes from the libraries."""
    if not names.isdisjoint(aliases):
        for first, *attributes in bytecode.read(codes[0]).paths:
            dotted = aliases.get(first, "")
            for attribute in attributes if dotted else ():
                dotted = f"{dotted}.{attribute}"
                yield dotted
    # A module that is imported inside a function is a local variable, which has no path.
    for library in _names_near_imports(codes).intersection(LIBRARIES):
        yield from (f"{library}.{name}" for name in names)


def _aliases(module: str) -> dict[str, str]:
    """Return the library that each of a module's globals stands for, if it stands for one."""
    if module.startswith(_OWN_PACKAGES):
        return _OWN_ALIASES
    namespace = vars(sys.modules[module])
    modules = {name: each.__name__ for name, each in namespace.items() if type(each) is ModuleType}
    return {name: library for name, library in modules.items() if library in LIBRARIES}


def _is_data(module: str, name: str) -> bool:
    """Whether a global of numba's holds a value that cannot itself be called."""
    return is_watched(module) and not callable(vars(sys.modules[module]).get(name))


def _library_names() -> Iterator[str]:
    for library in (each for each in LIBRARIES if each not in _UBIQUITOUS):
        yield from (f"{library}.{name}" for name in vars(sys.modules[library]) if name[0] != "_")


def _computed_names() -> set[str]:
    """Return what numba reads with `getattr`: NumPy's number classes, and operators' ufuncs."""
    numbers = (np.number, np.datetime64)
    names = [k for k, v in vars(np).items() if isinstance(v, type) and issubclass(v, numbers)]
    for template in _OPERATOR_TEMPLATES:
        names += getattr(sys.modules["numba.core.typing.npydecl"], template)._op_map.values()
    return {f"numpy.{name}" for name in names}


def _own_modules() -> Iterator[str]:
    for package in _OWN_PACKAGES:
        folders = importlib.util.find_spec(package).submodule_search_locations  # type: ignore[union-attr]
        yield from (each.name for each in pkgutil.iter_modules(folders, f"{package}."))


def _with_nested(code: CodeType) -> list[CodeType]:
    return [code, *(each for inner in bytecode.nested(code) for each in _with_nested(inner))]
