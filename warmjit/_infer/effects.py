"""Finds the array parameters that a function may write to."""

from __future__ import annotations

from warmjit._infer import ir
from warmjit._types.model import Array


def written_parameters(root: ir.Function) -> set[str]:
    written: dict[ir.Function, set[ir.Var]] = {}
    for function in ir.functions(root):
        written[function] = _written(function, written)
    return {parameter.name for parameter in root.parameters if parameter in written[root]}


def _written(function: ir.Function, callees: dict[ir.Function, set[ir.Var]]) -> set[ir.Var]:
    """The variables that are written through, or ever handed to one that is."""
    pending: list[ir.Expr] = []
    sources: dict[ir.Var, list[ir.Expr]] = {}
    for statement in ir.statements(function.body):
        if isinstance(statement, ir.Store):
            pending.append(statement.array)
        elif isinstance(statement, ir.Call):
            pairs = zip(statement.function.parameters, statement.arguments, strict=True)
            pending += [value for name, value in pairs if name in callees[statement.function]]
        elif isinstance(statement, ir.Assign) and isinstance(statement.target.type, Array):
            sources.setdefault(statement.target, []).append(statement.value)
    written = set()
    for array in pending:
        if isinstance(array, ir.Row):
            pending.append(array.array)
        elif isinstance(array, ir.Var) and array not in written:
            written.add(array)
            pending += sources.get(array, [])
    return written
