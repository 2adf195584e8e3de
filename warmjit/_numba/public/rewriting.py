"""Adds the calls of `intrinsics` to the source that numba compiles."""

from __future__ import annotations

import ast
import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import numba

from warmjit._numba.public import intrinsics
from warmjit._program.vocabulary import AS_VARIABLE, as_variable
from warmjit._specialize import source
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
    return Residual(partial, tree, tree, {}, {}, frozenset(), {}, {})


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
        self._root, self._is_literal = residual.tree, is_literal
        self._temporaries = (f"_warmjit_value{number}" for number in itertools.count())
        self._is_parallel = bool(options["parallel"])
        self._has_object_mode = any(each is numba.objmode for each in snapshot.read.values())
        checks_bounds = options["boundscheck"] or numba.config.BOUNDSCHECK
        #: A checked index must wrap around. In parallel code numba reorders statements, and code
        #: that it inlines can end up in either.
        self._marks_indices = options["inline"] == "never" and not (
            checks_bounds or self._is_parallel
        )

    def visit(self, node: ast.AST) -> Any:
        """Return the copy of a node, or a list of the statements that replace it."""
        match node:
            case ast.Call(func=ast.Name(id=name)) if name == AS_VARIABLE:
                value = self.visit(node.args[0])
                return value if self._is_literal() else copy_with(node, args=[value])
            case ast.With() if self._has_object_mode:
                return _without_intrinsics(node)
            case ast.FunctionDef() | ast.Lambda() if self._marks_indices and node is not self._root:
                # It may be a stencil's kernel, whose indices numba reads as they are written.
                self._marks_indices = False
                copy = self.visit(node)
                self._marks_indices = True
                return copy
            case ast.FunctionDef():
                return self._wrapping_around(node)
            case ast.For() if self._is_parallel:  # numba may make a function of its body.
                return self._wrapping_around(node)
            case ast.Slice() if self._is_parallel:
                lower, upper = self._bound(node.lower), self._bound(node.upper)
                step = node.step and self.visit(node.step)
                return copy_with(node, lower=lower, upper=upper, step=step)
            case ast.Assign(targets=[ast.Subscript() as target]) if self._can_mark(target):
                return self._marked_assignment(node, target)
            case ast.AugAssign(target=ast.Subscript() as target) if self._can_mark(target):
                return copy_with(node, target=self._marked(target), value=self.visit(node.value))
            case ast.Subscript(ctx=ast.Load()) if self._can_mark(node):
                return self._marked(node)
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

    def _can_mark(self, node: ast.Subscript) -> bool:
        """Whether to mark an index. Arithmetic on constants alone must stay for Python to fold."""
        if not (self._marks_indices and isinstance(node.value, ast.Name)):
            return False
        items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        sums = [each for each in items if isinstance(each, ast.BinOp)]
        return all(map(_is_arithmetic, items)) and any(map(_has_variable, sums))

    def _marked(self, node: ast.Subscript) -> ast.Subscript:
        """Return `x[(begin_index(x), index, end_index())[1]]`."""
        return self._with_end(node, _call(_BEGIN, node.value))

    def _marked_assignment(self, node: ast.Assign, target: ast.Subscript) -> list[ast.stmt]:
        """Return `v = value; begin_index(x); x[(index, end_index())[0]] = v`.

        numba infers the type of an empty dictionary from the index. So here the index's type must
        not wait for the container's.
        """
        name = next(self._temporaries)
        statements: list[ast.stmt] = [
            ast.Assign([ast.Name(name, ast.Store())], self.visit(node.value)),
            ast.Expr(_call(_BEGIN, target.value)),
            ast.Assign([self._with_end(target)], ast.Name(name, ast.Load())),
        ]
        return [locate(each, node) for each in statements]

    def _with_end(self, node: ast.Subscript, *before: ast.expr) -> ast.Subscript:
        items = ast.Tuple([*before, self._with_offsets(node.slice), _call(_END)], ast.Load())
        index = ast.Subscript(items, ast.Constant(len(before)), ast.Load())
        return copy_with(node, slice=locate(index, node.slice))

    def _with_offsets(self, node: ast.AST) -> Any:
        """Copy an index, in which LLVM may know that a constant is not negative."""
        match copy := self.visit(node) if isinstance(node, ast.Call) else None:
            case ast.Call(args=[ast.Constant(value=n)]) if type(n) is int and 0 <= n < 2**63:
                return locate(_call(_OFFSET, *copy.args), node)
        return copy or _copy(node, self._with_offsets)


def _is_arithmetic(node: ast.expr) -> bool:
    """Whether an index has only names and constants, and their sums and products."""
    match node:
        case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult()):
            return _is_arithmetic(node.left) and _is_arithmetic(node.right)
        case ast.Call(func=ast.Name(id=name)):
            return name == AS_VARIABLE
    return isinstance(node, (ast.Name, ast.Constant))


def _has_variable(node: ast.expr) -> bool:
    return any(isinstance(each, ast.Name) and each.id != AS_VARIABLE for each in ast.walk(node))


def _without_intrinsics(node: ast.AST) -> ast.AST:
    """Copy a block that runs in object mode, where no intrinsic can be called."""
    match node:
        case ast.Call(func=ast.Name(id=name)) if name == AS_VARIABLE:
            return node.args[0]
    return _copy(node, _without_intrinsics)


def _copy(node: Node, visit: Callable[[ast.AST], Any]) -> Node:
    fields: dict[str, object] = {}
    for name, child in ast.iter_fields(node):
        if isinstance(child, list):
            copies = [visit(each) if isinstance(each, ast.AST) else each for each in child]
            fields[name] = [x for each in copies for x in (each if type(each) is list else [each])]
        elif isinstance(child, ast.AST) and child._fields:
            fields[name] = visit(child)
    return copy_with(node, **fields)


def _call(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), [*args], [])
