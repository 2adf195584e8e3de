"""Runs the steps on a stack of syntax trees, which gives the graph of blocks."""

from __future__ import annotations

import ast
import collections
import heapq
import math
from collections.abc import Callable
from typing import Any

from warmjit._specialize.recovery import assignments, conditions, exits, flow, values
from warmjit._specialize.recovery.assignments import Store, Unpacked
from warmjit._specialize.recovery.instructions import Step, refusal
from warmjit._specialize.recovery.model import Block, Edge
from warmjit._specialize.recovery.nodes import at, is_none

#: Returns the `def` or the lambda for a `MAKE_FUNCTION` step and its operands.
MakeFunction = Callable[[Step, list[Any]], Any]


def build(entry: Step, make_function: MakeFunction) -> tuple[Block, Block]:
    """Return the first block, and the empty block that stands for the end of the function."""
    for step in flow.reachable(entry):
        _straighten_chain(step)
    builder = _Builder(entry, make_function)
    return builder.run(), builder.end


def _straighten_chain(step: Step) -> None:
    """Replace the steps for a link of `a < b < c`, other than the last, by the one step `CHAIN`.

    The way out for a false link is dropped, since it ends where that of the last link does.
    """
    if (step.op, step.arg) != ("SWAP", 2):
        return
    (copy,) = step.successors
    if (copy.op, copy.arg) == ("COPY", 2) and (compare := copy.successors[0]).op == "COMPARE":
        (test,) = compare.successors
        step.op, step.arg, step.position = "CHAIN", compare.arg, compare.position
        step.pops, step.pushes = 2, 1
        step.successors = [_outcome(test, 0)[0]]


def _is_test(step: Step) -> bool:
    return step.op == "BRANCH" or (
        (step.op, step.arg) == ("COPY", 1) and step.successors[0].op == "BRANCH"
    )


def _outcome(step: Step, side: int) -> tuple[Step, bool]:
    """Return where a test leads for true (side 0) or false, and whether its value is kept.

    Further tests of the same value are passed over, as Python itself does in some cases.
    """
    while _is_test(step) and step.op == "COPY":
        step = step.successors[0].successors[side]
    if step.op == "BRANCH":
        return step.successors[side], False
    return (step.successors[0], False) if step.op == "POP_TOP" else (step, True)


