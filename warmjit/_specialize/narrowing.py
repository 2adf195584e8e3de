"""Decides whether unspecialized code gives the same results as every specialization would.

Folding and unrolling never change a result. Pruning can, because it may remove one of the paths
whose types the unspecialized function unifies, which narrows a type. The analysis covers all values
of the dynamic parameters at once, so that its result can be stored. When in doubt, it answers that
the results could differ.
"""

from __future__ import annotations

import ast
from collections.abc import Collection

from warmjit._base.errors import CompileError
from warmjit._program.snapshot import Snapshot
from warmjit._program.types.model import Array, Scalar
from warmjit._program.vocabulary import Intrinsic
from warmjit._specialize import scopes
from warmjit._specialize.carrying import PartialApplication
from warmjit._specialize.residual import Residual
from warmjit._specialize.state import copy_with

#: Among the names of unified variables, this stands for a return value or a temporary.
UNNAMED = "<value>"

_JUMPS = (ast.Return, ast.Raise, ast.Break, ast.Continue)


class WouldDiffer(CompileError):
    """The unspecialized function compiles, but its results could differ from a specialization's."""


def could_narrow(residual: Residual, unified: Collection[str]) -> bool:
    """Whether specializing on the dynamic parameters of `residual` could change a type.

    `unified` names the variables that get values of different types on different paths.
    """
    partial, body = residual.partial, residual.readable.body
    specs = partial.snapshot.function.specs
    dynamic_names = {spec.parameter for spec in specs if spec.text not in partial.constants}
    if not dynamic_names or not unified:
        return False
    branches = _BranchFinder(residual, dynamic_names).find()
    if not branches:
        return False
    if not set(unified) <= scopes.stores(body):
        return True
    # A jump directly under a top-level test only ends the function early. Any other jump can remove
    # a path to a join.
    inner = [branch for branch in branches if branch not in body]
    nested = [
        n for branch in branches for n in ast.iter_child_nodes(branch) if not isinstance(n, _JUMPS)
    ]
    return scopes.contains([*inner, *nested], *_JUMPS) or bool(scopes.stores(branches) & {*unified})


class _BranchFinder:
    """Finds the branches that could be pruned if the dynamic parameters were static."""

    def __init__(self, residual: Residual, dynamic_names: set[str]) -> None:
        self.residual = residual
        self.nodes = list(scopes.walk(residual.readable.body))
        #: The names whose values may depend on a dynamic parameter.
        self.tainted = set(dynamic_names)
        types = residual.partial.types
        data = {name for name, kind in types.items() if isinstance(kind, (Scalar, Array))}
        specs = residual.partial.snapshot.function.specs
        #: The arrays whose extents are items of `specialize`.
        self.shape_specialized = {spec.parameter for spec in specs if spec.on_shape}
        parameters = set(residual.partial.parameters)
        self.shape_specialized &= parameters
        #: The names that no specialization makes static. This starts with every candidate, and
        #: `find` removes the others.
        self.always_dynamic = scopes.stores(residual.readable.body) - parameters
        self.always_dynamic |= (data & parameters) - (dynamic_names - self.shape_specialized)
        #: Whether some index could become a constant slice.
        self.may_get_slices = bool(dynamic_names - data)
        self.arrays = {name for name in data if isinstance(types[name], Array)}

    def find(self) -> list[ast.AST]:
        """Return the branching nodes, after iterating to a fixed point."""
        while True:
            before = (len(self.tainted), len(self.always_dynamic))
            branches = [
                node for node in self.nodes if any(map(self._could_be_static, _tests(node)))
            ]
            self.tainted |= scopes.stores(branches)
            for node in self.nodes:
                targets, value = _assignment(node)
                if value is not None and scopes.loads([value]) & self.tainted:
                    self.tainted |= scopes.stores(targets)
                if isinstance(node, ast.For) and self._could_be_static(node.iter):
                    # Once unrolled, the loop can compute constants.
                    self.tainted |= scopes.stores([node])
                if value is not None and not self._is_always_dynamic(value):
                    self.always_dynamic -= scopes.stores(targets)
            if before == (len(self.tainted), len(self.always_dynamic)):
                return branches

    def _could_be_static(self, test: ast.expr) -> bool:
        return bool(scopes.loads([test]) & self.tainted) and not self._is_always_dynamic(test)

    def _is_always_dynamic(self, node: ast.expr) -> bool:
        """Whether no choice of constants can make `node` static."""
        match node:
            case ast.Name():
                # An array could pass its static extents on to another name.
                return node.id in self.always_dynamic - self.shape_specialized
            case ast.BinOp():
                return self._is_always_dynamic(node.left) or self._is_always_dynamic(node.right)
            case ast.UnaryOp():
                return self._is_always_dynamic(node.operand)
            case ast.Compare() if not any(isinstance(op, (ast.Is, ast.IsNot)) for op in node.ops):
                return any(map(self._is_always_dynamic, [node.left, *node.comparators]))
            case ast.BoolOp():
                return all(map(self._is_always_dynamic, node.values))
            case ast.Attribute(attr="size" | "shape"):
                return self._is_always_dynamic(node.value)
            case ast.Subscript() if self._is_dynamic_item(node):
                return True
            case ast.Subscript():
                return self._is_always_dynamic(node.value)
            case ast.Call():
                callee = self.residual.values.get(node.func)
                if callee is len:
                    names = {getattr(arg, "id", "") for arg in node.args}
                    return names <= self.arrays and all(map(self._is_always_dynamic, node.args))
                if any(callee is function for function in (range, abs, min, max, int, float)):
                    return any(map(self._is_always_dynamic, node.args))
                return isinstance(callee, (Intrinsic, Snapshot, PartialApplication))
        # A register, such as `gpu.threadIdx.x`.
        owner = self.residual.values.get(node.value) if isinstance(node, ast.Attribute) else None
        return isinstance(owner, Intrinsic)

    def _is_dynamic_item(self, node: ast.expr) -> bool:
        """Whether `node` selects from an array parameter, and keeps none of its static extents."""
        indices: list[ast.expr] = []
        while isinstance(node, ast.Subscript):
            indices += node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
            node = node.value
        name = getattr(node, "id", "")
        if name not in self.arrays & self.always_dynamic:
            return False
        kind = self.residual.partial.types[name]
        is_number = isinstance(kind, Array) and kind.ndim == len(indices)
        has_slice = any(isinstance(each, ast.Slice) for each in indices)
        is_plain = is_number and not has_slice and not self.may_get_slices
        return name not in self.shape_specialized or is_plain


def _tests(node: ast.AST) -> list[ast.expr]:
    """Return the expressions on whose truth `node` branches."""
    if isinstance(node, (ast.If, ast.While, ast.IfExp)):
        return [node.test]
    return node.values if isinstance(node, ast.BoolOp) else []


def _assignment(node: ast.AST) -> tuple[list[ast.expr], ast.expr | None]:
    """Return the targets that `node` assigns, and the expression that their values come from."""
    match node:
        case ast.Assign():
            return node.targets, node.value
        case ast.AugAssign():
            current = copy_with(node.target, ctx=ast.Load())
            return [node.target], ast.BinOp(current, node.op, node.value)
        case ast.NamedExpr():
            return [node.target], node.value
        case ast.For() | ast.comprehension():
            return [node.target], node.iter
    return [], None
