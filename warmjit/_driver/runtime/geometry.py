"""Checks the geometry of a launch: the subscript in `kernel[grid, block, stream, shared_bytes]`."""

from __future__ import annotations

import functools
import math
import operator
import struct
from typing import Any, NamedTuple

from warmjit._base.errors import Refusal
from warmjit._driver.runtime.streams import Stream, as_stream
from warmjit._program.architectures import MAX_THREADS
from warmjit._program.assumptions import ALIGNMENT, SMALL

# These limits are the same on every GPU that CUDA 13 supports.
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
#: The default blocks for one, two and three axes. They do not depend on the number of threads,
#: because Vulkan compiles a kernel once for each block.
_BLOCKS = ((256, 1, 1), (16, 16, 1), (8, 8, 4))
_USAGE = "write kernel[blocks, threads](...), each an integer or a tuple of up to three."
#: The `Limits` of native/native.h.
LIMITS = struct.pack("9q", SMALL, ALIGNMENT, *MAX_GRID, *MAX_BLOCK, MAX_THREADS)


class Geometry(NamedTuple):
    """A checked launch configuration. `grid` and `block` have three extents each."""

    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int = 0
    stream: Stream | None = None
    #: Whether the grid is read from device memory, so that `grid` is only a placeholder.
    is_indirect: bool = False

    @property
    def threads(self) -> int:
        """The number of threads along the first axis, which a guard limits."""
        return self.grid[0] * self.block[0]

    @property
    def form(self) -> int:
        """The fields that can decide which code runs, packed into a number that is never 0."""
        x, y, z = self.block
        return (((self.shared_bytes << 11 | x) << 11 | y) << 7 | z) << 1 | self.is_indirect


def geometry_of(request: Any) -> Geometry:
    """Return the geometry for a kernel's subscript, or raise `Refusal`."""
    if type(request) is tuple:
        kinds = {type(n) for part in request for n in (part if type(part) is tuple else (part,))}
        # Only integers are cached. A float would find the result of an equal integer, and the cache
        # would keep a stream alive.
        if kinds <= {int, type(None)}:
            return _of_integers(request)
    return _checked(request)


def _checked(request: Any) -> Geometry:
    if not isinstance(request, tuple) or not 2 <= len(request) <= 4:
        raise Refusal("a launch needs a grid and a block.", _USAGE)
    grid, block, stream, shared = (*request, None, None)[:4]
    try:
        size = operator.index(0 if shared is None else shared)
    except TypeError:
        size = -1
    if not 0 <= size < SMALL:
        raise Refusal(f"dynamic shared memory cannot be {shared!r}.", "pass a number of bytes.")
    geometry = Geometry(
        _shape("grid", grid, 0, MAX_GRID),
        _shape("block", block, 1, MAX_BLOCK),
        size,
        as_stream(stream),
    )
    if (threads := math.prod(geometry.block)) > MAX_THREADS:
        what = f"a block has {threads} threads, and the limit is {MAX_THREADS}."
        raise Refusal(what, "use smaller blocks, and more of them.")
    return geometry


_of_integers = functools.lru_cache(256)(_checked)


def covering(threads: Any, block: Any, most: int, stream: Any, shared: Any) -> Geometry:
    """Return a geometry with at least `threads` threads along each axis.

    If `block` is None, a default block of at most `most` threads is used.
    """
    extents = _shape("number of threads", threads, 0, (2**63,) * 3)
    if block is None:
        block = [*_BLOCKS[max((n for n in (1, 2) if extents[n] != 1), default=0)]]
        while math.prod(block) > most:
            block[block.index(max(block))] //= 2
    block = _shape("block", block, 1, MAX_BLOCK)
    grid = tuple(-(-extent // step) for extent, step in zip(extents, block, strict=True))
    if any(map(operator.gt, grid, MAX_GRID)):
        what = f"{threads!r} threads take a grid of {grid}, and the limit is {MAX_GRID}."
        raise Refusal(what, "launch fewer, and loop with gpu.gridsize.")
    return geometry_of((grid, block, stream, shared))


def _shape(role: str, given: Any, least: int, limits: tuple[int, ...]) -> tuple[int, ...]:
    """Return `given` as three checked extents. `role` names it in errors."""
    try:
        extents = [*map(operator.index, given if isinstance(given, (tuple, list)) else [given])]
    except TypeError:
        extents = []
    if not 1 <= len(extents) <= 3:
        raise Refusal(
            f"the {role} cannot be {given!r}.", "pass an integer, or a tuple of up to three."
        )
    if not all(least <= n <= limit for n, limit in zip(extents, limits, strict=False)):
        raise Refusal(f"the {role} cannot be {given!r}.", f"keep it from {least} to {limits}.")
    return (*extents, 1, 1)[:3]
