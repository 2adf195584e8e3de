"""Merges the loads, or the stores, of four adjacent 32-bit items into one vector access.

A driver must check each access against the end of its buffer, and so does not merge accesses by
itself. The pass works on *runs* of assignments, loads and stores, in which it unrolls short loops.
A merged access is a `VectorHint` and four plain loads or stores, which mean the same without the
hint. The emitted code tests the alignment, and falls back on single accesses.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

from warmjit._codegen.vulkan import lowering, maths
from warmjit._codegen.vulkan.affine import AffineAddresses
from warmjit._codegen.vulkan.points_to import FunctionContext, RegionSet, access_of
from warmjit._infer import ir
from warmjit._infer.values import ONE
from warmjit._program.types.model import INT32, Scalar

WIDTH = 4
#: How many statements unrolling may add to a kernel.
_MAX_ADDED = 512

#: The accesses to one group of four items: the position of each in its run, and its item's index.
_Members = list[tuple[int, int]]


def _unrolled(node: ir.Stmt) -> list[ir.Stmt] | None:
    """Return the straight-line code for a statement, or None if it cannot be part of a run."""
    if isinstance(node, (ir.Assign, ir.Load, ir.Store)):
        return [node]
    bounds = [each.value for each in ir.inputs(node) if isinstance(each, ir.Const)]
    if not isinstance(node, ir.For) or len(bounds) < 3 or not bounds[2]:
        return None
    parts = list(map(_unrolled, node.body))
    iteration = [each for part in parts for each in part or ()]
    counts, kind = range(*map(int, bounds))[:_MAX_ADDED], node.start.type
    if (
        None in parts
        or not 0 < len(counts) * (1 + len(iteration)) < _MAX_ADDED
        or maths.calls_in([node])
    ):
        return None
    assert isinstance(kind, Scalar)
    return [
        each
        for n in counts
        for each in (lowering.assign_counter(node, ir.Const(kind, n)), *iteration)
    ]


class Vectorized(NamedTuple):
    """The result of the pass: the new kernel, and the arrays that it accesses as vectors."""

    function: ir.Function
    #: The arrays that have a vector access.
    arrays: set[int]


@ir.kernel_pass
def vectorized(root: FunctionContext, arrays: RegionSet) -> Vectorized:
    """Merge the kernel's adjacent accesses to `arrays`.

    No array in `arrays` may overlap another that the kernel writes to. Each must be accessed only
    by plain loads and stores of whole words.
    """
    vectorizer = _Vectorizer(root, arrays)
    body = vectorizer.block(root.function.body)
    return Vectorized(replace(root.function, body=body), vectorizer.found)


class _Vectorizer:
    """Merges the accesses of one kernel, within a budget for unrolling."""

    def __init__(self, root: FunctionContext, arrays: RegionSet) -> None:
        #: The arrays that have a vector access.
        self.found: set[int] = set()
        self._root = root
        self._arrays = arrays
        self._numbers = itertools.count()
        self._budget = _MAX_ADDED

    def block(self, block: list[ir.Stmt]) -> list[ir.Stmt]:
        """Return the block with the accesses of its runs merged, at any depth."""
        result: list[ir.Stmt] = []
        pairs = [(node, self._in_a_run(node)) for node in block]
        for _, group in itertools.groupby(pairs, lambda pair: pair[1] is None):
            nodes, parts = zip(*group, strict=True)
            run = [each for part in parts for each in part or ()]
            added = len(run) - len(nodes)
            if added <= self._budget and (vectorized_run := self._vectorize_run(run)):
                result += vectorized_run
                self._budget -= added
            else:
                result += [ir.map_blocks(node, self.block) for node in nodes]
        return result

    def _in_a_run(self, node: ir.Stmt) -> list[ir.Stmt] | None:
        """Return `_unrolled(node)`, or None for a loop that accesses none of the arrays."""
        if isinstance(node, ir.For):
            addresses = (found[1] for found in map(access_of, ir.statements(node.body)) if found)
            if not any(self._root.points_to(each) & self._arrays for each in addresses):
                return None
        return _unrolled(node)

    def _candidates(self, run: list[ir.Stmt]) -> Iterator[tuple[int, _Members]]:
        """Yield each group of accesses that nothing else in the run aliases, with its array."""
        addresses = AffineAddresses()
        # Items at constant indices are left alone. All threads share them, so they cost less than
        # the test of alignment would.
        fixed = {addresses.split(parameter)[0] for parameter in self._root.function.parameters}
        groups: dict[tuple[int, Hashable, int], _Members] = collections.defaultdict(list)
        starts: dict[int, set[Hashable]] = collections.defaultdict(set)
        stored: set[int] = set()
        mixed: set[int] = set()
        for position, node in enumerate(run):
            if isinstance(node, (ir.Load, ir.Store)):
                regions = self._root.points_to(node.address)
                start, distance = addresses.split(node.address)
                for array in regions:
                    starts[array].add(start)
                stored |= regions if isinstance(node, ir.Store) else set()
                if len(regions) == 1 and regions <= self._arrays and _moves_a_word(node):
                    group, item = divmod(distance, WIDTH)
                    groups[min(regions), start, group].append((position, item))
                else:
                    mixed |= regions
            addresses.follow(node)
        for (array, start, _), members in groups.items():
            is_undisturbed = array not in stored or (len(starts[array]) == 1 and array not in mixed)
            if is_undisturbed and start not in fixed:
                yield array, members

    def _vectorize_run(self, run: list[ir.Stmt]) -> list[ir.Stmt] | None:
        """Return the run with its groups merged, or None if it has no group to merge.

        Merged loads go where the first of them was, and merged stores where the last was.
        """
        changes: dict[int, list[ir.Stmt]] = {}
        for array, members in self._candidates(run):
            loads = [each for each in members if isinstance(run[each[0]], ir.Load)]
            stores = [each for each in members if isinstance(run[each[0]], ir.Store)]
            first_stores = {item: position for position, item in reversed(stores)}
            if any(position > first_stores.get(item, len(run)) for position, item in loads):
                continue
            for same in (loads, stores):
                if len({item for _, item in same}) == WIDTH:
                    changes |= self._merge(run, same)
                    self.found.add(array)
        if not changes:
            return None
        return [each for n, node in enumerate(run) for each in changes.get(n, [node])]

    def _merge(self, run: list[ir.Stmt], members: _Members) -> dict[int, list[ir.Stmt]]:
        """Return the statements that replace each member of one group, by its position."""
        is_load = isinstance(run[members[0][0]], ir.Load)
        anchor, own = members[0 if is_load else -1]
        sample, number = run[anchor], next(self._numbers)
        assert isinstance(sample, (ir.Load, ir.Store))
        pointer = sample.address.type
        assert isinstance(pointer, ir.Pointer)
        items = [ir.Var(pointer.item, f"%vector {number} {item}") for item in range(WIDTH)]
        changes: dict[int, list[ir.Stmt]] = {}
        for position, item in members:
            match run[position]:
                case ir.Load(target):
                    changes[position] = [ir.Assign(target, items[item])]
                case ir.Store(_, value):
                    changes[position] = [ir.Assign(items[item], value)]
        accesses: list[ir.Stmt] = [ir.VectorHint(WIDTH)]
        for item, held in enumerate(items):
            address = ir.Offset(pointer, sample.address, ((ir.Const(INT32, item - own), ONE),))
            if isinstance(sample, ir.Load):
                accesses.append(ir.Load(held, address))
            else:
                accesses.append(ir.Store(address, held, sample.site))
        changes[anchor] = accesses + changes[anchor] if is_load else changes[anchor] + accesses
        return changes


def _moves_a_word(node: ir.Load | ir.Store) -> bool:
    kind = node.target.type if isinstance(node, ir.Load) else node.value.type
    return isinstance(kind, Scalar) and kind.size == 4 and node.address.type == ir.Pointer(kind)
