"""The graph of blocks, which lies between the steps and the nested statements."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from warmjit._specialize.recovery.assignments import Store


class Edge(NamedTuple):
    """A way out of a block."""

    target: Block
    #: Whether the block's test stays on the stack, as the value of a larger expression.
    keeps: bool = False


@dataclass(eq=False)
class Block:
    """One statement or one test.

    A block with a test has an edge for true and one for false. A value that is one alternative of a
    larger expression is a test whose two edges are the same, and keep it. A block whose statement
    is a `for` with no body yet has an edge to the body and one to the exit.
    """

    #: The place of the block in the code. Only the edges that close loops lead to a lower one.
    order: float
    statement: ast.stmt | None = None
    test: ast.expr | None = None
    edges: list[Edge] = field(default_factory=list, repr=False)
    #: The blocks that have an edge to this one.
    sources: set[Block] = field(default_factory=set, repr=False)
    #: The values below the test, and the stores of an assignment that is not yet complete.
    stack: list[ast.expr] = field(default_factory=list)
    stores: tuple[Store, ...] = ()
    #: The stack as it was before the first of those stores.
    stored: tuple[ast.expr, ...] = ()

    @property
    def targets(self) -> list[Block]:
        """The block at the end of each edge."""
        return [edge.target for edge in self.edges]

    def link(self, edges: Iterable[Edge]) -> None:
        """Replace the block's edges."""
        for target in self.targets:
            target.sources.discard(self)
        self.edges = list(edges)
        for target in self.targets:
            target.sources.add(self)

    def redirect(self, old: Block, new: Block) -> None:
        """Lead the edges that end at one block to another."""
        self.link([Edge(new, edge.keeps) if edge.target is old else edge for edge in self.edges])


def in_order(entry: Block) -> list[Block]:
    """Return the blocks that can be reached from `entry`, in the order of the code."""
    found, waiting = {entry}, [entry]
    while waiting:
        for target in waiting.pop().targets:
            if target not in found:
                found.add(target)
                waiting.append(target)
    return sorted(found, key=lambda block: block.order)
