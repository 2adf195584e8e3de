"""Turns the graph of blocks into nested statements.

Python lays code out in the order of its source. So the end of a compound statement can be found by
taking the blocks that follow its start in order, until all the paths that are still open have met.
"""

from __future__ import annotations

import ast
import copy
import heapq
import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

from warmjit._specialize.recovery import loops, tidying
from warmjit._specialize.recovery.instructions import Position, refusal
from warmjit._specialize.recovery.model import Block
from warmjit._specialize.recovery.nodes import at, negated

#: The most blocks that fit into the instructions that Python copies.
_MOST_COPIED = 4


class _Loop(NamedTuple):
    """The blocks to which `continue` and `break` lead."""

    header: Block | None = None
    after: Block | None = None


class _Frontier:
    """The blocks that the paths from some start have reached, and that have not been taken."""

    def __init__(self, starts: Iterable[Block], ignored: Collection[Block | None]) -> None:
        self.open: list[tuple[float, Block]] = []
        self.taken: set[Block] = set()
        self._seen = set(ignored)
        self._add(starts)

    @property
    def first(self) -> Block | None:
        """The open block that comes first in the code."""
        return self.open[0][1] if self.open else None

    def take(self) -> None:
        """Replace the first open block by those that follow it."""
        _, block = heapq.heappop(self.open)
        self.taken.add(block)
        self._add(block.targets)

    def _add(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            if block not in self._seen and not _is_failure(block):
                self._seen.add(block)
                heapq.heappush(self.open, (block.order, block))


def _order(block: Block) -> float:
    return block.order


def _is_failure(block: Block) -> bool:
    """Whether a block is the failure of an `assert`, which is written together with its test."""
    if not isinstance(block.statement, ast.Assert) or len(block.sources) != 1:
        return False
    (source,) = block.sources
    return bool(source.test) and len(set(source.targets)) == 2


def statements(start: Block, end: Block, position: Position) -> list[ast.stmt]:
    """Return the body of a function. `position` is that of the function."""
    writer = _Writer(end, position)
    return tidying.function_body(writer.sequence(start, None, _Loop()), writer.implicit)


def postpone_shared_exits(blocks: list[Block]) -> None:
    """Move the last statements of the function to its end, where several paths share them.

    Python may have kept only copies of them, inside the statement that they follow in the source.
    """
    shift = max(each.order for each in blocks if each.order < math.inf) + 1
    for block in blocks:
        tail = [block]
        while len(tail) < _MOST_COPIED and len(tail[-1].edges) == 1:
            tail += tail[-1].targets
        if len(block.sources) > 1 and not tail[-1].edges:
            for each in tail:
                each.order += shift if each.order < shift else 0


class _Writer:
    """Writes the statements for each block once."""

    def __init__(self, end: Block, position: Position) -> None:
        #: The `return` statements that stand for reaching the end of the function.
        self.implicit: set[ast.stmt] = set()
        self._end = end
        self._written: set[Block] = set()
        self._latest: ast.stmt | ast.expr = at(ast.Pass(), position)

    def sequence(
        self, block: Block | None, stop: Block | None, loop: _Loop, enters: bool = False
    ) -> list[ast.stmt]:
        """Return the statements from `block` up to `stop`.

        `enters` says that the block is the loop's header, at the start of the loop's body.
        """
        body: list[ast.stmt] = []
        while block and block is not stop:
            if not enters and (jump := self._jump(block, loop)):
                return [*body, ast.copy_location(jump, self._latest)]
            self._latest = block.statement or block.test or self._latest
            is_header = any(each.order >= block.order for each in block.sources)
            if isinstance(block.statement, ast.For) or (is_header and not enters):
                block = self._loop(block, stop, loop, body)
            elif block.test:
                block = self._branch(block, block.test, loop, body)
            else:
                body += self._simple(block)
                block = block.targets[0] if block.edges else None
            enters = False
        return body

    def _jump(self, block: Block, loop: _Loop) -> ast.stmt | None:
        if block is loop.header:
            return ast.Continue()
        if block is loop.after:
            return ast.Break()
        if block is not self._end:
            return None
        self.implicit.add(result := ast.Return(None))
        return result

    def _claim(self, block: Block) -> None:
        if block in self._written:
            raise refusal("the control flow", self._latest.lineno)
        self._written.add(block)

    def _simple(self, block: Block) -> list[ast.stmt]:
        if isinstance(block.statement, ast.Return) and block in self._written:
            return [copy.deepcopy(block.statement)]
        self._claim(block)
        return [block.statement] if block.statement else []

    def _branch(
        self, block: Block, test: ast.expr, loop: _Loop, body: list[ast.stmt]
    ) -> Block | None:
        """Add an `if` statement to the body, and return the block that follows it."""
        self._claim(block)
        if failure := min(filter(_is_failure, block.targets), key=_order, default=None):
            side = block.targets.index(failure)
            body.append(tidying.branch(negated(test) if side else test, self._simple(failure), []))
            return block.targets[1 - side]
        jumps = [loop.after, self._end, loop.header]
        frontier = _Frontier(block.targets, jumps)
        while len(frontier.open) > 1:
            frontier.take()
        first, second = sorted(
            block.targets, key=lambda each: jumps.index(each) - 3 if each in jumps else each.order
        )
        after = frontier.first or second
        if first is after:
            first, second = second, first
        arms = [self.sequence(each, after, loop) for each in (first, second)]
        body.append(tidying.branch(test if first is block.targets[0] else negated(test), *arms))
        return after

    def _loop(
        self, header: Block, stop: Block | None, outer: _Loop, body: list[ast.stmt]
    ) -> Block | None:
        """Add a loop to the body, and return the block that follows it."""
        last = loops.last_order(header)
        node, start, otherwise = self._loop_head(header, last)
        after = self._after_loop(header, start, otherwise, last, {stop, *outer})
        if otherwise:
            self._claim(header)
        inner = self.sequence(start, None, _Loop(header, after), enters=not otherwise)
        node.body = tidying.loop_body(inner, node)
        node.orelse = self.sequence(otherwise, after, outer)
        body.append(node)
        return after

    def _loop_head(
        self, header: Block, last: float
    ) -> tuple[ast.For | ast.While, Block, Block | None]:
        """Return a loop with no body, the start of its body, and where it leads when it ends."""
        if isinstance(header.statement, ast.For):
            return header.statement, header.targets[0], header.targets[1]
        if header.test:
            inside = [header.order <= each.order <= last for each in header.targets]
            if inside[0] != inside[1]:
                test = header.test if inside[0] else negated(header.test)
                start, otherwise = header.targets if inside[0] else header.targets[::-1]
                return ast.copy_location(ast.While(test, [], []), test), start, otherwise
        forever = ast.copy_location(ast.Constant(True), self._latest)
        return ast.copy_location(ast.While(forever, [], []), forever), header, None

    def _after_loop(
        self,
        header: Block,
        start: Block,
        otherwise: Block | None,
        last: float,
        outer: set[Block | None],
    ) -> Block | None:
        """Return the block to which `break` leads.

        The body takes in blocks until the paths that leave it have one destination. It then takes
        in more if that makes an `else` clause needless.
        """
        frontier = _Frontier([start] if otherwise else header.targets, [header, self._end])
        frontier.taken.add(header)
        outside: list[Block] = []
        after, is_found = None, False
        while True:
            block = frontier.first
            if (not block or block.order > last) and len(frontier.open) + len(outside) <= 1:
                after, is_found = block or next(iter(outside), None), True
            if block is None:
                break
            is_early = otherwise and not header.order < otherwise.order <= block.order
            if is_found and not is_early:
                break
            sources = (each for each in block.sources if each.order < block.order)
            is_own = block.order > header.order and all(each in frontier.taken for each in sources)
            if is_own and block is not otherwise and block not in outer:
                frontier.take()
            else:
                outside.append(heapq.heappop(frontier.open)[1])
        if not is_found:  # All destinations but one are copies of a `return`, if the code is valid.
            after = max(outside, key=lambda each: (bool(each.edges), each.order))
        return after or otherwise
