"""Finds the parameters that indices and the bounds of loops are computed from."""

from __future__ import annotations

from collections.abc import Iterable

from warmjit._infer import ir
from warmjit._program.types.model import Scalar


def indexing_parameters(root: ir.Function) -> set[ir.Var]:
    """Return the kernel's parameters that flow into an index or a loop's bound.

    Only these are worth a guard on their size.
    """
    # For each function, the positions of the parameters behind its indices, and behind each result.
    indexing: dict[ir.Function, list[int]] = {}
    results: dict[ir.Function, list[list[int]]] = {}
    for function in ir.functions(root):
        sources: dict[ir.Var, list[ir.Expr]] = {}
        uses, returned = list(function.positions), []
        for node in function.statements:
            if isinstance(node, ir.Assign):
                sources.setdefault(node.target, []).append(node.value)
            elif isinstance(node, ir.Call):
                uses += [node.arguments[n] for n in indexing[node.function]]
                for target, behind in zip(node.targets, results[node.function], strict=True):
                    sources[target] = [node.arguments[n] for n in behind]
            elif isinstance(node, ir.Return):
                returned.append(node.values)
        indexing[function] = _behind(function, sources, uses)
        results[function] = [
            _behind(function, sources, [values[n] for values in returned])
            for n in range(len(function.results))
        ]
    return {root.parameters[n] for n in indexing[root]}


def _behind(
    function: ir.Function, sources: dict[ir.Var, list[ir.Expr]], pending: list[ir.Expr]
) -> list[int]:
    """Return the positions of the parameters that flow into the expressions in `pending`."""
    seen = set()
    for node in pending:
        if not isinstance(node, ir.Var):
            pending += _parts(node)
        elif node not in seen:
            seen.add(node)
            pending += sources.get(node, ())
    return [n for n, parameter in enumerate(function.parameters) if parameter in seen]


def _parts(node: ir.Expr) -> Iterable[ir.Expr]:
    """Return the operands whose size bears on the size of an expression."""
    if isinstance(node, ir.Operation) and node.name in ("and_", "select"):
        # A mask bounds any number, and the size of a choice does not depend on that of its test.
        return node.operands[1:] if node.name == "select" else ()
    return [p for p in ir.operands(node) if isinstance(p.type, Scalar) and p.type.kind in "biu"]
