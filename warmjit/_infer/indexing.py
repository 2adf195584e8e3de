"""Lowers the indices, slices and fields of arrays to views."""

from __future__ import annotations

import ast
import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from warmjit._infer import ir, values
from warmjit._infer.frame import Frame, Node
from warmjit._infer.values import (
    ONE,
    ZERO,
    ArrayView,
    OptionalValue,
    StaticValue,
    TupleValue,
    Value,
    convert,
    integer,
    test,
)
from warmjit._program.types.model import (
    BOOL,
    INT64,
    NONE,
    UINT8,
    UINT64,
    Array,
    Record,
    Scalar,
    element_of,
)


class _Slice(NamedTuple):
    """The bounds of a slice, with None for an end that is left out."""

    start: ir.Expr | None
    stop: ir.Expr | None
    step: ir.Expr


_WHOLE = _Slice(None, None, ONE)
_Index = Value | _Slice


def subscript(frame: Frame, node: ast.Subscript, array: ArrayView) -> ArrayView:
    """Return what `node` selects from `array`. A single item is a view of no dimensions."""
    parts = [node.slice]
    if isinstance(node.slice, ast.Tuple) and node.slice not in frame.values:
        parts = node.slice.elts
    indices = [_slice(frame, p) if isinstance(p, ast.Slice) else frame.lower(p) for p in parts]
    if indices and isinstance(indices[0], OptionalValue):
        indices[0] = frame.present(node, indices[0])
    if len(indices) == 1 and values.is_tuple(indices[0]):
        indices = list(indices[0].items)
    elif len(indices) == 1 and isinstance(name := _static_index(indices[0]), str):
        return field(frame, node, array, name)
    first = indices[0] if len(indices) == 1 and array.type.is_record else None
    if isinstance(first, ir.Const) and first.type.integral:
        names = array.type.item.dtype.names or ()
        if -len(names) <= first.value < len(names):
            return field(frame, node, array, names[first.value])
    indices = [_from_object(frame, node, each) if _is_slice(each) else each for each in indices]
    return apply_indices(frame, node, array, indices)


def slice_object(frame: Frame, node: ast.expr, bounds: Sequence[Value]) -> Value:
    """Lower a call of `slice`."""
    if not 1 <= len(bounds) <= 3:
        raise frame.error(node, "this call has the wrong arguments.", "write slice(start, stop).")
    start, stop, step = (
        truncated(frame, node, each, "a slice's bound") if _must_be_number(each) else each
        for each in [*[values.NOTHING] * (len(bounds) == 1), *bounds, *[values.NOTHING] * 2][:3]
    )
    return values.instance(slice, start=start, stop=stop, step=step)


def _must_be_number(bound: Value) -> bool:
    return bound.type != NONE and not isinstance(bound, OptionalValue)


def slice_indices(frame: Frame, node: ast.expr, owner: Value, length: Value) -> Value:
    """Lower a slice's method `indices`."""
    part = _from_object(frame, node, owner)
    extent = frame.share(frame.integer(node, length, "the length"))
    return values.pack([*_ends(frame, part, extent), part.step])


def _is_slice(index: _Index) -> bool:
    return isinstance(index, TupleValue) and values.class_of(index.type) is slice


def _from_object(frame: Frame, node: Node, index: _Index) -> _Slice:
    assert isinstance(index, TupleValue)
    return _from_bounds(frame, node, [(node, bound) for bound in index.items[:3]])


def _static_index(index: _Index) -> object:
    """Return the object of a compile-time index (None, `...` or a field's name), or else False."""
    return index.type.value if isinstance(index, StaticValue) else False


def _slice(frame: Frame, node: ast.Slice) -> _Slice:
    parts = (node.lower, node.upper, node.step)
    given = [(part or node, frame.lower(part) if part else values.NOTHING) for part in parts]
    return _from_bounds(frame, node, given)


def _from_bounds(frame: Frame, node: Node, given: Sequence[tuple[Node, Value]]) -> _Slice:
    def bound(part: Node, value: Value, if_none: ir.Expr) -> ir.Expr | None:
        if value == values.NOTHING:
            return None
        item = value.item if isinstance(value, OptionalValue) else value
        if item.type is UINT64:
            item = frame.operate(node, "min", item, ir.Const(UINT64, INT64.limits[1]))
        number = truncated(frame, part, item, "a slice's bound")
        if isinstance(value, OptionalValue):
            number = values.select(value.is_present, number, if_none)
        frame.positions.append(number := frame.share(number))
        return number

    step = checked_step(frame, node, bound(*given[2], ONE) or ONE, "slice")
    before, beyond = (ir.Const(INT64, limit) for limit in INT64.limits)
    forward = test("gt", step, ZERO)
    start = bound(*given[0], values.select(forward, before, beyond))
    return _Slice(start, bound(*given[1], values.select(forward, beyond, before)), step)


