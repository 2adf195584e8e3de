"""Makes the Python functions that numba compiles, and the tuples that it sees for dataclasses."""

from __future__ import annotations

import ast
import collections
from collections.abc import Collection
from types import CellType, CodeType, FunctionType
from typing import Any

from warmjit._program import bytecode, constants, vocabulary
from warmjit._program.snapshot import Snapshot
from warmjit._program.types.model import Scalar, type_of
from warmjit._specialize import scopes, source, variables
from warmjit._specialize.carrying import Variant
from warmjit._specialize.residual import Residual

_named_tuples: dict[type, type] = {}


def make_function(
    variant: Variant, residual: Residual | None
) -> tuple[FunctionType, dict[str, Any]]:
    """Return a new function with empty globals and cells, and the values that belong in those."""
    snapshot = variant.snapshot
    names, module = snapshot.names, snapshot.module
    if residual:
        names = {**names, **residual.bound}
        names = {name: names[name] for name in scopes.loads([residual.tree]) & names.keys()}
        cells = names.keys() & {*residual.bound, *snapshot.code.co_freevars} if module else ()
        function = _from_tree(residual.tree, snapshot, cells)
    elif variant.constants:
        function, names = _forwarding_function(variant)
        module = None
    else:
        # numba binds keyword-only parameters wrongly, so they become ordinary ones.
        count = snapshot.code.co_argcount + snapshot.code.co_kwonlyargcount
        function = _from_code(snapshot.code.replace(co_argcount=count, co_kwonlyargcount=0))
    # numba imports the function's module by name, and in object mode looks for globals there.
    function.__module__ = module  # type: ignore[assignment]
    function.__qualname__ = function.__name__  # It goes into the code, but is not in the key.
    return function, names


def named_tuple_for(dataclass_: type) -> Any:
    """Return a named tuple class with the fields of a dataclass, which numba could not type."""
    if dataclass_ not in _named_tuples:
        make: Any = collections.namedtuple
        fields = constants.field_names(dataclass_)
        _named_tuples[dataclass_] = make(dataclass_.__name__, fields, rename=True)
    return _named_tuples[dataclass_]


def stands_for_dataclass(kind: object) -> bool:
    """Whether a class came from `named_tuple_for`."""
    return any(kind is each for each in _named_tuples.values())


def _from_tree(tree: ast.FunctionDef, snapshot: Snapshot, cells: Collection[str]) -> FunctionType:
    """Compile a definition, such that the names in `cells` are closure variables."""
    if cells:
        parameters = [ast.arg(name) for name in sorted(cells)]
        header = ast.arguments([], parameters, None, [], [], None, [])
        body: list[ast.stmt] = [tree] if tree.name in cells else [ast.Global([tree.name]), tree]
        tree = ast.fix_missing_locations(source.define("outer", header, body, tree))
    module = source.compile_quietly(ast.Module([tree], []), snapshot.code.co_filename)
    (code,) = bytecode.nested(module)
    return _from_code(bytecode.nested(code)[0] if cells else code)


def _from_code(code: CodeType) -> FunctionType:
    return FunctionType(code, {}, closure=tuple(CellType() for _ in code.co_freevars))


def _forwarding_function(variant: Variant) -> tuple[FunctionType, dict[str, Any]]:
    """Return a function that calls the unspecialized one with the constants, and its globals.

    This serves a function that has no source, and whose branches therefore cannot be pruned.
    """
    snapshot = variant.snapshot
    function = snapshot.function
    names: dict[str, Any] = {"generic": snapshot, "hide": vocabulary.at_run_time}
    prefix = "_" * max(map(len, function.parameters))  # No parameter can have such a name.
    header, args = [], []
    for index, name in enumerate(function.parameters):
        star = "*" if function.variadic and name == function.parameters[-1] else ""
        value = name
        if name in variant.constants:
            names[f"constant{index}"] = constant = variant.constants[name]
            value = f"{prefix}constant{index}"
            if isinstance(type_of(constant), Scalar):
                value = f"{prefix}hide({value})"
            elif variables.can_vary(constant):
                value = f"{vocabulary.AS_VARIABLE}({value})"
        else:
            header.append(star + name)
        args.append(star + value)
    text = f"def specialized({', '.join(header)}): return {prefix}generic({', '.join(args)})"
    (tree,) = ast.increment_lineno(ast.parse(text), snapshot.code.co_firstlineno - 1).body
    assert isinstance(tree, ast.FunctionDef)
    names = {prefix + name: value for name, value in names.items()}
    names[vocabulary.AS_VARIABLE] = vocabulary.as_variable
    return _from_tree(tree, snapshot, ()), names
