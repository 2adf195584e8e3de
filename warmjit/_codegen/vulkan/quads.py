"""Gathers the accesses to four adjacent 32-bit items, so that one vector can serve for them.

A driver must check each access against its buffer's end, and so does not merge them by itself.
They are gathered within a run of assignments, loads and stores, whose short loops are unrolled.
A quad is then a mark and four plain loads or stores, which mean the same without it.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

from warmjit._codegen.vulkan import lowering, maths
from warmjit._codegen.vulkan.origins import Copy, Origins, access_of
from warmjit._codegen.vulkan.sums import Sums
from warmjit._infer import ir
from warmjit._infer.values import ONE
from warmjit._program.types.model import INT32, Scalar

WIDTH = 4
#: How many statements unrolling may add to a kernel.
_MAX_ADDED = 512

#: The position of each access in its run, and which of the four items it is to.
_Members = list[tuple[int, int]]


def _unrolled(node: ir.Stmt) -> list[ir.Stmt] | None:
    """None, for what cannot be part of a run."""
    if isinstance(node, (ir.Assign, ir.Load, ir.Store)):
        return [node]
    bounds = [each.value for each in ir.inputs(node) if isinstance(each, ir.Const)]
    if not isinstance(node, ir.For) or len(bounds) < 3 or not bounds[2]:
        return None
    parts = list(map(_unrolled, node.body))
    lap = [each for part in parts for each in part or ()]
    counts, kind = range(*map(int, bounds))[:_MAX_ADDED], node.start.type
    if None in parts or not 0 < len(counts) * (1 + len(lap)) < _MAX_ADDED or maths.calls_in([node]):
        return None
    assert isinstance(kind, Scalar)
    return [each for n in counts for each in (lowering.next_count(node, ir.Const(kind, n)), *lap)]


class Vectorized(NamedTuple):
    """A kernel with its quads."""

    function: ir.Function
    #: The arrays that have quads.
    arrays: set[int]


@ir.kernel_pass
def vectorized(root: Copy, arrays: Origins) -> Vectorized:
    """Gather the kernel's accesses to `arrays` into quads.

    Each of `arrays` must be apart from all that the kernel writes to, and be reached only by plain
    loads and stores of whole words.
    """
    gatherer = _Gatherer(root, arrays)
    body = gatherer.block(root.function.body)
    return Vectorized(replace(root.function, body=body), gatherer.found)


class _Gatherer:
    """Finds the quads of one kernel, within a budget for unrolling."""

    def __init__(self, root: Copy, arrays: Origins) -> None:
        #: The arrays that have quads.
        self.found: set[int] = set()
        self._root = root
        self._arrays = arrays
        self._numbers = itertools.count()
        self._room = _MAX_ADDED

    def block(self, block: list[ir.Stmt]) -> list[ir.Stmt]:
        """Return the block with quads in its runs, at any depth."""
        result: list[ir.Stmt] = []
        pairs = [(node, self._in_a_run(node)) for node in block]
        for _, group in itertools.groupby(pairs, lambda pair: pair[1] is None):
            nodes, parts = zip(*group, strict=True)
            run = [each for part in parts for each in part or ()]
            added = len(run) - len(nodes)
            if added <= self._room and (gathered := self._gathered(run)):
                result += gathered
                self._room -= added
            else:
                result += [ir.map_blocks(node, self.block) for node in nodes]
        return result

    def _in_a_run(self, node: ir.Stmt) -> list[ir.Stmt] | None:
        """A loop that can have no part in a quad stays a loop."""
        if isinstance(node, ir.For):
            addresses = (found[1] for found in map(access_of, ir.statements(node.body)) if found)
            if not any(self._root.origins(each) & self._arrays for each in addresses):
                return None
        return _unrolled(node)

    def _candidates(self, run: list[ir.Stmt]) -> Iterator[tuple[int, _Members]]:
        """Each array's accesses by quad, where no other access of the run can disturb them."""
        sums = Sums()
        # All threads share the items at constant indices, which cost less than a quad's branch.
        fixed = {sums.split(parameter)[0] for parameter in self._root.function.parameters}
        quads: dict[tuple[int, Hashable, int], _Members] = collections.defaultdict(list)
        starts: dict[int, set[Hashable]] = collections.defaultdict(set)
        stored: set[int] = set()
        mixed: set[int] = set()
        for position, node in enumerate(run):
            if isinstance(node, (ir.Load, ir.Store)):
                origins = self._root.origins(node.address)
                start, distance = sums.split(node.address)
                for array in origins:
                    starts[array].add(start)
                stored |= origins if isinstance(node, ir.Store) else set()
                if len(origins) == 1 and origins <= self._arrays and _moves_a_word(node):
                    row, item = divmod(distance, WIDTH)
                    quads[min(origins), start, row].append((position, item))
                else:
                    mixed |= origins
            sums.follow(node)
        for (array, start, _), members in quads.items():
            is_undisturbed = array not in stored or (len(starts[array]) == 1 and array not in mixed)
            if is_undisturbed and start not in fixed:
                yield array, members

    def _gathered(self, run: list[ir.Stmt]) -> list[ir.Stmt] | None:
        """Four loads go where the first was, and four stores where the last was."""
        changes: dict[int, list[ir.Stmt]] = {}
        for array, members in self._candidates(run):
            loads = [each for each in members if isinstance(run[each[0]], ir.Load)]
            stores = [each for each in members if isinstance(run[each[0]], ir.Store)]
            first_stores = {item: position for position, item in reversed(stores)}
            if any(position > first_stores.get(item, len(run)) for position, item in loads):
                continue
            for same in (loads, stores):
                if len({item for _, item in same}) == WIDTH:
                    changes |= self._quad(run, same)
                    self.found.add(array)
        if not changes:
            return None
        return [each for n, node in enumerate(run) for each in changes.get(n, [node])]

    def _quad(self, run: list[ir.Stmt], members: _Members) -> dict[int, list[ir.Stmt]]:
        is_load = isinstance(run[members[0][0]], ir.Load)
        anchor, own = members[0 if is_load else -1]
        sample, number = run[anchor], next(self._numbers)
        assert isinstance(sample, (ir.Load, ir.Store))
        pointer = sample.address.type
        assert isinstance(pointer, ir.Pointer)
        items = [ir.Var(pointer.item, f"%quad {number} {item}") for item in range(WIDTH)]
        changes: dict[int, list[ir.Stmt]] = {}
        for position, item in members:
            match run[position]:
                case ir.Load(target):
                    changes[position] = [ir.Assign(target, items[item])]
                case ir.Store(_, value):
                    changes[position] = [ir.Assign(items[item], value)]
        quad: list[ir.Stmt] = [ir.VectorHint(WIDTH)]
        for item, held in enumerate(items):
            address = ir.Offset(pointer, sample.address, ((ir.Const(INT32, item - own), ONE),))
            if isinstance(sample, ir.Load):
                quad.append(ir.Load(held, address))
            else:
                quad.append(ir.Store(address, held, sample.site))
        changes[anchor] = quad + changes[anchor] if is_load else changes[anchor] + quad
        return changes


def _moves_a_word(node: ir.Load | ir.Store) -> bool:
    kind = node.target.type if isinstance(node, ir.Load) else node.value.type
    return isinstance(kind, Scalar) and kind.size == 4 and node.address.type == ir.Pointer(kind)
