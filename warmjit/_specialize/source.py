"""Finds a function's source, and trusts it only if it compiles to the code that is running."""

from __future__ import annotations

import ast
import dis
import functools
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

from warmjit._base import frozen, host
from warmjit._base.single_flight import SingleFlight
from warmjit._program import bytecode
from warmjit._program.snapshot import Snapshot

_QUIET_FILENAME = "<warmjit's copy>"
#: Some releases of Python 3.11 and 3.12 raise SystemError if two threads parse at once.
_parsing = SingleFlight()
_Definition = ast.FunctionDef | ast.Lambda


class _NestedCode(NamedTuple):
    """A code object, and the code object that it is defined in."""

    code: CodeType
    parent: CodeType


def find(snapshot: Snapshot) -> ast.FunctionDef | None:
    """Return the function's definition, or None if its source is missing or out of date.

    The definition is cached, so callers must not change it.
    """
    if snapshot.inner:
        return snapshot.inner[0]
    filename = snapshot.code.co_filename
    if host.is_frozen():
        frozen.load_source(filename)
    for refresh in (False, True):
        if refresh:
            linecache.checkcache(filename)
        text = "".join(linecache.getlines(filename, snapshot.function.py_func.__globals__))
        parsed = _parse(text, snapshot.reading.rewritten)
        node = parsed and _match(snapshot.code, *parsed)
        if node:
            return as_definition(node)
    return None


def defines(text: str, code: CodeType) -> bool:
    """Whether some source has a definition that compiles to this code."""
    parsed = _parse(text, False)
    return bool(parsed and _match(code, *parsed))


def is_needed(snapshot: Snapshot) -> bool:
    """Whether the CPU compiles this function from its source rather than from its bytecode."""
    functions = [s.function for s in (snapshot, *snapshot.links) if isinstance(s, Snapshot)]
    return snapshot.reading.rewritten or any(function.specs for function in functions)


def is_lacking(snapshot: Snapshot) -> bool:
    """Whether the CPU needs this function's source, and cannot find it."""
    return is_needed(snapshot) and find(snapshot) is None


def compile_quietly(tree: ast.Module, filename: str, optimize: int = -1) -> CodeType:
    """Compile `tree` without syntax warnings.

    Python has already warned about the user's own text, and substitution may produce code such as
    `8 is x`.
    """
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT  # Notebook cells may use `await`.
    code = compile(tree, _quiet_filename(), "exec", flags, dont_inherit=True, optimize=optimize)
    return with_filename(code, filename)


def _quiet_filename() -> str:
    """Return a file name for which Python gives no warnings.

    `catch_warnings` would hide those of other threads, and can undo their filters.
    """
    warnings.filterwarnings("ignore", module=_QUIET_FILENAME)
    return _QUIET_FILENAME


def with_filename(code: CodeType, filename: str) -> CodeType:
    """Return a copy of some code, and of the code that is nested in it, with another file name."""
    consts = (with_filename(c, filename) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_filename=filename, co_consts=tuple(consts))


@functools.lru_cache(maxsize=32)
def _parse(text: str, rewritten: bool) -> tuple[list[_Definition], list[_NestedCode]] | None:
    """Return the definitions and code objects in a file, or None if it does not compile.

    `rewritten` says that pytest has rewritten the file's assertions.
    """
    # The whole file is compiled, because closures and imports shape a function's bytecode.
    try:
        tree = _parsing.run(ast.parse, text, _quiet_filename())
        module = compile_quietly(_as_pytest_runs_it(text) if rewritten else tree, "<source>")
    except (SyntaxError, ValueError, RecursionError):
        return None
    return [node for node in ast.walk(tree) if isinstance(node, _Definition)], list(_codes(module))


def _as_pytest_runs_it(text: str) -> ast.Module:
    from _pytest.assertion.rewrite import rewrite_asserts

    tree: ast.Module = _parsing.run(ast.parse, text, _quiet_filename())
    rewrite_asserts(tree, text.encode())
    return tree


def _codes(code: CodeType) -> Iterator[_NestedCode]:
    for inner in bytecode.nested(code):
        yield _NestedCode(inner, code)
        yield from _codes(inner)


def _match(
    running: CodeType, definitions: list[_Definition], codes: list[_NestedCode]
) -> _Definition | None:
    """Return the definition that compiles to the same bytecode as the running function."""
    candidates = [each for each in codes if each.code.co_name == running.co_name]
    candidates.sort(key=lambda each: abs(each.code.co_firstlineno - running.co_firstlineno))
    for code, parent in candidates:
        if bytecode.read(code).digest == bytecode.read(running).digest:
            nodes = [node for node in definitions if _defines(node, code, parent)]
            # Inside a class, Python renames `__names`; such a definition cannot stand alone.
            if len(nodes) == 1 and not _has_mangled_names(nodes[0], code):
                return nodes[0]
    return None


def _defines(node: _Definition, code: CodeType, parent: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first = (node.decorator_list[0] if node.decorator_list else node).lineno
        return node.name == code.co_name and first == code.co_firstlineno
    if code.co_name != "<lambda>" or node.lineno != code.co_firstlineno:
        return False
    # One line can hold several lambdas, so compare with the position at which the parent loads this
    # one.
    span = (node.lineno, node.end_lineno, node.col_offset, node.end_col_offset)
    return any(i.argval is code and i.positions == span for i in dis.get_instructions(parent))


def _has_mangled_names(node: _Definition, code: CodeType) -> bool:
    written = {getattr(part, "id", None) or getattr(part, "arg", None) for part in ast.walk(node)}
    compiled = (*bytecode.read(code).names, *code.co_varnames, *code.co_cellvars, *code.co_freevars)
    return any(
        name and name.startswith("__") and name not in compiled and "." in code.co_qualname
        for name in written
    )


def as_definition(node: _Definition) -> ast.FunctionDef:
    """Return a `def` as it is, and a `lambda` as a `def`."""
    if isinstance(node, ast.FunctionDef):
        return node
    body: list[ast.stmt] = [ast.copy_location(ast.Return(node.body), node.body)]
    return define("anonymous", node.args, body, node)


def define(name: str, args: ast.arguments, body: list[ast.stmt], at: ast.AST) -> ast.FunctionDef:
    """Return a `def` with no decorators or annotations, and the fields this Python expects."""
    (definition,) = ast.parse("def f(): pass").body
    assert isinstance(definition, ast.FunctionDef)
    definition.name, definition.args, definition.body = name, args, body
    return ast.copy_location(definition, at)
