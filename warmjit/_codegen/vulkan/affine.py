"""Finds which addresses lie a constant distance apart, in code without branches.

Each address is written as an affine form: a constant plus multiples of unknown values. The
arithmetic is modulo 2**32, since an offset within a binding has no more bits.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable

from warmjit._infer import ir
from warmjit._program.types.model import Scalar

_MODULUS = 2**32
#: An affine form: the coefficient of each unknown, and under None the constant term.
_Sum = dict[Hashable, int]


def _combined(*terms: tuple[int, _Sum]) -> _Sum:
    """Return the sum of some forms, each of which is given with a factor."""
    total: collections.Counter[Hashable] = collections.Counter()
    for scale, term in terms:
        total.update({unknown: scale * factor for unknown, factor in term.items()})
    return {unknown: factor % _MODULUS for unknown, factor in total.items() if factor % _MODULUS}


def _is_integer(kind: ir.Kind, bits: int = 8) -> bool:
    return isinstance(kind, Scalar) and kind.integral and kind.bits >= bits


class AffineAddresses:
    """The affine form of each variable, as statements are followed in their order."""

    def __init__(self) -> None:
        self._known: dict[ir.Var, _Sum] = {}
        self._products: dict[Hashable, _Sum] = {}

    def follow(self, node: ir.Stmt) -> None:
        """Take account of the next statement."""
        if isinstance(node, ir.Assign):
            self._known[node.target] = self._sum(node.value)
        else:
            for target in ir.targets(node):
                self._known.pop(target, None)

    def split(self, address: ir.Expr) -> tuple[Hashable, int]:
        """Return the variable part of an address, and its constant part in items."""
        terms = dict(self._sum(address))
        distance = terms.pop(None, 0)
        return frozenset(terms.items()), distance

    def _product(self, factors: tuple[ir.Expr, ...]) -> _Sum:
        """Return the form of a product. Equal products of two unknowns become the same unknown."""
        first, second = map(self._sum, factors)
        for constant, other in ((first, second), (second, first)):
            if constant.keys() <= {None}:
                return _combined((constant.get(None, 0), other))
        key = frozenset(first.items()), frozenset(second.items())
        return self._products.setdefault(key, {object(): 1})

    def _sum(self, node: ir.Expr) -> _Sum:
        """Return the form of an expression. One that is not affine becomes a new unknown."""
        match node:
            case ir.Var():
                return self._known.setdefault(node, {object(): 1})
            case ir.Register():
                return {node: 1}
            case ir.Const() if _is_integer(node.type):
                return _combined((int(node.value), {None: 1}))
            case ir.Cast() if _is_integer(node.type, 32) and _is_integer(node.operand.type):
                return self._sum(node.operand)
            case ir.Offset() if node.base.type == node.type:
                parts = self._sum(node.base), *map(self._product, node.terms)
                return _combined(*((1, part) for part in parts))
            case ir.Operation() if _is_integer(node.type, 32):
                name = node.name.removeprefix("exact_")
                is_uniform = all(each.type is node.type for each in node.operands)
                if is_uniform and name == "mul":
                    return self._product(node.operands)
                if is_uniform and name in ("add", "sub"):
                    first, second = map(self._sum, node.operands)
                    return _combined((1, first), (1 if name == "add" else -1, second))
        return {object(): 1}
