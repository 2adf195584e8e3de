"""Makes signed integers wrap around, and shift counts too.

numba tells LLVM that signed arithmetic never overflows, and LLVM acts on that wherever it knows
enough about the operands. So code that wraps with a variable can go wrong with a constant. But the
same promise lets LLVM see that `i + 1` is not a negative index, which it needs to vectorize.
We therefore keep the promise only where it is true, or where breaking it makes an unchecked index.
"""

from __future__ import annotations

import collections
import math
import operator
from collections.abc import Iterator
from typing import Any

from llvmlite import ir as llvm
from numba.core import ir, types

from warmjit._numba.compiler.numba_ir import TypedBody, callee_of, operation_of

_SUMS = (operator.add, operator.iadd, operator.sub, operator.isub)
_PRODUCTS = (operator.mul, operator.imul)
#: No address space holds more items, and a loop would take years to run as often.
_MAX_SIZE = 2**56
#: A counter with steps up to this stays within 64 bits for `_MAX_SIZE` iterations.
_MAX_STEP = 16
#: The operations that carry a loop's item from its range, and so keep their operand's bound.
_ITERATION = ("getiter", "iternext", "pair_first", "exhaust_iter")


def never_overflowing(body: TypedBody, checks_bounds: bool) -> set[int]:
    """Return the ids of the sums and products that LLVM may assume not to overflow."""
    arithmetic = [each for each in body.assignments if _is_arithmetic(body, each.value)]
    if not arithmetic:
        return set()
    indices, only_indices = _find_indices(body)
    bounds = _Bounds(body, indices)
    return {
        id(each.value)
        for each in arithmetic
        if (each.target.name in only_indices and not checks_bounds)
        or bounds.of_value(each.value) < 2**63
    }


def adjust(builder: Any, result: Any, never_overflows: bool) -> Any:
    """Set or clear an instruction's promise not to overflow, or reduce its shift count."""
    name = getattr(result, "opname", None)
    if name in ("add", "sub", "mul"):
        result.flags = ["nsw"] if never_overflows else []
    elif name in ("shl", "ashr", "lshr"):
        # This is what the CPU's instruction does. LLVM leaves a longer shift undefined.
        value, count = result.operands
        reduced = builder.and_(count, llvm.Constant(count.type, count.type.width - 1))
        return getattr(builder, name)(value, reduced)
    return result


def _is_arithmetic(body: TypedBody, value: Any) -> bool:
    if operation_of(value) not in (*_SUMS, *_PRODUCTS):
        return False
    return bool(body.calltypes[value].return_type == types.int64)


def _find_indices(body: TypedBody) -> tuple[set[str], set[str]]:
    """Return the variables that flow into an array's index, and those that flow nowhere else."""
    indices: set[str] = set()
    others: set[str] = set()
    operands = collections.defaultdict(set)
    for statement in body.statements:
        used = body.uses(statement)
        value = statement.value if isinstance(statement, ir.Assign) else None
        is_tuple = isinstance(value, ir.Expr) and value.op == "build_tuple"
        if is_tuple or isinstance(value, ir.Var) or _is_arithmetic(body, value):
            operands[statement.target.name].update(used)
        elif index := _array_index(body, statement):
            indices.add(index)
            used.remove(index)
            others.update(used)
        else:
            others.update(used)
    for names in (indices, others):
        waiting = list(names)
        while waiting:
            waiting += (new := operands[waiting.pop()] - names)
            names |= new
    return indices, indices - others


def _array_index(body: TypedBody, statement: Any) -> str | None:
    """Return the variable with which `statement` reads or writes an array."""
    if isinstance(statement, ir.SetItem):
        array, index = statement.target, statement.index
    elif isinstance(statement, ir.Assign) and getattr(statement.value, "op", None) == "getitem":
        array, index = statement.value.value, statement.value.index
    else:
        return None
    return str(index.name) if isinstance(body.type_of(array), types.Buffer) else None


