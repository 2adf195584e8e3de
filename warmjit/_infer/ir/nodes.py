"""The expressions and statements of the kernel IR.

Each node is a frozen record that equals only nodes of its own class. A block is a plain list of
statements, which only the code that is building it may change.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from warmjit._base.errors import CompileError, error_at
from warmjit._program.snapshot import Snapshot
from warmjit._program.types.model import Record, Scalar

if TYPE_CHECKING:
    from warmjit._infer.ir.function import Function
    from warmjit._program.linking import ExternalFunction


@dataclass(frozen=True, slots=True)
class Site:
    """A place in the user's source."""

    snapshot: Snapshot
    node: ast.expr | ast.stmt

    def error(self, what: str, fix: str) -> CompileError:
        """Return an error that points at this place."""
        return error_at(self.snapshot.code.co_filename, self.node, what, fix)


@dataclass(frozen=True, slots=True)
class Pointer:
    """The type of an address. A pointer to uint8 can reach any type, at any alignment."""

    item: Scalar | Record

    def __str__(self) -> str:
        return f"*{self.item}"


#: The type of an expression.
Kind = Scalar | Record | Pointer


@dataclass(frozen=True, slots=True)
class Const:
    """A number that is known while compiling."""

    type: Scalar
    #: A Python or NumPy number.
    value: Any


@dataclass(frozen=True, slots=True)
class Var:
    """A local variable or a parameter. A local starts as zero, unless it is a temporary.

    The type is part of a variable's identity: a Python variable has one Var for each type that it
    takes, or several if that type is an array or a tuple.
    """

    type: Kind
    name: str

    @property
    def is_temporary(self) -> bool:
        """Whether it holds an intermediate result, which must be assigned before it is read."""
        return self.name[0] == "%"


@dataclass(frozen=True, slots=True)
class Cast:
    """A conversion from one number to another, or from one pointer to another.

    A float saturates at an integer type's limits. As on NVIDIA's GPUs, a NaN gives 0, or sets only
    the highest bit if either type has 64 bits.
    """

    type: Scalar | Pointer
    operand: Expr


@dataclass(frozen=True, slots=True)
class Operation:
    """A pure function of its operands. The verifier lists the names.

    Integer arithmetic wraps, but the `exact_` operations are known not to overflow. A shift by a
    negative count, or by 64 or more, moves every bit out.
    """

    type: Scalar | Pointer
    name: str
    operands: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Register:
    """A number that the launch gives each thread, such as `threadIdx.x`."""

    type: Scalar
    name: str
    #: "x", "y" or "z". It is empty for "laneid" and "dynamic_bytes".
    axis: str

    @property
    def full_name(self) -> str:
        """The name with its axis, as in `threadIdx.x`."""
        return f"{self.name}.{self.axis}" if self.axis else self.name


@dataclass(frozen=True, slots=True)
class Offset:
    """The address `base`, moved by each index times its stride.

    An address that lies outside its array may be computed, but is never accessed.
    """

    type: Pointer
    base: Expr
    #: Pairs of an index and a stride.
    terms: tuple[tuple[Expr, Expr], ...]


@dataclass(frozen=True, slots=True)
class Buffer:
    """The address of memory that the kernel declares.

    Each declaration in the source has one buffer, however many specializations its function has.
    """

    type: Pointer
    #: "shared", "dynamic" (shared, and sized at launch), "local", "constant" or "table".
    space: str
    #: In bytes.
    size: int
    alignment: int
    #: What tells this buffer from others. In the spaces "constant" and "table", its contents.
    key: Hashable


Expr = Const | Var | Cast | Operation | Register | Offset | Buffer


@dataclass(frozen=True, slots=True)
class Assign:
    """A statement that sets a variable to a value of the same type."""

    target: Var
    value: Expr


@dataclass(frozen=True, slots=True)
class Load:
    """A read from memory into a variable."""

    target: Var
    address: Expr


@dataclass(frozen=True, slots=True)
class Store:
    """A write to memory."""

    address: Expr
    value: Expr
    site: Site


@dataclass(frozen=True, slots=True)
class Fault:
    """The detail of a "fault" effect, which ends the thread and makes the launch raise."""

    exception: type[BaseException]
    #: The exception's message, in which each {} stands for an operand.
    text: str


@dataclass(frozen=True, slots=True)
class FormatField:
    """The place of the next operand in a `PrintFormat`."""

    #: What follows the % in C's printf, without a size.
    specification: str


@dataclass(frozen=True, slots=True)
class PrintFormat:
    """The detail of a "print" effect: its text, with a `FormatField` for each operand."""

    parts: tuple[str | FormatField, ...]


@dataclass(frozen=True, slots=True)
class Effect:
    """An atomic, barrier, fence, warp operation, print, fault, "stop" or "external" call."""

    target: Var | None
    name: str
    #: The first operand of an atomic is its address.
    operands: tuple[Expr, ...]
    site: Site
    detail: Fault | PrintFormat | ExternalFunction | None = None


@dataclass(frozen=True, slots=True)
class Call:
    """A call of a device function, with one target for each of its results."""

    targets: tuple[Var, ...]
    function: Function
    arguments: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class If:
    """A branch on a bool."""

    test: Expr
    then: Block
    otherwise: Block
    site: Site


@dataclass(frozen=True, slots=True)
class Loop:
    """A loop that repeats until a `BREAK` or a `Return`."""

    body: Block


@dataclass(frozen=True, slots=True)
class For:
    """A loop that counts as `range` does. With a step of 0, its body never runs.

    The body changes neither the counter nor the values of `start`, `stop` and `step`.
    """

    counter: Var
    start: Expr
    stop: Expr
    step: Expr
    body: Block
    site: Site
    #: The sign of the step, where it is known and the counter cannot overflow. Otherwise 0.
    direction: int = 0
    #: Whether to run several iterations at a time. The loop then counts up from 0 or more.
    batched: bool = False


@dataclass(frozen=True, slots=True)
class Return:
    """A statement that leaves the function, with one value for each of its results."""

    values: tuple[Expr, ...]
    site: Site


@dataclass(frozen=True, slots=True)
class Jump:
    """A `break` or a `continue` of the innermost loop. Use `BREAK` and `CONTINUE`."""

    word: Literal["break", "continue"]


BREAK, CONTINUE = Jump("break"), Jump("continue")


@dataclass(frozen=True, slots=True)
class Line:
    """A mark that the following statements come from this site. Only `lineinfo` adds these."""

    site: Site


@dataclass(frozen=True, slots=True)
class VectorHint:
    """A mark that the next `width` statements all load, or all store, adjacent items.

    One vector access can serve for them, but they mean the same without the mark.
    """

    width: int


Stmt = Assign | Load | Store | Effect | Call | If | Loop | For | Return | Jump | Line | VectorHint
Block = list[Stmt]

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
#: The name of the variables that are never assigned, and fill places whose value does not matter.
UNSET = "unset value"
#: How the name of an operation starts if it is a function of NVIDIA's libdevice.
LIBDEVICE = "__nv_"


def is_overlap_risk(statement: Stmt) -> bool:
    """Whether a statement is an If with an `OVERLAP_RISK` test."""
    test = statement.test if isinstance(statement, If) else None
    return isinstance(test, Operation) and test.name == OVERLAP_RISK
