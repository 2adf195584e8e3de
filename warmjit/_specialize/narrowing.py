"""Decides whether generic code gives the same answers as every specialization would.

Folding and unrolling change nothing, so only pruning can: by removing one of the paths whose
types the generic function unifies. The verdict is reached once, for all values, so that it can be
stored. It errs towards "could differ".
"""

from __future__ import annotations

import ast
from collections.abc import Collection

from warmjit._base.errors import CompileError
from warmjit._program.snapshot import Snapshot
from warmjit._program.types.model import Array, Scalar
from warmjit._program.vocabulary import Intrinsic
from warmjit._specialize import scopes
from warmjit._specialize.carrying import Variant
from warmjit._specialize.context import edit
from warmjit._specialize.residual import Residual

#: Stands for a return value or a temporary, among the names of unified variables.
UNNAMED = "<value>"

_JUMPS = (ast.Return, ast.Raise, ast.Break, ast.Continue)


class WouldDiffer(CompileError):
    """The generic function compiles, but must not stand in for the specialized ones."""


def could_narrow(residual: Residual, unified: Collection[str]) -> bool:
    """Whether choosing the constants that `residual` leaves open could change a type.

    `unified` names the variables in which values of different types meet.
    """
    variant, body = residual.variant, residual.readable.body
    specs = variant.snapshot.function.specs
    open_names = {spec.parameter for spec in specs if spec.text not in variant.constants}
    if not open_names or not unified:
        return False
    choices = _Choices(residual, open_names).find()
    if not choices:
        return False
    if not set(unified) <= scopes.stores(body):
        return True
    # A jump under a top-level test only cuts the function short. Any other can remove a path.
    inner = [choice for choice in choices if choice not in body]
    nested = [
        n for choice in choices for n in ast.iter_child_nodes(choice) if not isinstance(n, _JUMPS)
    ]
    return scopes.contains([*inner, *nested], *_JUMPS) or bool(scopes.stores(choices) & {*unified})


class _Choices:
    """Finds the constructs that the open constants could decide."""

    def __init__(self, residual: Residual, open_names: set[str]) -> None:
        self.residual = residual
        self.nodes = list(scopes.walk(residual.readable.body))
        self.tainted = set(open_names)
        types = residual.variant.types
        data = {name for name, kind in types.items() if isinstance(kind, (Scalar, Array))}
        specs = residual.variant.snapshot.function.specs
        self.shaped = {spec.parameter for spec in specs if spec.on_shape}
        parameters = set(residual.variant.parameters)
        self.shaped &= parameters
        #: Names that hold a run-time value at every point. Found by striking out the others.
        self.varying = scopes.stores(residual.readable.body) - parameters
        self.varying |= (data & parameters) - (open_names - self.shaped)
        self.arrays = {name for name in data if isinstance(types[name], Array)}

    def find(self) -> list[ast.AST]:
        while True:
            before = (len(self.tainted), len(self.varying))
            choices = [node for node in self.nodes if any(map(self._is_decidable, _tests(node)))]
            self.tainted |= scopes.stores(choices)
            for node in self.nodes:
                targets, value = _assignment(node)
                if value is not None and scopes.loads([value]) & self.tainted:
                    self.tainted |= scopes.stores(targets)
                if isinstance(node, ast.For) and self._is_decidable(node.iter):
                    self.tainted |= scopes.stores([node])  # Unrolled, it can compute constants.
                if value is not None and not self._varies(value):
                    self.varying -= scopes.stores(targets)
            if before == (len(self.tainted), len(self.varying)):
                return choices

    def _is_decidable(self, test: ast.expr) -> bool:
        return bool(scopes.loads([test]) & self.tainted) and not self._varies(test)

    def _varies(self, node: ast.expr) -> bool:
        """Whether no choice of constants can make `node` a constant."""
        match node:
            case ast.Name():
                # An array could hand its constant extents on to another name.
                return node.id in self.varying - self.shaped
            case ast.BinOp():
                return self._varies(node.left) or self._varies(node.right)
            case ast.UnaryOp():
                return self._varies(node.operand)
            case ast.Compare() if not any(isinstance(op, (ast.Is, ast.IsNot)) for op in node.ops):
                return any(map(self._varies, [node.left, *node.comparators]))
            case ast.BoolOp():
                return all(map(self._varies, node.values))
            case ast.Attribute(attr="size" | "shape"):
                return self._varies(node.value)
            case ast.Subscript(value=ast.Name(id=name)) if name in self.arrays & self.varying:
                return True
            case ast.Subscript():
                return self._varies(node.value)
            case ast.Call():
                callee = self.residual.values.get(node.func)
                if callee is len:
                    names = {getattr(arg, "id", "") for arg in node.args}
                    return names <= self.arrays and all(map(self._varies, node.args))
                if any(callee is function for function in (range, abs, min, max, int, float)):
                    return any(map(self._varies, node.args))
                return isinstance(callee, (Intrinsic, Snapshot, Variant))
        # `gpu.threadIdx.x` and its kin.
        owner = self.residual.values.get(node.value) if isinstance(node, ast.Attribute) else None
        return isinstance(owner, Intrinsic)


def _tests(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, (ast.If, ast.While, ast.IfExp)):
        return [node.test]
    return node.values if isinstance(node, ast.BoolOp) else []


def _assignment(node: ast.AST) -> tuple[list[ast.expr], ast.expr | None]:
    match node:
        case ast.Assign():
            return node.targets, node.value
        case ast.AugAssign():
            return [node.target], ast.BinOp(edit(node.target, ctx=ast.Load()), node.op, node.value)
        case ast.NamedExpr():
            return [node.target], node.value
        case ast.For() | ast.comprehension():
            return [node.target], node.iter
    return [], None
