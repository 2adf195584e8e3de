"""Runs the passes that both back ends share, and chooses the guards that the result relies on."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Set
from typing import NamedTuple

from warmjit._codegen.passes import adjacency, aliasing, indices, writes
from warmjit._codegen.passes.intervals import Interval
from warmjit._codegen.passes.tighten import tighten
from warmjit._infer import ir, values
from warmjit._infer.values import ArrayView, TupleValue, Value
from warmjit._program import assumptions
from warmjit._program.assumptions import HUGE, SMALL
from warmjit._program.types.model import Scalar
from warmjit._specialize.carrying import PartialApplication
from warmjit._specialize.residual import fixed_extents

# The effects that neither pass data between threads through memory nor order any accesses.
_UNSYNCHRONIZED = ("print", "fault")


class OptimizedKernel(NamedTuple):
    """A kernel after the shared passes, and what they found out about its parameters."""

    #: The kernel, rewritten.
    function: ir.Function
    #: The name of each array that the kernel can write to.
    written: list[str]
    #: The guards of the guarded version. The fallback version lists them too, so that either entry
    #: tells which version a launch needs.
    guards: list[str]
    #: The pointers that the code may take to be aligned.
    aligned: set[ir.Var]
    #: The pointers to memory that only they reach, and that no other thread changes meanwhile.
    exclusive: set[ir.Var]


class _KernelArguments:
    """A kernel's arrays and its wide integers, each by a path such as `x` or `pair[0]`."""

    def __init__(self, partial: PartialApplication) -> None:
        members = {
            path: value
            for name in partial.parameters
            if (kind := partial.types[name])
            for path, value in _members(name, values.variable(kind, name))
        }
        self._partial = partial
        self._arrays = {
            path: value for path, value in members.items() if isinstance(value, ArrayView)
        }
        self.pointers = {path: values.variables(array)[0] for path, array in self._arrays.items()}
        #: The pointers of the arrays that are not contiguous.
        self.strided = {
            self.pointers[path] for path, array in self._arrays.items() if not array.type.contiguous
        }
        self.integers = {
            path: value
            for path, value in members.items()
            if isinstance(value, ir.Var) and _is_wide_integer(value)
        }

    def paths(self, pointers: Set[ir.Var]) -> list[str]:
        """Return the paths of the arrays with these pointers, in the order of the arguments."""
        return [path for path, pointer in self.pointers.items() if pointer in pointers]

    def bounds(self, limit: int) -> dict[ir.Var, Interval]:
        """Return the bounds of all extents and strides, given that sizes are below `limit`."""
        found: dict[ir.Var, Interval] = {}
        for path, array in self._arrays.items():
            found |= _array_bounds(self._partial, path, array, limit)
        return found


def run_passes(
    root: ir.Function,
    partial: PartialApplication,
    backend_pass: Callable[[ir.Function], ir.Function],
    *,
    is_fallback: bool,
    any_grid: bool,
) -> OptimizedKernel:
    """Return the guarded version of a kernel, or with `is_fallback` its fallback version.

    The guarded version is built in both cases, since only that shows which guards it needs.
    `backend_pass` is a back end's own rewrite, which runs before the range analysis. With
    `any_grid`, the code assumes nothing about the size of the grid.
    """
    arguments = _KernelArguments(partial)
    resolved = aliasing.resolve(root, arguments.strided, is_fallback=False)
    function = backend_pass(resolved.function)
    written = writes.written_parameters(function)
    exclusive = _exclusive(function, set(arguments.pointers.values()), written)
    indexing = _indexing_integers(function, arguments)
    bounds = arguments.bounds(SMALL) | dict.fromkeys(indexing.values(), (0, SMALL - 1))
    guarded = tighten(function, bounds, small=True, any_grid=any_grid)
    aligned = adjacency.mergeable(guarded)
    guards = [
        assumptions.SIZES_ARE_SMALL,
        *_overlap_guards(arguments, resolved, exclusive, written),
        *map(assumptions.counts, indexing),
        *map(assumptions.aligned, arguments.paths(aligned)),
    ]
    if not is_fallback:
        return OptimizedKernel(guarded, arguments.paths(written), guards, aligned, exclusive)
    if resolved.apart or resolved.nested:
        function = backend_pass(
            aliasing.resolve(root, arguments.strided, is_fallback=True).function
        )
    fallback = tighten(function, arguments.bounds(HUGE), small=False)
    return OptimizedKernel(
        fallback, arguments.paths(written), guards, aligned=set(), exclusive=set()
    )


def _indexing_integers(function: ir.Function, arguments: _KernelArguments) -> dict[str, ir.Var]:
    """Return the integer arguments that flow into an index or a loop's bound, by their paths."""
    indexing = indices.indexing_parameters(function) if arguments.integers else set()
    return {path: number for path, number in arguments.integers.items() if number in indexing}


def _overlap_guards(
    arguments: _KernelArguments,
    resolved: aliasing.Resolved,
    exclusive: Set[ir.Var],
    written: Set[ir.Var],
) -> list[str]:
    """Return the guards against arrays that overlap each other or themselves.

    Two arrays must be apart if an assignment relies on that, or if one of them is written and one
    may be cached in registers.
    """
    guards = []
    for paths in itertools.combinations(arguments.pointers, 2):
        pair = frozenset(arguments.pointers[path] for path in paths)
        if (pair & exclusive and pair & written) or pair in resolved.apart:
            guards.append(assumptions.apart(*paths))
    return [*guards, *map(assumptions.nested, arguments.paths(resolved.nested))]


def _members(path: str, value: Value) -> Iterator[tuple[str, Value]]:
    """Yield an argument, or else each item within a tuple, with a path such as `pair[0]`."""
    if isinstance(value, TupleValue):
        for index, item in enumerate(value.items):
            yield from _members(f"{path}[{index}]", item)
    else:
        yield path, value


def _is_wide_integer(value: Value) -> bool:
    return isinstance(value.type, Scalar) and value.type.integral and value.type.bits >= 32


def _array_bounds(
    partial: PartialApplication, name: str, array: ArrayView, limit: int
) -> dict[ir.Var, Interval]:
    """Return the bounds of an array's extents and strides, given that sizes are below `limit`."""
    fixed = fixed_extents(partial, name, array.type.ndim)
    found = [(0, limit - 1) if extent is None else (extent, extent) for extent in fixed]
    for axis in range(array.type.ndim):
        inner = [extent for extent in fixed[axis + 1 :] if extent is not None]
        if array.type.contiguous and len(inner) == len(fixed) - axis - 1:
            found.append((math.prod(inner),) * 2)
        else:
            found.append((0 if array.type.contiguous else 1 - limit, limit - 1))
    pairs = zip(array.shape + array.strides, found, strict=True)
    return {part: bounds for part, bounds in pairs if isinstance(part, ir.Var)}


def _exclusive(function: ir.Function, pointers: set[ir.Var], written: set[ir.Var]) -> set[ir.Var]:
    """Return the arrays through which threads cannot pass data to each other.

    A compiler may keep the items of such an array in registers, across any barrier.
    """
    effects = {effect.name for effect in ir.effects(function)}.difference(_UNSYNCHRONIZED)
    if "threadfence_system" in effects:  # The host or another GPU may write meanwhile.
        return set()
    return pointers - written if effects else pointers
