"""Adds the calls of `intrinsics` to the source that numba compiles."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Callable
from typing import Any

import numba

from warmjit._numba.public import intrinsics
from warmjit._program.vocabulary import AS_VARIABLE, as_variable
from warmjit._specialize import scopes, source
from warmjit._specialize.carrying import PartialApplication
from warmjit._specialize.residual import Residual
from warmjit._specialize.state import Node, copy_with, locate

_WRAP, _OFFSET = "_warmjit_wrap_around", "_warmjit_hidden_offset"
_BEGIN, _END = "_warmjit_begin_index", "_warmjit_end_index"
_INTRINSICS = {
    _WRAP: intrinsics.wrap_around,
    _OFFSET: intrinsics.hidden_offset,
    _BEGIN: intrinsics.begin_index,
    _END: intrinsics.end_index,
    AS_VARIABLE: as_variable,
}


def as_written(partial: PartialApplication) -> Residual | None:
    """Return a function's own definition, in the form of residual code. None if it has none."""
    definition = source.find(partial.snapshot)
    if definition is None:
        return None
    args = [ast.arg(name) for name in partial.parameters]
    rest = args.pop() if partial.snapshot.function.variadic else None
    header = ast.arguments([], args, rest, [], [], None, [])
    tree = locate(source.define(definition.name, header, definition.body, definition), definition)
    return Residual(partial, tree, tree, {}, {}, frozenset(), {})


def rewrite(residual: Residual, is_literal: Callable[[], bool]) -> Residual:
    """Return a copy of residual code for numba. `is_literal` is asked once for each constant."""
    tree = _Rewriter(residual, is_literal).visit(residual.tree)
    tree = ast.fix_missing_locations(tree)
    return dataclasses.replace(residual, tree=tree, bound={**residual.bound, **_INTRINSICS})


class _Rewriter:
    """Copies one function's syntax tree, which is shared and must not be changed."""

    def __init__(self, residual: Residual, is_literal: Callable[[], bool]) -> None:
        snapshot = residual.partial.snapshot
        options = snapshot.function.options
        self._is_literal = is_literal
        self._is_parallel = bool(options["parallel"])
        self._has_object_mode = any(each is numba.objmode for each in snapshot.read.values())
        checks_bounds = options["boundscheck"] or numba.config.BOUNDSCHECK
        #: A checked index must wrap around. In parallel code numba reorders statements, and code
        #: that it inlines can end up in either.
        self._marks_indices = options["inline"] == "never" and not (
            checks_bounds or self._is_parallel
        )

    def visit(self, node: ast.AST) -> Any:
        """Return the copy of a node."""
        match node:
            case ast.Call(func=ast.Name(id=name)) if name == AS_VARIABLE:
                value = self.visit(node.args[0])
                return value if self._is_literal() else copy_with(node, args=[value])
            case ast.With() if self._has_object_mode:
                return _without_intrinsics(node)
            case ast.FunctionDef():
                return self._wrapping_around(node)
            case ast.For() if self._is_parallel:  # numba may make a function of its body.
                return self._wrapping_around(node)
            case ast.Slice() if self._is_parallel:
                lower, upper = self._bound(node.lower), self._bound(node.upper)
                step = node.step and self.visit(node.step)
                return copy_with(node, lower=lower, upper=upper, step=step)
            case ast.Subscript(value=ast.Name(id=name), slice=index) if self._marks_indices:
                if _is_arithmetic(index) and scopes.contains([index], ast.BinOp):
                    return copy_with(node, slice=self._marked_index(name, index))
        return _copy(node, self.visit)

    def _wrapping_around(self, node: ast.FunctionDef | ast.For) -> ast.stmt:
        copy = _copy(node, self.visit)
        return copy_with(copy, body=[locate(ast.Expr(_call(_WRAP)), node), *copy.body])

    def _bound(self, node: ast.expr | None) -> Any:
        """Return a slice's bound as a variable. In parallel code, numba can get `x[-8:]` wrong."""
        match node:
            case None | ast.Call() | ast.Constant(value=None):
                return node and self.visit(node)
            case ast.Constant(value=int(number)) if number >= 0:
                return node
        return self.visit(locate(_call(AS_VARIABLE, node), node))

    def _marked_index(self, container: str, index: ast.expr) -> ast.expr:
        """Return `(begin_index(container), index, end_index())[1]`."""
        begin = _call(_BEGIN, ast.Name(container, ast.Load()))
        items = ast.Tuple([begin, self._with_offsets(index), _call(_END)], ast.Load())
        return locate(ast.Subscript(items, ast.Constant(1), ast.Load()), index)

    def _with_offsets(self, node: ast.AST) -> Any:
        """Copy an index, in which LLVM may know that a constant is not negative."""
        match copy := self.visit(node) if isinstance(node, ast.Call) else None:
            case ast.Call(args=[ast.Constant(value=n)]) if type(n) is int and 0 <= n < 2**63:
                return locate(_call(_OFFSET, *copy.args), node)
        return copy or _copy(node, self._with_offsets)


def _is_arithmetic(node: ast.expr) -> bool:
    """Whether an index has only names and constants, and their sums and products."""
    match node:
        case ast.Tuple(elts=items):
            return all(map(_is_arithmetic, items))
        case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult()):
            return _is_arithmetic(node.left) and _is_arithmetic(node.right)
        case ast.Call(func=ast.Name(id=name)):
            return name == AS_VARIABLE
    return isinstance(node, (ast.Name, ast.Constant))


def _without_intrinsics(node: ast.AST) -> ast.AST:
    """Copy a block that runs in object mode, where no intrinsic can be called."""
    match node:
        case ast.Call(func=ast.Name(id=name)) if name == AS_VARIABLE:
            return node.args[0]
    return _copy(node, _without_intrinsics)


def _copy(node: Node, visit: Callable[[ast.AST], ast.AST]) -> Node:
    fields: dict[str, object] = {}
    for name, child in ast.iter_fields(node):
        if isinstance(child, list):
            fields[name] = [visit(each) if isinstance(each, ast.AST) else each for each in child]
        elif isinstance(child, ast.AST) and child._fields:
            fields[name] = visit(child)
    return copy_with(node, **fields)


def _call(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), [*args], [])
