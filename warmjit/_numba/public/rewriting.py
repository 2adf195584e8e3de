"""Adds the calls of `intrinsics` to the source that numba compiles."""

from __future__ import annotations

import ast
import dataclasses
import itertools
from collections.abc import Callable

import numba

from warmjit._numba.public import intrinsics
from warmjit._program.vocabulary import AS_VARIABLE
from warmjit._specialize import source
from warmjit._specialize.carrying import Variant
from warmjit._specialize.residual import Residual
from warmjit._specialize.state import Node, copy_with, locate

_WRAP, _OFFSET, _MARK = "_warmjit_wrap_around", "_warmjit_hidden_offset", "_warmjit_mark_index"
_INTRINSICS = {
    _WRAP: intrinsics.wrap_around,
    _OFFSET: intrinsics.hidden_offset,
    _MARK: intrinsics.mark_index,
}
_INNER_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def as_written(variant: Variant) -> Residual | None:
    """Return a function's own definition, in the form of residual code. None if it has none."""
    definition = source.find(variant.snapshot)
    if definition is None:
        return None
    args = [ast.arg(name) for name in variant.parameters]
    rest = args.pop() if variant.snapshot.function.variadic else None
    header = ast.arguments([], args, rest, [], [], None, [])
    tree = locate(source.define(definition.name, header, definition.body, definition), definition)
    return Residual(variant, tree, tree, {}, {}, frozenset(), {})


def rewrite(residual: Residual, is_literal: Callable[[], bool]) -> Residual:
    """Return a copy of residual code for numba. `is_literal` is asked once for each constant."""
    tree = _Rewriter(residual, is_literal).visit(residual.tree)
    tree = ast.fix_missing_locations(tree)
    return dataclasses.replace(residual, tree=tree, bound={**residual.bound, **_INTRINSICS})


class _Rewriter:
    """Copies one function's syntax tree, which is shared and must not be changed."""

    def __init__(self, residual: Residual, is_literal: Callable[[], bool]) -> None:
        snapshot = residual.variant.snapshot
        options = snapshot.function.options
        self._is_literal = is_literal
        self._is_parallel = bool(options["parallel"])
        self._has_object_mode = any(each is numba.objmode for each in snapshot.read.values())
        #: A checked index must wrap around, and numba must be able to read a parallel loop's.
        checks_bounds = options["boundscheck"] or numba.config.BOUNDSCHECK
        self._marks_indices = not (checks_bounds or self._is_parallel)
        self._numbers = itertools.count()

    def visit(self, node: Node) -> Node:
        """Return the copy of a node."""
        return self._visit(node)  # type: ignore[return-value]

    def _visit(self, node: ast.AST) -> ast.AST:
        match node:
            case ast.Call(func=ast.Name(id=name)) if name == AS_VARIABLE:
                return node.args[0] if self._is_literal() else node
            case ast.With() if self._has_object_mode:
                return _without_intrinsics(node)
            case ast.FunctionDef():
                return self._wrapping_around(node)
            case ast.For() if self._is_parallel:  # numba may make a function of its body.
                return self._wrapping_around(node)
            case ast.Subscript(value=ast.Name(id=name)) if self._marks_indices:
                return copy_with(node, slice=self._index(name, node.slice))
            case _ if isinstance(node, _INNER_SCOPES) and self._marks_indices:
                self._marks_indices = False  # A mark assigns a variable, which they cannot do.
                copy = _copy(node, self._visit)
                self._marks_indices = True
                return copy
        return _copy(node, self._visit)

    def _wrapping_around(self, node: ast.FunctionDef | ast.For) -> ast.stmt:
        copy = _copy(node, self._visit)
        return copy_with(copy, body=[locate(ast.Expr(_call(_WRAP)), node), *copy.body])

    def _index(self, container: str, node: ast.expr) -> ast.expr:
        """Return an index whose arithmetic is marked: `(t := i + j, mark_index(x, t))[0]`."""
        match node:
            case ast.Tuple():
                return copy_with(node, elts=[self._index(container, each) for each in node.elts])
            case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult()):
                left, right = self._index(container, node.left), self._index(container, node.right)
                name = f"_warmjit_index_{next(self._numbers)}"
                value = copy_with(node, left=left, right=right)
                mark = _call(_MARK, ast.Name(container, ast.Load()), ast.Name(name, ast.Load()))
                pair = [ast.NamedExpr(ast.Name(name, ast.Store()), value), mark]
                first = ast.Subscript(ast.Tuple(pair, ast.Load()), ast.Constant(0), ast.Load())
                return locate(first, node)
        match copy := self.visit(node):
            case ast.Call(func=ast.Name(id=name), args=[ast.Constant(value=number)]):
                if name == AS_VARIABLE and type(number) is int and 0 <= number < 2**63:
                    return locate(_call(_OFFSET, *copy.args), node)
        return copy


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
