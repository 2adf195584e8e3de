"""Builds the run-time tests of where the bytes of one view lie in relation to those of another."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import NamedTuple

from warmjit._infer import ir
from warmjit._infer.frame import Frame
from warmjit._infer.values import FALSE, ONE, TRUE, ZERO, ArrayView, integer, test
from warmjit._program.types.model import INT64


class Location(NamedTuple):
    """Where an item falls in a view: at the view's last item that starts before that item's end."""

    #: Whether the two items have a byte in common. Otherwise the other fields mean nothing.
    touches: ir.Expr
    #: The indices of the view's item.
    indices: list[ir.Expr]
    #: The bytes from the view's first item to the item at `indices`, and to the item sought.
    offset: ir.Expr
    other_offset: ir.Expr


def all_of(tests: Iterable[ir.Expr]) -> ir.Expr:
    """Return the test that every one of `tests` holds."""
    return functools.reduce(functools.partial(test, "and"), [TRUE, *tests])


def any_of(tests: Iterable[ir.Expr]) -> ir.Expr:
    """Return the test that at least one of `tests` holds."""
    return functools.reduce(functools.partial(test, "or"), [FALSE, *tests])


def dot(first: Iterable[ir.Expr], second: Iterable[ir.Expr]) -> ir.Expr:
    """Return the dot product of two sequences of integers."""
    products = (integer("mul", a, b) for a, b in zip(first, second, strict=True))
    return functools.reduce(functools.partial(integer, "add"), [ZERO, *products])


def byte_strides(view: ArrayView) -> list[ir.Expr]:
    """Return the strides in bytes, as NumPy counts them."""
    unit = 1 if view.type.loose else view.type.item.size
    return [integer("mul", stride, unit) for stride in view.strides]


def distance(origin: ArrayView, view: ArrayView) -> ir.Expr:
    """Return the number of bytes from the first item of `origin` to the first item of `view`."""
    return ir.Operation(INT64, "distance", (origin.data, view.data))


def ranges_meet(frame: Frame, first: ArrayView, second: ArrayView) -> ir.Expr:
    """Return the test that the address ranges of two views overlap."""
    gap = frame.share(distance(first, second))
    (low, high), (start, end) = _bounds(first), _bounds(second)
    starts_before_end = test("lt", integer("add", gap, start), high)
    return test("and", starts_before_end, test("lt", low, integer("add", gap, end)))


def _bounds(view: ArrayView) -> tuple[ir.Expr, ir.Expr]:
    """Return where a view's bytes start and end, relative to its first item."""
    steps, lasts = byte_strides(view), [integer("sub", extent, 1) for extent in view.shape]
    low = dot(lasts, (integer("min", step, 0) for step in steps))
    high = dot(lasts, (integer("max", step, 0) for step in steps))
    return low, integer("add", high, view.type.item.size)


def coincide(first: ArrayView, second: ArrayView) -> ir.Expr:
    """Return the test that two views of one shape have the same bytes at each index."""
    if first.type.item.size != second.type.item.size:
        return FALSE
    pairs = zip(byte_strides(first), byte_strides(second), strict=True)
    return all_of([test("eq", distance(first, second), ZERO), *(test("eq", *p) for p in pairs)])


def is_nested(frame: Frame, view: ArrayView) -> ir.Expr:
    """Return the test that each stride steps past all the bytes that the later axes cover.

    The items of such a view neither overlap nor interleave. The view's strides must be sorted,
    longest first, and not negative.
    """
    reach: ir.Expr = ir.Const(INT64, view.type.item.size)
    clear = []
    for extent, step in zip(view.shape[::-1], byte_strides(view)[::-1], strict=True):
        clear.append(test("or", test("le", extent, ONE), test("ge", step, reach)))
        reach = frame.share(integer("add", reach, integer("mul", integer("sub", extent, 1), step)))
    return all_of(clear)


def locate(frame: Frame, view: ArrayView, item: ArrayView) -> Location:
    """Find where `item` falls in `view`, for which `is_nested` must hold."""
    size = item.type.item.size
    other_offset = frame.share(distance(view, item))
    last_byte = rest = frame.share(integer("add", other_offset, size - 1))
    indices = []
    for extent, step in zip(view.shape, byte_strides(view), strict=True):
        steps = integer("floordiv", integer("max", rest, 0), integer("max", step, 1))
        indices.append(frame.share(integer("min", steps, integer("sub", extent, 1))))
        rest = frame.share(integer("sub", rest, integer("mul", indices[-1], step)))
    reach = ir.Const(INT64, view.type.item.size + size - 1)
    touches = test("and", test("ge", last_byte, ZERO), test("lt", rest, reach))
    return Location(touches, indices, frame.share(integer("sub", last_byte, rest)), other_offset)