class _Builder:
    """Fills the blocks in the order of the code, so that a block's sources are filled before it."""

    def __init__(self, entry: Step, make_function: MakeFunction) -> None:
        self.end = Block(math.inf)
        self._entry, self._make_function = entry, make_function
        self._exits = exits.merge_copies(entry)
        self._guessed = set(self._exits.guessed)
        self._blocks: dict[Step, Block] = {}
        self._waiting: list[tuple[int, Step]] = []
        self._arrivals = collections.Counter(
            each for step in flow.reachable(entry) for each in step.successors
        )

    def run(self) -> Block:
        """Fill all blocks, and return an empty one that leads to the first."""
        start = Block(-1)
        start.link([Edge(self._block_at(self._entry))])
        while self._waiting:
            _, step = heapq.heappop(self._waiting)
            block = self._blocks[step]
            if any(Edge(block, True) in each.edges for each in block.sources):
                self._meet(block, step)
            elif step.depth:
                self._resume(block, step)
            else:
                self._fill(block, step)
        return start

    def _block_at(self, step: Step) -> Block:
        if step in self._exits.implicit:
            return self.end
        if step not in self._blocks:
            self._blocks[step] = Block(step.index)
            heapq.heappush(self._waiting, (step.index, step))
        return self._blocks[step]

    def _resume(self, block: Block, step: Step) -> None:
        """Fill a block to which tests lead in the middle of a statement."""
        if all(set(each.targets) <= {block, *block.sources} for each in block.sources):
            conditions.join_values(block)
        source = next(iter(block.sources))
        if block.sources == {source} and source.targets == [block, block]:
            ignored, source.test = source.test, None
            source.link([])
            self._fill(source, step, ignored)
        else:
            block.stack, block.stores, block.stored = [*source.stack], source.stores, source.stored
            self._fill(block, step)

    def _meet(self, meeting: Block, step: Step) -> None:
        """Join the values that arrive at a step, and continue the blocks that then hold them."""
        if step not in self._guessed or any(map(_is_inside_expression, meeting.sources)):
            conditions.join_values(meeting)
        if len(meeting.sources) > 1:  # The paths only looked alike here, so they meet later.
            self._arrivals.update(step.successors)
            self._guessed.update(step.successors if step in self._guessed else ())
        for block in sorted(meeting.sources, key=lambda each: each.order):
            if block.test is None or block.edges != [Edge(meeting, True)] * 2:
                raise refusal("the conditional expression", step.position.lineno)
            block.stack.append(block.test)
            block.test = None
            block.link([])
            self._fill(block, step)

    def _fill(self, block: Block, step: Step, ignored: ast.expr | None = None) -> None:
        """Run steps until they complete a statement, reach a test, or meet another path.

        `ignored` is a test that is evaluated before the first step, though it decides nothing.
        """
        while not _is_test(step):
            if step.op == "GET_ITER":
                block, step = self._start_loop(block, step)
            elif (step.op, step.arg) == ("COPY", 1) and step.successors[0].op == "STORE":
                step = step.successors[0]
                name: Any = assignments.target(step, [], ast.Store())
                block.stack.append(at(ast.NamedExpr(name, block.stack.pop()), step.position))
            else:
                self._execute(block, step)
            if ignored:
                block.stack[-1], ignored = conditions.after(ignored, block.stack[-1]), None
            if not step.successors:
                return
            step = step.successors[0]
            if not block.stack:
                block.link([Edge(self._block_at(step)), *block.edges])
                return
            is_dropped = step.op == "POP_TOP" and len(block.stack) == 1
            if self._arrivals[step] > 1 and not _is_test(step) and not is_dropped:
                block.test = block.stack.pop()
                block.link([Edge(self._block_at(step), True)] * 2)
                return
        block.test = block.stack.pop()
        outcomes = (_outcome(step, side) for side in (0, 1))
        block.link([Edge(self._block_at(target), keeps) for target, keeps in outcomes])

    def _start_loop(self, block: Block, step: Step) -> tuple[Block, Step]:
        """Return the block of a `for` statement and its `FOR_ITER`. The target is stored next."""
        (step,) = step.successors
        item = at(Unpacked(), step.position)
        loop = ast.For(item, block.stack.pop(), [], [])
        header = self._blocks[step] = Block(step.index, at(loop, step.position), stack=[item])
        block.link([Edge(header)])
        header.link([Edge(self._block_at(step.successors[1]))])
        return header, step

    def _execute(self, block: Block, step: Step) -> None:
        stack = block.stack
        is_store = step.op.startswith(("STORE", "UNPACK", "POP_TOP"))
        operands = stack[len(stack) - step.pops :]
        if (is_store or step.op == "SWAP") and not block.stored:
            block.stored = tuple(stack)
        del stack[len(stack) - step.pops :]
        if step.op == "COPY":
            stack.append(stack[-step.arg])
        elif step.op == "SWAP":
            stack[-1], stack[-step.arg] = stack[-step.arg], stack[-1]
        elif step.op == "MAKE_FUNCTION":
            stack.append(self._make_function(step, operands))
        elif is_store:
            _store(block, step, operands)
        elif step.pushes:
            stack.append(values.compute(step, operands))
        else:
            block.statement = at(_simple_statement(step, operands), step.position)


def _is_inside_expression(block: Block) -> bool:
    """Whether the test that leads to a block cannot be that of an `if` statement."""
    return block.edges[0] != block.edges[1] or any(
        each.test and each.stack for each in block.sources
    )


def _store(block: Block, step: Step, operands: list[Any]) -> None:
    """Record a store, and complete the block's statement if it is the last."""
    value = operands[0]
    if isinstance(value, ast.FunctionDef):
        value.name, block.statement = step.arg.name, value
        return
    if step.op == "UNPACK":
        items = tuple(at(Unpacked(), step.position) for _ in range(step.pushes))
        block.stack += reversed(items)
        store = Store(value, at(ast.Tuple([], ast.Store()), step.position), items, step.arg)
    elif step.op != "POP_TOP":
        store = Store(value, assignments.target(step, operands[1:], ast.Store()))
    elif block.stack or block.stores:
        store = Store(value, None)
    else:
        block.statement = ast.copy_location(ast.Expr(value), value)
        return
    block.stores += (store,)
    if not block.stack:
        statement = assignments.statement(block.stores, block.stored)
        if isinstance(block.statement, ast.For) and isinstance(statement, ast.Assign):
            (block.statement.target,) = statement.targets
        else:
            block.statement = statement


def _simple_statement(step: Step, operands: list[Any]) -> ast.stmt:
    match step.op, operands:
        case "RETURN_VALUE", [value]:
            return ast.Return(None if is_none(value) else value)
        case "RAISE_VARARGS", [values.AssertionClass()]:
            return ast.Assert(at(ast.Constant(False), step.position), None)
        case "RAISE_VARARGS", [ast.Call(values.AssertionClass(), [message])]:
            return ast.Assert(at(ast.Constant(False), step.position), message)
        case "RAISE_VARARGS", _:
            return ast.Raise(*[*operands, None, None][:2])
        case "SPIN", _:
            forever = at(ast.Constant(True), step.position)
            return ast.While(forever, [at(ast.Pass(), step.position)], [])
    return ast.Delete([assignments.target(step, operands, ast.Del())])
