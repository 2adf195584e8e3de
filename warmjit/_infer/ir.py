"""The typed, structured kernel IR.

It has only numbers and pointers: tuples and arrays have been taken apart. Expressions are pure, so
a back end may evaluate them in any order or not at all. Whatever touches memory or other threads is
a statement. Every conversion is explicit.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from warmjit._base.errors import CompileError, error_at
from warmjit._program.snapshot import Snapshot
from warmjit._program.types.model import Record, Scalar


class Site(NamedTuple):
    """A place in the user's source."""

    snapshot: Snapshot
    node: ast.expr | ast.stmt

    def error(self, what: str, fix: str) -> CompileError:
        return error_at(self.snapshot.code.co_filename, self.node, what, fix)


class Pointer(NamedTuple):
    item: Scalar | Record


Kind = Scalar | Record | Pointer


class Const(NamedTuple):
    type: Scalar
    value: Any


class Var(NamedTuple):
    """A Python variable has some of these for each type that it takes. Temporaries start with %."""

    type: Kind
    name: str


class Cast(NamedTuple):
    type: Scalar | Pointer
    operand: Expr


class Operation(NamedTuple):
    """Integer arithmetic wraps, but the `exact_` operations are known not to overflow."""

    type: Scalar | Pointer
    name: str
    operands: tuple[Expr, ...]


class Register(NamedTuple):
    """Such as `threadIdx.x`."""

    type: Scalar
    name: str
    axis: str


class Offset(NamedTuple):
    """`base`, moved by each position times its stride. Only one within its array is ever used."""

    type: Pointer
    base: Expr
    terms: tuple[tuple[Expr, Expr], ...]


class Buffer(NamedTuple):
    """Memory that the kernel declares. There is one for each place in the source that does so,
    however many specializations of that function there are."""

    type: Pointer
    #: "shared", "dynamic" (shared, and sized at launch), "local", "constant" or "table".
    space: str
    size: int  # In bytes.
    alignment: int
    #: What tells it from others. For the last two spaces, its contents.
    key: Hashable


Expr = Const | Var | Cast | Operation | Register | Offset | Buffer


class Assign(NamedTuple):
    target: Var
    value: Expr


class Load(NamedTuple):
    """Through a pointer to bytes, any type can be read or written, at any alignment."""

    target: Var
    address: Expr


class Store(NamedTuple):
    address: Expr
    value: Expr
    site: Site


class Effect(NamedTuple):
    """An atomic (its address comes first), barrier, fence, warp operation, print or fault."""

    target: Var | None
    name: str
    operands: tuple[Expr, ...]
    site: Site
    detail: Any = None


class Fault(NamedTuple):
    """The detail of a "fault", which ends the thread and makes the launch raise."""

    exception: type[BaseException]
    #: Each {} in it stands for an operand.
    text: str


class Call(NamedTuple):
    targets: tuple[Var, ...]
    function: Function
    arguments: tuple[Expr, ...]


class If(NamedTuple):
    test: Expr
    then: list[Stmt]
    otherwise: list[Stmt]
    site: Site


class Loop(NamedTuple):
    """Repeats until a Break."""

    body: list[Stmt]


class For(NamedTuple):
    """Counts as `range` does; a step of 0 gives no laps. The body changes none of the four."""

    counter: Var
    start: Expr
    stop: Expr
    step: Expr
    body: list[Stmt]
    site: Site
    #: The sign of the step, where it is known and the counter cannot overflow.
    direction: int = 0
    #: Whether to run several laps at a time. It then counts up from 0 or more.
    batched: bool = False


class Return(NamedTuple):
    values: tuple[Expr, ...]
    site: Site


class Jump(NamedTuple):
    word: str


BREAK, CONTINUE = Jump("break"), Jump("continue")


class Line(NamedTuple):
    """What follows comes from this site. There are none unless `lineinfo` is set."""

    site: Site


Stmt = Assign | Load | Store | Effect | Call | If | Loop | For | Return | Jump | Line

#: The test of an If whose first branch is an assignment that allows for overlap, and whose second
#: is the same assignment without that care. Its operands are the two operations below. It is
#: decided while compiling, so no back end sees it.
OVERLAP_RISK = "overlap_risk"
#: Whether two pointers can lead into the same memory.
MAY_SHARE = "may_share"
#: Whether a pointer can lead into an array whose items interleave or overlap each other.
MAY_INTERLEAVE = "may_interleave"
#: The key of the local buffers through which overlapping arrays are assigned.
STAGING = "staging"


class Function:
    def __init__(
        self, name: str, parameters: list[Var], results: list[Kind], body: list[Stmt]
    ) -> None:
        self.name = name
        self.parameters = parameters
        self.results = results
        self.body = body
        #: Every statement, at any depth.
        self.statements = list(statements(body))
        self.buffers: list[Buffer] = []
        #: The integers that serve as indices or bound its loops.
        self.positions: list[Expr] = []
        #: Whether it views an array as smaller items, of which there are more than it has.
        self.subdivides = False
        #: The 64-bit variables whose values all fit in an int32.
        self.narrow: set[Var] = set()


def statements(block: list[Stmt]) -> Iterator[Stmt]:
    for statement in block:
        yield statement
        if isinstance(statement, If):
            yield from statements(statement.then + statement.otherwise)
        elif isinstance(statement, (Loop, For)):
            yield from statements(statement.body)


def is_overlap_risk(statement: Stmt) -> bool:
    """Whether this is an If with an OVERLAP_RISK test."""
    test = statement.test if isinstance(statement, If) else None
    return isinstance(test, Operation) and test.name == OVERLAP_RISK


def targets(statement: Stmt) -> tuple[Var, ...]:
    if isinstance(statement, (Assign, Load, Effect)):
        return (statement.target,) if statement.target else ()
    return statement.targets if isinstance(statement, Call) else ()


def operands(node: Expr) -> tuple[Expr, ...]:
    if isinstance(node, Operation):
        return node.operands
    if isinstance(node, Offset):
        return (node.base, *(factor for term in node.terms for factor in term))
    return (node.operand,) if isinstance(node, Cast) else ()


def inputs(statement: Stmt) -> tuple[Expr, ...]:
    """The expressions that it evaluates itself, apart from the statements within it."""
    match statement:
        case Assign(_, value) | Load(_, value) | If(value):
            return (value,)
        case Effect(operands=values) | Call(arguments=values) | Return(values):
            return values
        case Store():
            return statement.address, statement.value
        case For():
            return statement.start, statement.stop, statement.step
    return ()


def expressions(nodes: Iterable[Expr]) -> list[Expr]:
    """These and all that are within them, as often as each occurs."""
    found = list(nodes)
    for node in found:
        found += operands(node)
    return found


def variables(nodes: Iterable[Expr]) -> set[Var]:
    return {node for node in expressions(nodes) if isinstance(node, Var)}


def functions(root: Function) -> list[Function]:
    """`root` and all that it calls, callees first."""
    order: dict[Function, None] = {}

    def visit(function: Function) -> None:
        for statement in function.statements:
            if isinstance(statement, Call) and statement.function not in order:
                visit(statement.function)
        order[function] = None

    visit(root)
    return list(order)


def effects(root: Function) -> list[Effect]:
    return [s for each in functions(root) for s in each.statements if isinstance(s, Effect)]


def buffers(root: Function, space: str) -> list[Buffer]:
    found = (buffer for function in functions(root) for buffer in function.buffers)
    return list(dict.fromkeys(buffer for buffer in found if buffer.space == space))
