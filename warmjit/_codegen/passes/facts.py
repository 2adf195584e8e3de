"""Runs the passes that both back ends share, and chooses the guards that the result relies on."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from warmjit._codegen.passes import adjacency, aliasing, indices, writes
from warmjit._codegen.passes.intervals import Interval
from warmjit._codegen.passes.tighten import tighten
from warmjit._infer import ir, values
from warmjit._infer.values import Pack, Value, View
from warmjit._program import assumptions
from warmjit._program.assumptions import HUGE, SMALL
from warmjit._program.types.model import Scalar
from warmjit._specialize.carrying import Variant
from warmjit._specialize.residual import fixed_extents

# The effects that neither pass data between threads through memory nor order any accesses.
_SOLITARY = ("print", "fault")


class Facts(NamedTuple):
    """A kernel after the shared passes, and what they found out about its parameters."""

    #: The kernel, rewritten.
    function: ir.Function
    #: The name of each array that the kernel can write to.
    written: list[str]
    #: The guards of the guarded version. The fallback version lists them too, so that either entry
    #: tells which version a launch needs.
    assumed: list[str]
    #: The pointers that the code may take to be aligned.
    aligned: set[ir.Var]
    #: The pointers to memory that only they reach, and that no other thread changes meanwhile.
    exclusive: set[ir.Var]


def choose(
    root: ir.Function,
    variant: Variant,
    general: bool,
    any_grid: bool,
    prepared: Callable[[ir.Function], ir.Function],
) -> Facts:
    """With `general`, only what holds at every launch. With `any_grid`, nothing about its size.

    `prepared` rewrites the IR before the bounds of its integers are followed.
    """
    arguments = {
        path: value
        for name in variant.parameters
        if (kind := variant.types[name])
        for path, value in _members(name, values.variable(kind, name))
    }
    arrays = {path: value for path, value in arguments.items() if isinstance(value, View)}
    pointers = {path: values.variables(array)[0] for path, array in arrays.items()}
    strided = {pointers[path] for path, array in arrays.items() if not array.type.contiguous}
    resolved = aliasing.resolve(root, strided, general=False)
    function = prepared(resolved.function)
    changed = writes.written_parameters(function)
    written = [path for path, pointer in pointers.items() if pointer in changed]
    bounds = _bounds(variant, arrays, SMALL)
    exclusive = _exclusive(function, list(arrays), written)
    assumed = [assumptions.SIZES_ARE_SMALL]
    for pair in itertools.combinations(arrays, 2):
        is_cached = not exclusive.isdisjoint(pair) and any(path in written for path in pair)
        if is_cached or frozenset(pointers[path] for path in pair) in resolved.apart:
            assumed.append(assumptions.apart(*pair))
    assumed += [assumptions.nested(path) for path in arrays if pointers[path] in resolved.nested]
    numbers = {path: value for path, value in arguments.items() if _is_wide_integer(value)}
    indexing = indices.indexing_parameters(function) if numbers else set()
    for path, number in numbers.items():
        if isinstance(number, ir.Var) and number in indexing:
            assumed.append(assumptions.counts(path))
            bounds[number] = (0, SMALL - 1)
    chosen = {pointers[path] for path in exclusive}
    fast = tighten(function, bounds, small=True, any_grid=any_grid)
    aligned = adjacency.mergeable(fast)
    assumed += [assumptions.aligned(path) for path in arrays if pointers[path] in aligned]
    if general:
        if resolved.apart or resolved.nested:
            function = prepared(aliasing.resolve(root, strided, general=True).function)
        plain = tighten(function, _bounds(variant, arrays, HUGE), small=False)
        return Facts(plain, written, assumed, set(), set())
    return Facts(fast, written, assumed, aligned, chosen)


def _members(path: str, value: Value) -> Iterator[tuple[str, Value]]:
    """Yield an argument, or else each item within a tuple, with a path such as `pair[0]`."""
    if isinstance(value, Pack):
        for index, item in enumerate(value.items):
            yield from _members(f"{path}[{index}]", item)
    else:
        yield path, value


def _is_wide_integer(value: Value) -> bool:
    return isinstance(value.type, Scalar) and value.type.integral and value.type.bits >= 32


def _bounds(variant: Variant, arrays: dict[str, View], limit: int) -> dict[ir.Var, Interval]:
    each = (_array_bounds(variant, path, array, limit) for path, array in arrays.items())
    return {part: bounds for found in each for part, bounds in found.items()}


def _array_bounds(variant: Variant, name: str, array: View, limit: int) -> dict[ir.Var, Interval]:
    """Return the bounds of an array's extents and strides, given that sizes are below `limit`."""
    fixed = fixed_extents(variant, name, array.type.ndim)
    found = [(0, limit - 1) if extent is None else (extent, extent) for extent in fixed]
    for axis in range(array.type.ndim):
        inner = [extent for extent in fixed[axis + 1 :] if extent is not None]
        if array.type.contiguous and len(inner) == len(fixed) - axis - 1:
            found.append((math.prod(inner),) * 2)
        else:
            found.append((0 if array.type.contiguous else 1 - limit, limit - 1))
    pairs = zip(array.shape + array.strides, found, strict=True)
    return {part: bounds for part, bounds in pairs if isinstance(part, ir.Var)}


def _exclusive(function: ir.Function, arrays: list[str], written: list[str]) -> set[str]:
    """Return the arrays through which threads cannot pass data to each other.

    A compiler may keep the items of such an array in registers, across any barrier.
    """
    effects = {effect.name for effect in ir.effects(function)}.difference(_SOLITARY)
    if "threadfence_system" in effects:  # The host or another GPU may write meanwhile.
        return set()
    return {path for path in arrays if not effects or path not in written}
