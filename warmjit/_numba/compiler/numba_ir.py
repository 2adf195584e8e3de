"""Reads the typed IR of a function that numba is about to lower."""

from __future__ import annotations

import collections
from typing import Any

from numba.core import ir, types
from numba.parfors import parfor

from warmjit._program.vocabulary import as_variable


class TypedBody:
    """The statements of one function, and their types. A variable may have several assignments."""

    def __init__(self, lower: Any) -> None:
        self.blocks = lower.blocks
        self.calltypes = lower.fndesc.calltypes
        self._context = lower.context
        self._typemap = lower.fndesc.typemap
        self.statements = [
            statement
            for block in self.blocks.values()
            for statement in block.body
            if not isinstance(statement, ir.Del)
        ]
        self.assignments = [each for each in self.statements if isinstance(each, ir.Assign)]
        #: The values that are assigned to each variable.
        self.definitions: dict[str, list[Any]] = collections.defaultdict(list)
        for each in self.assignments:
            self.definitions[each.target.name].append(each.value)

    def type_of(self, variable: Any) -> Any:
        """Return the numba type of a variable."""
        return self._typemap[variable.name]

    def uses(self, statement: Any) -> list[str]:
        """Return the variables that a statement reads, once for each time that it does."""
        if not isinstance(statement, ir.Assign):
            return [variable.name for variable in statement.list_vars()]
        if isinstance(statement.value, (ir.Expr, ir.Yield)):
            return [variable.name for variable in statement.value.list_vars()]
        return [statement.value.name] if isinstance(statement.value, ir.Var) else []

    def parallel_results(self, statement: Any) -> set[str]:
        """Return the variables that `statement` assigns, if it is a parallel loop."""
        is_loop = isinstance(statement, parfor.Parfor)
        return set(parfor.get_parfor_writes(statement)) if is_loop else set()

    def libraries_of(self, call: Any) -> list[Any]:
        """Return the code libraries of what `call` calls, or none if numba emits it in place."""
        try:
            found = self._context.get_function(self.type_of(call.func), self.calltypes[call])
        except NotImplementedError:
            return []
        return list(getattr(found, "libs", ()))

    def is_constant(self, value: Any) -> bool:
        """Whether `value` is a specialized constant, that is, a call of `as_variable`."""
        return callee_of(self, value) is as_variable


def operation_of(value: Any) -> Any:
    """Return the function from `operator`, if `value` applies a binary operator."""
    is_binary = isinstance(value, ir.Expr) and value.op in ("binop", "inplace_binop")
    return value.fn if is_binary else None


def callee_of(body: TypedBody, value: Any) -> Any:
    """Return the Python, NumPy or extension function that `value` calls with arguments, if any."""
    if not isinstance(value, ir.Expr) or value.op != "call" or not value.args:
        return None
    kind = body.type_of(value.func)
    return kind.typing_key if isinstance(kind, types.Function) else None
