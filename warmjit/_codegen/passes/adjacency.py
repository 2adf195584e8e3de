"""Guesses which arrays have adjacent accesses that could be merged into vector accesses.

NVRTC merges the accesses to an array that it knows to be aligned, but then stops reading that array
through the read-only cache. So alignment is promised only where it can pay: where the parity of an
index is known, at least once loops are unrolled. A wrong guess costs speed, and nothing else.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from warmjit._infer import ir
from warmjit._program.types.model import Scalar

# The levels of knowledge about a parity. `_KNOWN` is a parity that a compiler can work out.
_UNKNOWN, _KNOWN, _EVEN = 0, 1, 2


class _Parity(NamedTuple):
    """What is known of the parity of an integer, or of a pointer's offset into its array."""

    level: int
    #: For a pointer, the kernel's parameters that it may point into.
    arrays: frozenset[ir.Var] = frozenset()


_NOTHING = _Parity(_UNKNOWN)


def mergeable(root: ir.Function) -> set[ir.Var]:
    """Return the kernel's pointer parameters that are accessed at an offset of known parity."""
    found: set[ir.Var] = set()

    @functools.cache
    def walk(function: ir.Function, arguments: tuple[_Parity, ...]) -> list[_Parity]:
        state = dict(zip(function.parameters, arguments, strict=True))
        results = [_NOTHING] * len(function.results)
        for node in function.statements:
            if isinstance(node, ir.Assign):
                state[node.target] = _parity(state, node.value)
            elif isinstance(node, (ir.Load, ir.Store)):
                level, arrays = _parity(state, node.address)
                if level:
                    found.update(arrays)
            elif isinstance(node, ir.For):
                bounds = (_parity(state, bound).level for bound in (node.start, node.step))
                state[node.counter] = _Parity(min(bounds))
            elif isinstance(node, ir.Call):
                passed = tuple(_parity(state, argument) for argument in node.arguments)
                state.update(zip(node.targets, walk(node.function, passed), strict=True))
            elif isinstance(node, ir.Return):
                results = [_parity(state, value) for value in node.values]
        return results

    starts = (
        _Parity(_EVEN, frozenset([each])) if isinstance(each.type, ir.Pointer) else _NOTHING
        for each in root.parameters
    )
    walk(root, tuple(starts))
    return found


def _parity(state: dict[ir.Var, _Parity], node: ir.Expr) -> _Parity:
    if isinstance(node, ir.Var):
        return state.get(node, _NOTHING)
    if isinstance(node, ir.Const) and node.type.integral:
        return _Parity(_KNOWN if node.value % 2 else _EVEN)
    if isinstance(node, ir.Cast):
        return _parity(state, node.operand)
    if isinstance(node, ir.Offset):
        level, arrays = _parity(state, node.base)
        if not isinstance(node.type.item, Scalar) or node.type.item.kind == "c":
            return _Parity(_EVEN, arrays)  # The parts of one item are adjacent.
        return _Parity(min(level, *(_of_product(state, term) for term in node.terms)), arrays)
    if isinstance(node, ir.Operation):
        name = node.name.removeprefix("exact_")
        if name == "mul":
            return _Parity(_of_product(state, node.operands))
        if name in ("add", "sub"):
            return _Parity(min(_parity(state, operand).level for operand in node.operands))
    return _NOTHING


def _of_product(state: dict[ir.Var, _Parity], factors: tuple[ir.Expr, ...]) -> int:
    levels = [_parity(state, factor).level for factor in factors]
    return _EVEN if _EVEN in levels else min(levels)
