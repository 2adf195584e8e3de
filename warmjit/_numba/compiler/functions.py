"""Makes the Python functions that numba compiles, and the tuples that it sees for dataclasses."""

from __future__ import annotations

import ast
import collections
import itertools
import sys
from collections.abc import Collection, Mapping
from types import CellType, CodeType, FunctionType
from typing import Any

from warmjit._base.errors import CompileError, message
from warmjit._program import bytecode, constants, vocabulary
from warmjit._program.snapshot import Snapshot
from warmjit._program.types.model import Scalar, type_of
from warmjit._specialize import scopes, source, variables
from warmjit._specialize.carrying import PartialApplication
from warmjit._specialize.residual import Residual

#: How often a chain of calls may come back to the same functions with other constants.
MAX_RETURNS = 64
#: The default of a required keyword that follows optional ones. numba refuses to type it.
_REQUIRED = object()
_named_tuples: dict[type, type] = {}


def make_function(
    partial: PartialApplication, residual: Residual | None
) -> tuple[FunctionType, dict[str, Any]]:
    """Return a new function with empty globals and cells, and the values that belong in those."""
    snapshot = partial.snapshot
    names, module = snapshot.names, snapshot.module
    if residual:
        names = {**names, **residual.bound}
        names = {name: names[name] for name in scopes.loads([residual.tree]) & names.keys()}
        cells = names.keys() & {*residual.bound, *snapshot.code.co_freevars} if module else ()
        function = _from_tree(residual.tree, snapshot, cells)
    elif partial.constants:
        function, names = _forwarding_function(partial)
        module = None
    else:
        # numba binds keyword-only parameters wrongly, so they become ordinary ones.
        count = snapshot.code.co_argcount + snapshot.code.co_kwonlyargcount
        function = _from_code(snapshot.code.replace(co_argcount=count, co_kwonlyargcount=0))
    # numba imports the function's module by name, and in object mode looks for globals there.
    function.__module__ = module  # type: ignore[assignment]
    function.__qualname__ = function.__name__  # It goes into the code, but is not in the key.
    return function, names


def name_for_debugger(function: FunctionType, snapshot: Snapshot) -> None:
    """Give a function from `make_function` the names from which numba makes its symbol.

    Those are in the key of code with debug information.
    """
    original = snapshot.function.py_func
    function.__qualname__ = original.__qualname__
    if getattr(sys.modules.get(original.__module__), "__dict__", None) is original.__globals__:
        function.__module__ = original.__module__


def fill(function: FunctionType, values: Mapping[str, Any]) -> None:
    """Put values into the globals and the cells of a function from `make_function`."""
    closure = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    for name, value in values.items():
        if name in closure:
            closure[name].cell_contents = value
        else:
            function.__globals__[name] = value


def set_defaults(function: FunctionType, snapshot: Snapshot, defaults: Mapping[str, Any]) -> None:
    """Give default arguments to a function from `make_function` that has all its parameters."""
    names = snapshot.function.parameters[: function.__code__.co_argcount]
    optional = itertools.dropwhile(lambda name: name not in defaults, names)
    function.__defaults__ = tuple(defaults.get(name, _REQUIRED) for name in optional)


def check_compilable(snapshot: Snapshot) -> None:
    """Refuse a function that numba cannot compile for the CPU, whatever its body."""
    function, name = snapshot.function, snapshot.__name__
    if function.target != "cpu":
        what, fix = f"`{name}` is a GPU function, but CPU code calls it.", "declare it with @jit."
    elif function.variadic and snapshot.code.co_kwonlyargcount:
        what, fix = "numba cannot compile parameters after `*args`.", "move them before it."
    else:
        return
    raise CompileError(message(function.where, what, fix))


def check_depth(snapshot: Snapshot, depth: int, limit: int) -> None:
    """Refuse a function that lies behind more than `limit` calls with constants."""
    if depth > limit:
        what = f"calls come back to `{snapshot.__name__}` with ever new constants."
        fix = "take the argument that changes at each call out of `specialize`."
        raise CompileError(message(snapshot.function.where, what, fix))


def holds_function(value: Any) -> bool:
    """Whether a constant is a jitted function, or has one among its items."""
    return isinstance(value, Snapshot) or any(map(holds_function, constants.parts_of(value)))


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


def _forwarding_function(partial: PartialApplication) -> tuple[FunctionType, dict[str, Any]]:
    """Return a function that calls the unspecialized one with the constants, and its globals.

    This serves a function that has no source, and whose branches therefore cannot be pruned.
    """
    snapshot = partial.snapshot
    function = snapshot.function
    names: dict[str, Any] = {"generic": snapshot, "hide": vocabulary.at_run_time}
    prefix = "_" * max(map(len, function.parameters))  # No parameter can have such a name.
    header, args = [], []
    for index, name in enumerate(function.parameters):
        star = "*" if function.variadic and name == function.parameters[-1] else ""
        value = name
        if name in partial.constants:
            names[f"constant{index}"] = constant = partial.constants[name]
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