def truncated(frame: Frame, node: Node, value: Value, role: str) -> ir.Expr:
    """Return an int64, for a place where numba.cuda takes a float too."""
    return frame.cast(node, value, INT64, role)


def checked_step(frame: Frame, node: Node, step: ir.Expr, noun: str) -> ir.Expr:
    """Return the step of a slice or a range, refusing a constant 0.

    Under `debug`, a step that is not constant is checked at run time.
    """
    what = f"the step of a {noun} cannot be 0"
    if isinstance(step, ir.Const) and step.value == 0:
        raise frame.error(node, f"{what}.", "pass another step.")
    if frame.context.debug and not isinstance(step, ir.Const):
        frame.check(node, frame.truth(node, step), ir.Fault(ValueError, what))
    return step


def apply_indices(
    frame: Frame, node: Node, array: ArrayView, indices: Sequence[_Index]
) -> ArrayView:
    """Return the view that integers, slices, None and `...` select from `array`."""
    indices = _spelled_out(frame, node, array, list(indices))
    axes = iter(zip(array.shape, array.strides, strict=True))
    terms = []
    shape: list[ir.Expr] = []
    strides: list[ir.Expr] = []
    contiguous = array.type.contiguous
    for index in indices:
        if _static_index(index) is None:
            shape.append(ONE)
            strides.append(ZERO)
            contiguous = False
            continue
        extent, stride = next(axes)
        if isinstance(index, _Slice):
            contiguous &= index.step == ONE and (index == _WHOLE or not shape)
            start, length = _span(frame, index, extent)
            shape.append(length)
            strides.append(integer("mul", stride, index.step))
        else:
            contiguous &= not shape
            start = position(frame, node, index, extent)
        if start != ZERO:
            terms.append((start, stride))
    contiguous = (contiguous or not shape) and not array.type.loose
    kind = Array(array.type.item, len(shape), contiguous, array.type.loose)
    return ArrayView(kind, _moved(array.data, terms), tuple(shape), tuple(strides))


def _spelled_out(frame: Frame, node: Node, array: ArrayView, indices: list[_Index]) -> list[_Index]:
    """Return the indices with a whole slice for each axis that is left out or under `...`."""
    objects = [_static_index(index) for index in indices]
    given = sum(each is not None and each is not ... for each in objects)
    if given > array.type.ndim or objects.count(...) > 1:
        what = f"there are {len(indices)} indices, but this is {array.type}."
        raise frame.error(node, what, "give at most one index for each dimension.")
    at = objects.index(...) if ... in objects else len(objects)
    return [*indices[:at], *[_WHOLE] * (array.type.ndim - given), *indices[at + 1 :]]


def _moved(data: ir.Expr, terms: Sequence[tuple[ir.Expr, ir.Expr]]) -> ir.Expr:
    assert isinstance(data.type, ir.Pointer)
    return ir.Offset(data.type, data, tuple(terms)) if terms else data


def position(frame: Frame, node: Node, index: Value, extent: ir.Expr) -> ir.Expr:
    """Return an index counted from the start of its axis. Under `debug`, check its bounds."""
    index = frame.present(node, index)
    if index.type is BOOL:
        what = "an index must be an integer, but this is bool."
        raise frame.error(getattr(node, "slice", node), what, "convert it with int(...).")
    unsigned = isinstance(index.type, Scalar) and index.type.kind == "u"
    number = frame.integer(getattr(node, "slice", node), index, "an index")
    frame.positions.append(number)
    if frame.context.debug:
        number, extent = frame.share(number), frame.share(extent)
        counted = number if unsigned else integer("wrap", number, extent)
        inside = test("lt", convert(counted, UINT64), convert(extent, UINT64))
        fault = ir.Fault(IndexError, "index {} is out of bounds for an axis of size {}")
        frame.check(node, inside, fault, number, extent)
    if unsigned or (isinstance(number, ir.Const) and number.value >= 0):
        return number
    return integer("position", number, extent)


