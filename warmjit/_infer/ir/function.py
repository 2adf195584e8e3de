"""A function of the kernel IR."""

from __future__ import annotations

import functools
from collections.abc import Sequence, Set
from dataclasses import dataclass

from warmjit._infer.ir import printer, walking
from warmjit._infer.ir.nodes import Block, Buffer, Call, Expr, Kind, Stmt, Var


@dataclass(frozen=True, eq=False, repr=False)
class Function:
    """A kernel or a device function, for one set of argument types.

    A function equals only itself. A pass makes a changed copy with `dataclasses.replace`, and `str`
    gives the text of a function and its callees.
    """

    name: str
    parameters: list[Var]
    results: list[Kind]
    body: Block
    #: The memory that this function declares, without that of its callees.
    buffers: Sequence[Buffer] = ()
    #: The integers that served as indices or as bounds of loops when the function was inferred.
    positions: Sequence[Expr] = ()
    #: Whether it views an array as smaller items, so that an index can exceed the array's size.
    subdivides: bool = False
    #: The 64-bit variables whose values all fit in an int32.
    narrow: Set[Var] = frozenset()
    #: Whether this only stands for the function that calls it, which is then recursive.
    is_caller: bool = False

    @functools.cached_property
    def statements(self) -> list[Stmt]:
        """Every statement of the body, at any depth, in the order of the source."""
        return list(walking.statements(self.body))

    @property
    def is_recursive(self) -> bool:
        """Whether the function calls itself."""
        return any(isinstance(each, Call) and each.function.is_caller for each in self.statements)

    def __str__(self) -> str:
        return printer.to_text(self)

    def __repr__(self) -> str:
        return f"<ir.Function {self.name}>"
