"""Undoes the copying of a function's last few instructions into the branches that jump to them.

The copies would split an expression such as `x + (a * b if c else d)` into two statements, which
changes the types that are unified and the products that are fused.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable
from dataclasses import dataclass

from warmjit._specialize.recovery import flow
from warmjit._specialize.recovery.equivalence import operand_key
from warmjit._specialize.recovery.instructions import Position, Step

#: Python copies up to four instructions, and some instructions become two steps.
_LONGEST_COPY = 6


@dataclass(frozen=True)
class Exits:
    """What is known about the ends of a function."""

    #: The steps that start the `return None` which Python adds at the end of a function.
    implicit: frozenset[Step]
    #: The steps that replace others which look the same, but which may not have been copies.
    guessed: frozenset[Step]


def merge_copies(entry: Step) -> Exits:
    """Lead all edges to one of each set of copies.

    Copies have the same position. Where positions do not tell steps apart, only parts of statements
    are merged, and the result is a guess.
    """
    steps = flow.reachable(entry)
    is_precise = _has_precise_positions(steps)
    implicit = _implicit_returns(steps, is_precise)
    arms = _operands_after_tests(steps)
    tails: dict[Step, tuple[int, int]] = {}  # The number of a step's tail, and the tail's length.
    numbers: dict[Hashable, int] = {}
    originals: dict[Hashable, Step] = {}
    replacements: dict[Step, Step] = {}
    for step in reversed(steps):
        if len(step.successors) > 1 or any(each not in tails for each in step.successors):
            continue
        rest, length = tails[step.successors[0]] if step.successors else (-1, 0)
        if length == _LONGEST_COPY:
            continue
        # Python joins two loads into one instruction, which loses the columns of the second.
        place = step.position.lineno if step.op == "LOAD" and step not in arms else step.position
        key = step.op, operand_key(step), step.pops, step.depth, rest, place, arms.get(step)
        number = numbers.setdefault(None if _returns_none(step) else key, len(numbers))
        tails[step] = number, length + 1
        if step not in implicit and (is_precise or step.depth):
            original = originals.setdefault(key, step)
            if original is not step:
                replacements[step] = original
    for step in steps:
        step.successors = [replacements.get(each, each) for each in step.successors]
    return Exits(implicit, frozenset(() if is_precise else replacements.values()))


def _operands_after_tests(steps: list[Step]) -> dict[Step, int]:
    """Return the steps that start `a` and `b` in `x + (a if c else b)`, with their statement.

    Such a step can only be a copy of another one in the same statement.
    """
    keeping = {step.successors[0] for step in steps if (step.op, step.arg) == ("COPY", 1)}
    starts = set()
    for step in steps:
        for each in step.successors if step.op == "BRANCH" else ():
            if each.op == "POP_TOP":
                starts.add(each.successors[0])
            elif step not in keeping:
                starts.add(each)
    statements, statement = {}, 0
    for step in steps:
        if not step.depth:
            statement = step.index
        elif step in starts:
            statements[step] = statement
    return statements


def _returns_none(step: Step) -> bool:
    if step.op != "CONST" or step.arg is not None:
        return False
    return step.successors[0].op == "RETURN_VALUE"


def _has_precise_positions(steps: list[Step]) -> bool:
    """Whether the steps have columns, and none of their positions serves unrelated steps."""
    owners: dict[Position, Hashable] = {}
    for step in steps:
        if step.op in ("LOAD", "BINARY_OP", "CALL", "COMPARE"):
            is_load = step.op == "LOAD"
            if owners.setdefault(step.position, is_load) != is_load:
                return False
    # A few variables can share a position, because Python has joined their instructions.
    names = collections.defaultdict(set)
    for step in steps:
        if step.op in ("LOAD", "STORE"):
            names[step.position].add(step.arg)
    has_columns = any(step.position.end_col_offset for step in steps)
    is_varied = len({step.position for step in steps}) > 1
    return has_columns and is_varied and all(len(each) <= 3 for each in names.values())


def _implicit_returns(steps: list[Step], is_precise: bool) -> frozenset[Step]:
    """Return the starts of those `return None` statements that the user seems not to have written.

    Python gives such a statement the position of the instruction before it. Without positions, only
    a `return` that is the whole body of an `if` can be recognized as the user's.
    """
    returns = {step for step in steps if _returns_none(step) and not step.depth}
    # In `return a or None`, the None is a part of a larger expression.
    shared = {
        each.position
        for step in steps
        if step not in returns
        for each in step.successors
        if each.op == "RETURN_VALUE"
    }
    if is_precise:
        returns = {step for step in returns if step.successors[0].position not in shared}
    others = {s.position for s in steps if s not in returns and s.op != "RETURN_VALUE"}
    written = {step for step in returns if is_precise and _is_own_position(step, others)}
    for step in steps:
        if step.op == "BRANCH" and not is_precise:
            first, second = sorted(step.successors, key=lambda each: each.index)
            if first.index == step.index + 1 and second not in returns:
                written.add(first)
    return frozenset(returns - written)


def _is_own_position(step: Step, others: set[Position]) -> bool:
    """Whether a step has a position of its own, which fits `return`, `return None` or `None`."""
    width = step.position.end_col_offset - step.position.col_offset
    return step.position not in others and width in (4, 6, 11)