def _span(frame: Frame, part: _Slice, extent: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """Return where a slice starts on an axis of this extent, and its length."""
    if part == _WHOLE:
        return ZERO, extent
    start, stop = _ends(frame, part, frame.share(extent))
    return start, frame.share(values.steps_between(start, stop, part.step))


def _ends(frame: Frame, part: _Slice, extent: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """Return where a slice starts and stops on an axis of this extent."""
    if isinstance(part.step, ir.Const):
        forward: ir.Expr = values.TRUE if part.step.value > 0 else values.FALSE
    else:
        forward = frame.share(test("gt", part.step, ZERO))
    low = values.select(forward, ZERO, ir.Const(INT64, -1))
    high = values.select(forward, extent, integer("sub", extent, 1))

    def end(bound: ir.Expr | None, first: ir.Expr, second: ir.Expr) -> ir.Expr:
        if bound is None:
            return frame.share(values.select(forward, first, second))
        return frame.share(
            integer("max", integer("min", integer("wrap", bound, extent), high), low)
        )

    return end(part.start, low, high), end(part.stop, high, low)


def field(frame: Frame, node: Node, array: ArrayView, name: str) -> ArrayView:
    """Return the view of one field of a record or a structured array."""
    record = array.type.item
    fields: Mapping[str, Any] = (isinstance(record, Record) and record.dtype.fields) or {}
    if name not in fields:
        fix = f"choose among: {', '.join(map(str, fields))}." if fields else "index it by number."
        raise frame.error(node, f"{array.type} has no field {name!r}.", fix)
    dtype, offset = fields[name][:2]
    item = element_of(dtype.base)
    if item is None:
        what = f"a kernel cannot use the field {name!r}, of dtype {dtype}."
        raise frame.error(node, what, "give it a dtype of numbers, in the machine's byte order.")
    return part_of(frame, node, array, item, offset, dtype.shape)


def part_of(
    frame: Frame,
    node: Node,
    array: ArrayView,
    item: Scalar | Record,
    offset: int,
    shape: tuple[int, ...] = (),
) -> ArrayView:
    """Return the view of the `item` that lies `offset` bytes into each item of `array`.

    With `shape`, an array of such items lies there, and its axes come last.
    """
    frame.require(node, item)
    whole = array.type
    frame.subdivides |= bool(whole.ndim)
    aligned = offset % item.alignment == 0 and whole.item.alignment % item.alignment == 0
    loose = whole.loose or not aligned or bool(whole.ndim and whole.item.size % item.size)
    kind = Array(item, whole.ndim + len(shape), not (loose or whole.ndim), loose)
    unit = 1 if loose else item.size
    data: ir.Expr = ir.Cast(ir.Pointer(UINT8), array.data)
    data = ir.Cast(values.pointer_type(kind), _moved(data, [(ir.Const(INT64, offset), ONE)]))
    scale = 1 if whole.loose else whole.item.size // unit
    inner = tuple(ir.Const(INT64, extent) for extent in shape)
    strides = [integer("mul", stride, scale) for stride in array.strides]
    strides += [integer("mul", s, item.size // unit) for s in values.compact_strides(inner)]
    return ArrayView(kind, data, array.shape + inner, tuple(strides))


def read(frame: Frame, place: ArrayView) -> Value:
    """Load and return the number if `place` is a single number, and otherwise return the view."""
    if place.type.ndim or isinstance(place.type.item, Record):
        return place
    target = frame.temporary(place.type.item)
    frame.emit(ir.Load(target, place.data))
    return target


def behind_flat(value: Value) -> ArrayView | None:
    """Return the array, if a value is the `flat` of one that may not be contiguous."""
    is_flat = isinstance(value, TupleValue) and values.class_of(value.type) is np.flatiter
    return value.items[0] if is_flat else None  # type: ignore[union-attr, return-value]


def unraveled(frame: Frame, position: ir.Expr, shape: Sequence[ir.Expr]) -> list[ir.Expr]:
    """Return the index along each axis of the item that has this position in C order."""
    found = []
    for extent in reversed(shape[1:]):
        position = frame.share(position)
        found.append(frame.keep(integer("mod", position, extent)))
        position = integer("floordiv", position, extent)
    return [frame.keep(position), *reversed(found)][: len(shape)]


def flat_item(frame: Frame, array: ArrayView, position: ir.Expr) -> ArrayView:
    """Return the item that has this position in C order."""
    return functools.reduce(row, unraveled(frame, position, array.shape), array)


def row(array: ArrayView, index: ir.Expr) -> ArrayView:
    """Return `array[index]`, for an index that is known to be in bounds and not negative."""
    ndim = array.type.ndim - 1
    contiguous = (array.type.contiguous or not ndim) and not array.type.loose
    data = _moved(array.data, [(index, array.strides[0])])
    kind = replace(array.type, ndim=ndim, contiguous=contiguous)
    return ArrayView(kind, data, array.shape[1:], array.strides[1:])