class _Bounds:
    """An upper bound on the magnitude of each integer, and of the items of ranges and shapes."""

    def __init__(self, body: TypedBody, indices: set[str]) -> None:
        self._body, self._indices = body, indices
        self._bounds: dict[str, float] = collections.defaultdict(int)
        growths: dict[str, int] = collections.Counter()
        changed = True
        while changed:
            changed = False
            for name, bound in self._assigned():
                if bound > self._bounds[name]:
                    growths[name] += 1
                    # A bound that keeps growing belongs to a loop, and may have no limit.
                    self._bounds[name] = bound if growths[name] < 8 else math.inf
                    changed = True

    def _assigned(self) -> Iterator[tuple[str, float]]:
        """Yield each assigned variable, with the bound that follows from the bounds so far."""
        for statement in self._body.statements:
            if not isinstance(statement, ir.Assign):
                yield from ((name, math.inf) for name in self._body.parallel_results(statement))
                continue
            name, kind = statement.target.name, self._body.type_of(statement.target)
            if isinstance(kind, types.IntegerLiteral):
                yield name, abs(kind.literal_value)
            elif isinstance(kind, types.Integer) and kind.bitwidth < 64:
                yield name, 2**kind.bitwidth
            elif (counter := self._counter(statement)) is not None:
                yield name, max(self._bounds[counter], 2 * _MAX_STEP * _MAX_SIZE)
            else:
                yield name, self.of_value(statement.value)

    def _counter(self, statement: Any) -> str | None:
        """Return the variable that is stepped, if this is a small step of an index: `k += 1`."""
        value = statement.value
        if statement.target.name in self._indices and operation_of(value) in _SUMS:
            step = self._body.type_of(value.rhs)
            if isinstance(step, types.IntegerLiteral) and abs(step.literal_value) <= _MAX_STEP:
                if self._bounds[value.lhs.name] <= 2 * _MAX_STEP * _MAX_SIZE:
                    return str(value.lhs.name) if self._is_in_cycle(statement) else None
        return None

    def _is_in_cycle(self, statement: Any) -> bool:
        """Whether the result of a step comes back to it, through copies and other steps."""
        names = [statement.value.lhs.name]
        for name in names:
            for value in self._body.definitions[name]:
                earlier = value.lhs if operation_of(value) in _SUMS else value
                if isinstance(earlier, ir.Var) and earlier.name not in names:
                    names.append(earlier.name)
        return statement.target.name in names

    def of_value(self, value: Any) -> float:
        """Return the bound on the right side of an assignment."""
        body, bounds = self._body, self._bounds
        if isinstance(value, ir.Var):
            return bounds[value.name]
        if not isinstance(value, ir.Expr):
            return math.inf
        if value.op == "null":
            return 0
        if _is_arithmetic(body, value):
            left, right = bounds[value.lhs.name], bounds[value.rhs.name]
            if math.inf in (left, right):
                return math.inf
            return left * right if operation_of(value) in _PRODUCTS else left + right
        if operation_of(value) is operator.floordiv:
            return bounds[value.lhs.name] if _are_integers(body, value) else math.inf
        if value.op == "getattr" and value.attr in ("size", "shape"):
            return _MAX_SIZE if isinstance(body.type_of(value.value), types.Array) else math.inf
        if value.op in _ITERATION or value.op == "static_getitem":
            return bounds[value.value.name]
        callee = callee_of(body, value)
        if callee is len and isinstance(body.type_of(value.args[0]), types.Array):
            return _MAX_SIZE
        if callee is range:
            return self._of_range(*(bounds[argument.name] for argument in value.args))
        return bounds[value.args[0].name] if body.is_constant(value) else math.inf

    @staticmethod
    def _of_range(start: float, stop: float | None = None, step: float = 1) -> float:
        """Return the bound on a range's items. No loop runs for more than `_MAX_SIZE` of them."""
        if stop is None:
            start, stop = 0, start
        return max(start, stop) if stop < math.inf else start + max(step, 1) * _MAX_SIZE


def _are_integers(body: TypedBody, value: Any) -> bool:
    return all(isinstance(body.type_of(side), types.Integer) for side in (value.lhs, value.rhs))
