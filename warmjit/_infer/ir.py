"""The typed, structured kernel IR.

Expressions are pure, so a back end may evaluate them in any order or not at all. Whatever touches
memory is a statement. Every conversion is explicit.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from warmjit._types.model import Array, Scalar, Tuple, Type


@dataclass(frozen=True)
class Const:
    type: Type
    value: Any


@dataclass(frozen=True)
class Var:
    """A Python variable has one of these for each type that it takes. Temporaries start with %."""

    type: Type
    name: str


@dataclass(frozen=True)
class Cast:
    type: Scalar
    operand: Expr


@dataclass(frozen=True)
class Operation:
    """One of `rules`, or a helper such as `select` or `fma`. Integer arithmetic wraps."""

    type: Type
    name: str
    operands: tuple[Expr, ...]


@dataclass(frozen=True)
class Register:
    """Such as `threadIdx.x`."""

    type: Scalar
    name: str


@dataclass(frozen=True)
class Extent:
    type: Scalar
    array: Expr
    axis: int


@dataclass(frozen=True)
class Row:
    """The array that remains when the first axis is indexed."""

    type: Array
    array: Expr
    index: Expr


@dataclass(frozen=True)
class Pack:
    type: Tuple
    items: tuple[Expr, ...]


@dataclass(frozen=True)
class Item:
    """An item of a tuple. The index is a Const unless all items have one type."""

    type: Type
    tuple: Expr
    index: Expr


@dataclass(frozen=True)
class Buffer:
    """A shared or local array. There is one for each place in the source that declares one,
    however many specializations of that function there are."""

    type: Array
    space: str
    shape: tuple[int, ...]
    site: Hashable


Expr = Const | Var | Cast | Operation | Register | Extent | Row | Pack | Item | Buffer


@dataclass
class Assign:
    target: Var
    value: Expr


@dataclass
class Load:
    """Signed indices count from the end when negative. Nothing checks bounds."""

    target: Var
    array: Expr
    indices: tuple[Expr, ...]


@dataclass
class Store:
    array: Expr
    indices: tuple[Expr, ...]
    value: Expr


@dataclass
class Call:
    target: Var | None
    function: Function
    arguments: tuple[Expr, ...]


@dataclass
class If:
    test: Expr
    then: list[Stmt]
    otherwise: list[Stmt]


@dataclass
class Loop:
    """Repeats until a Break."""

    body: list[Stmt]


@dataclass
class Return:
    value: Expr | None


class Break:
    pass


class Continue:
    pass


class Barrier:
    pass


Stmt = Assign | Load | Store | Call | If | Loop | Return | Break | Continue | Barrier


@dataclass(eq=False)
class Function:
    name: str
    parameters: list[Var]
    body: list[Stmt]
    result: Type
    buffers: list[Buffer]


def statements(block: list[Stmt]) -> Iterator[Stmt]:
    for statement in block:
        yield statement
        if isinstance(statement, If):
            yield from statements(statement.then + statement.otherwise)
        elif isinstance(statement, Loop):
            yield from statements(statement.body)


def functions(root: Function) -> list[Function]:
    """`root` and all that it calls, callees first."""
    order: dict[Function, None] = {}

    def visit(function: Function) -> None:
        for statement in statements(function.body):
            if isinstance(statement, Call) and statement.function not in order:
                visit(statement.function)
        order[function] = None

    visit(root)
    return list(order)


def shared_buffers(root: Function) -> list[Buffer]:
    buffers = (buffer for function in functions(root) for buffer in function.buffers)
    return list(dict.fromkeys(buffer for buffer in buffers if buffer.space == "shared"))
