"""What stands between the brackets of `kernel[grid, block, stream, shared_bytes]`."""

from __future__ import annotations

import math
import operator
import struct
from typing import Any

from warmjit._errors import Refusal
from warmjit._lean import NamedTuple
from warmjit._program.assumptions import ALIGNMENT, SMALL

# The same on every GPU that CUDA 13 supports.
_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_THREADS = 1024
_USAGE = "write kernel[blocks, threads](...), each an integer or a tuple of up to three."
#: The `Limits` of native/native.h.
LIMITS = struct.pack("9q", SMALL, ALIGNMENT, *_MAX_GRID, *_MAX_BLOCK, _MAX_THREADS)


class Geometry(NamedTuple):
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int


def geometry_of(request: Any) -> Geometry:
    if not isinstance(request, tuple) or not 2 <= len(request) <= 4:
        raise Refusal("a launch needs a grid and a block.", _USAGE)
    grid, block, stream, shared = (*request, None, None)[:4]
    if stream is not None and (type(stream) is not int or stream):
        fix = "pass 0. A launch follows its arrays, as in `with torch.cuda.stream(s):`."
        raise Refusal("a launch cannot take a stream.", fix)
    try:
        size = operator.index(0 if shared is None else shared)
    except TypeError:
        size = -1
    if size < 0:
        raise Refusal(f"dynamic shared memory cannot be {shared!r}.", "pass a number of bytes.")
    geometry = Geometry(
        _shape("grid", grid, 0, _MAX_GRID), _shape("block", block, 1, _MAX_BLOCK), size
    )
    if (threads := math.prod(geometry.block)) > _MAX_THREADS:
        what = f"a block has {threads} threads, and the limit is {_MAX_THREADS}."
        raise Refusal(what, "use smaller blocks, and more of them.")
    return geometry


def _shape(role: str, given: Any, least: int, limits: tuple[int, ...]) -> tuple[int, ...]:
    try:
        extents = [*map(operator.index, given if isinstance(given, (tuple, list)) else [given])]
    except TypeError:
        extents = []
    if not 1 <= len(extents) <= 3:
        raise Refusal(f"the {role} cannot be {given!r}.", _USAGE)
    if not all(least <= n <= limit for n, limit in zip(extents, limits, strict=False)):
        raise Refusal(f"the {role} cannot be {given!r}.", f"keep it from {least} to {limits}.")
    return (*extents, 1, 1)[:3]
