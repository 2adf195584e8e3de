"""The state of lowering one function, and conversions between types."""

from __future__ import annotations

import ast
import contextlib
import enum
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from warmjit._errors import CompileError, error_at
from warmjit._infer import ir
from warmjit._program import constants
from warmjit._specialize.carrying import Variant
from warmjit._specialize.residual import Residual
from warmjit._types import rules
from warmjit._types.model import BOOL, INT64, Scalar, Tuple, Type, tuple_of, type_of


@dataclass(frozen=True)
class Unusable:
    """A variable that may exist, but not be read at run time."""

    what: str
    fix: str


#: The present type of each variable.
Env = dict[str, Type | Unusable]


class Unassigned(CompileError):
    """A variable is read before any assignment. A later pass over a loop may find one."""


class Frame:
    def __init__(
        self, residual: Residual, instantiate: Callable[[Variant, str], ir.Function]
    ) -> None:
        self.residual = residual
        self.values = dict(residual.values)
        self.instantiate = instantiate
        self.env: Env = {}
        self.block: list[ir.Stmt] = []
        self.buffers: dict[ir.Buffer, None] = {}
        #: The variables in which values of different types meet.
        self.unified: set[str] = set()
        self._numbers = itertools.count()

    def error(self, node: ast.expr | ast.stmt, what: str, fix: str) -> CompileError:
        return error_at(self.residual.variant.snapshot.code.co_filename, node, what, fix)

    def temporary(self, kind: Type) -> ir.Var:
        return ir.Var(kind, f"%{next(self._numbers)}")

    def emit(self, statement: ir.Stmt) -> None:
        self.block.append(statement)

    def save(self, value: ir.Expr) -> ir.Expr:
        """`value` as it is now, whatever is assigned later."""
        if isinstance(value, ir.Const) or (isinstance(value, ir.Var) and value.name[0] == "%"):
            return value
        target = self.temporary(value.type)
        self.emit(ir.Assign(target, value))
        return target

    @contextlib.contextmanager
    def nested(self) -> Iterator[list[ir.Stmt]]:
        """Collect what is emitted meanwhile in a block of its own."""
        outer, self.block = self.block, []
        try:
            yield self.block
        finally:
            self.block = outer

    def scalar(self, node: ast.expr | ast.stmt, value: ir.Expr, role: str) -> Scalar:
        if not isinstance(value.type, Scalar):
            what = f"{role} must be a number, but this is {value.type}."
            raise self.error(node, what, "work on one element at a time.")
        return value.type

    def truth(self, node: ast.expr, value: ir.Expr) -> ir.Expr:
        self.scalar(node, value, "a condition")
        return convert(value, BOOL)

    def operate(self, node: ast.expr | ast.stmt, name: str, *operands: ir.Expr) -> ir.Expr:
        """An operation from `rules`, with the conversions that numba would make."""
        scalars = [self.scalar(node, operand, "an operand") for operand in operands]
        signature = rules.resolve(name, *scalars)
        if signature is None:
            what = f"this operation is not defined for ({', '.join(map(str, scalars))})."
            raise self.error(node, what, "check the arguments, or cast them, as in np.int64(x).")
        converted = tuple(map(convert, operands, signature.operands))
        if name in ("int", "float", "bool"):
            return convert(converted[0], signature.result)
        return ir.Operation(signature.result, name, converted)


def unify(first: Type, second: Type) -> Type | None:
    if first == second:
        return first
    if isinstance(first, Scalar) and isinstance(second, Scalar):
        return rules.unify(first, second)
    if isinstance(first, Tuple) and isinstance(second, Tuple):
        if len(first.items) == len(second.items) and first.fields == second.fields:
            return tuple_of(list(map(unify, first.items, second.items)), first.fields)
    return None


def convert(value: ir.Expr, to: Type) -> ir.Expr:
    """`to` is a scalar type, or one that `unify` gave for the type of `value`."""
    if value.type == to:
        return value
    if isinstance(to, Tuple):
        return ir.Pack(to, tuple(map(convert, items_of(value), to.items)))
    assert isinstance(to, Scalar)
    return ir.Cast(to, value)


def items_of(value: ir.Expr) -> tuple[ir.Expr, ...]:
    assert isinstance(value.type, Tuple)
    if isinstance(value, ir.Pack):
        return value.items
    return tuple(
        ir.Item(kind, value, ir.Const(INT64, i)) for i, kind in enumerate(value.type.items)
    )


def pack(items: list[ir.Expr], fields: tuple[str, ...] = ()) -> ir.Pack:
    return ir.Pack(Tuple(tuple(item.type for item in items), fields), tuple(items))


def run_time_value(value: Any) -> ir.Expr | None:
    """The IR for a constant, or None for one that exists only while compiling."""
    if isinstance(value, enum.IntEnum):
        value = value.value
    kind = type_of(value)
    if isinstance(kind, Scalar) and kind.kind != "c":
        return ir.Const(kind, value)
    items = [run_time_value(item) for item in constants.items_of(value) or ()]
    present = [item for item in items if item is not None]
    if items and len(present) == len(items):
        return pack(present, constants.field_names(type(value)))
    return None
