"""Gives each `while` loop one block at which it starts."""

from __future__ import annotations

import ast

from warmjit._specialize.recovery.model import Block, Edge


def merge_repeated_tests(blocks: list[Block]) -> None:
    """Remove the copy of a `while` test that Python puts at the end of the body, up to 3.13."""
    place = {block: index for index, block in enumerate(blocks)}
    for last in blocks:
        for body in last.targets if last.test else ():
            if body.order <= last.order and last.edges:
                _merge_test(blocks, place[body], place[last])


def _merge_test(blocks: list[Block], body: int, last: int) -> None:
    """Compare the tests before a loop's body with those at its end, and merge the longest match."""
    originals: dict[Block, Block] = {}
    longest: list[tuple[Block, Block]] = []
    for distance in range(min(body, last - body + 1)):
        original, copy = blocks[body - 1 - distance], blocks[last - distance]
        if not (original.test and copy.test and original.edges and copy.edges):
            break
        # An edge back to the body can lead to the copy itself, if the body is empty.
        targets = [originals.get(t, t) if t.order > copy.order else t for t in copy.targets]
        if not all(map(_is_same, original.targets, targets)):
            break
        if ast.dump(original.test) != ast.dump(copy.test):
            break
        inner = list(originals.items())
        originals[copy] = original
        tests = {*originals, *originals.values()}
        entered = {each for each in blocks[body].sources if each.order < blocks[body].order}
        if entered <= tests and all(a.sources | b.sources <= tests for a, b in inner):
            longest = list(originals.items())
    for copy, _ in longest:
        copy.link([])
    for copy, original in longest:
        for source in list(copy.sources):
            source.redirect(copy, original)


def _is_same(one: Block, other: Block) -> bool:
    """Whether two blocks are the same, or are copies of the last statements of the function."""
    while one is not other:
        if not (one.statement and other.statement) or len(one.edges) != len(other.edges):
            return False
        if len(one.edges) > 1 or ast.dump(one.statement) != ast.dump(other.statement):
            return False
        if not one.edges:
            break
        if one.targets[0].order <= one.order:
            return False
        one, other = one.targets[0], other.targets[0]
    return True


def last_order(header: Block) -> float:
    """Return the order of the last block from which a loop's header can be reached again."""
    found = {header}
    waiting = [header]
    while waiting:
        for source in waiting.pop().sources:
            if source.order > header.order and source not in found:
                found.add(source)
                waiting.append(source)
    return max(each.order for each in found)


def separate_nested_loops(blocks: list[Block]) -> None:
    """Give an outer loop a block of its own, where it starts at the same block as an inner one.

    The inner loop is taken to end at each block at which all paths through the body meet.
    """
    for index, header in enumerate(blocks):
        closing = [each.order for each in header.sources if each.order >= header.order]
        if len(closing) < 2 or isinstance(header.statement, ast.For):
            continue
        first, last = min(closing), last_order(header)
        start, furthest = header, header.order
        for block in blocks[index:]:
            if block.order > last:
                break
            if first < block.order >= furthest and len(block.sources) > 1:
                outer = Block(start.order - 1 / len(blocks) / 2)
                for source in list(start.sources):
                    if not start.order <= source.order < block.order:
                        source.redirect(start, outer)
                outer.link([Edge(start)])
                start = outer
            furthest = max([furthest, *(t.order for t in block.targets if t.order <= last)])
