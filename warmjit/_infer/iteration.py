"""Lowers what a `for` loop runs over to the range of one counter."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from warmjit._infer import expressions, indexing, ir, ranges, values
from warmjit._infer.calls import lower_all
from warmjit._infer.frame import Frame
from warmjit._infer.values import ONE, ZERO, ArrayView, TupleValue, Value, convert, integer
from warmjit._program.types.model import INT64, UINT64, Scalar
from warmjit._specialize.calls import is_prange


class Iteration(NamedTuple):
    """The range of a loop's counter, and a function that gives the item for each of its values."""

    start: ir.Expr
    stop: ir.Expr
    step: ir.Expr
    read: Callable[[ir.Expr], Value]


def iterations(frame: Frame, node: ast.expr) -> list[Iteration]:
    """Lower what a loop runs over. A tuple of mixed types gives an iteration for each item."""
    found = _lowered(frame, node)
    if isinstance(found, Iteration):
        return [found]
    return [_upto(ONE, lambda _, item=item: item) for item in found.items]  # type: ignore[misc]


def _lowered(frame: Frame, node: ast.expr) -> Iteration | TupleValue:
    """Lower a value that has items, or a call that can appear only as what a loop runs over.

    A tuple that is empty or has mixed types is returned as it is.
    """
    function = frame.values.get(node.func) if isinstance(node, ast.Call) else None
    if isinstance(node, ast.Call) and node not in frame.values:
        if function is enumerate or function is zip or function is reversed:
            return _derived(frame, node, function)
        if is_prange(function) and not node.keywords:
            return _over(frame, node, ranges.make(frame, node, lower_all(frame, node.args)))
        if function is np.ndindex or function is np.ndenumerate:
            return _by_index(frame, node, with_items=function is np.ndenumerate)
    if isinstance(node, ast.List):  # Nothing can change this list, so it counts as a tuple.
        return _over(frame, node, values.pack(lower_all(frame, node.elts)))
    return _over(frame, node, frame.lower(node))


def _over(frame: Frame, node: ast.expr, value: Value) -> Iteration | TupleValue:
    items = frame.save(frame.present(node, value))
    if ranges.is_range(items):
        return _range(frame, items)
    if isinstance(items, ArrayView) and items.shape:
        array = items
        return _upto(array.shape[0], lambda n: indexing.read(frame, indexing.row(array, n)))
    if whole := indexing.behind_flat(items):
        size = frame.keep(values.product(whole.shape))
        return _upto(size, lambda n: indexing.read(frame, indexing.flat_item(frame, whole, n)))
    if values.is_tuple(items):
        if not (pack := values.as_uniform(items)):
            return items
        return _upto(
            ir.Const(INT64, len(pack.items)), lambda n: expressions.pick(frame, node, pack, n)
        )
    fix = "loop over a range, an array or a tuple."
    raise frame.error(node, f"a kernel cannot loop over {items.type}.", fix)


def _upto(length: ir.Expr, read: Callable[[ir.Expr], Value]) -> Iteration:
    return Iteration(ZERO, length, ONE, read)


def _range(frame: Frame, span: Value) -> Iteration:
    start, stop, step = values.leaves(span)
    # The bounds have become floats if a signed and an unsigned range have met in one variable.
    counter = start.type if isinstance(start.type, Scalar) and start.type.integral else INT64
    may_be_negative = step.type is INT64 and not (isinstance(step, ir.Const) and step.value > 0)
    start, stop, step = (frame.keep(convert(each, counter)) for each in (start, stop, step))
    frame.positions += [start, stop, step]
    if counter is UINT64 and may_be_negative:  # An unsigned counter cannot count down.
        return _from_zero(frame, Iteration(start, stop, step, lambda n: n))
    return Iteration(start, stop, step, lambda n: n)


def _by_index(frame: Frame, node: ast.Call, with_items: bool) -> Iteration:
    """Lower `np.ndindex`, or with `with_items`, `np.ndenumerate`."""
    args = [frame.save(frame.present(node, each)) for each in lower_all(frame, node.args)]
    array = args[0] if len(args) == 1 and isinstance(args[0], ArrayView) else None
    if node.keywords or with_items != bool(array):
        usage = "write np.ndindex(shape) or np.ndenumerate(array)."
        raise frame.error(node, "this call has the wrong arguments.", usage)
    given = args[0].items if len(args) == 1 and values.is_tuple(args[0]) else args
    extents = array.shape if array else [frame.integer(node, x, "an extent") for x in given]
    shape = [frame.keep(integer("max", extent, 0)) for extent in extents]
    frame.positions += shape

    def read(position: ir.Expr) -> Value:
        index = indexing.unraveled(frame, position, shape)
        if not array:
            return values.pack(index)
        item = indexing.read(frame, functools.reduce(indexing.row, index, array))
        return values.pack([values.pack(index), item])

    return _upto(frame.keep(values.product(shape)), read)


def _numbered(frame: Frame, node: ast.expr) -> list[Iteration]:
    """Lower one argument of a call such as `zip`, or each that a `*` stands for."""
    if isinstance(node, ast.Starred):
        found = [_over(frame, node, each) for each in lower_all(frame, [node])]
    else:
        found = [_lowered(frame, node)]
    for each in found:
        if isinstance(each, TupleValue):
            what = f"the items of {each.type} do not have one type."
            raise frame.error(node, what, "loop over the tuple itself, or give its items one type.")
    return [_from_zero(frame, each) for each in found if isinstance(each, Iteration)]


def _from_zero(frame: Frame, inner: Iteration) -> Iteration:
    """Return an iteration over the same items, whose counter goes up from 0 in steps of 1."""
    if (inner.start, inner.step) == (ZERO, ONE):
        return inner._replace(stop=frame.keep(integer("max", inner.stop, 0)))
    start, stop, step = (convert(bound, INT64) for bound in (inner.start, inner.stop, inner.step))
    kind = inner.start.type
    assert isinstance(kind, Scalar)
    return _upto(
        frame.keep(values.steps_between(start, stop, step)),
        lambda n: inner.read(convert(integer("add", start, integer("mul", n, step)), kind)),
    )


def _derived(frame: Frame, node: ast.Call, function: object) -> Iteration:
    """Lower `enumerate`, `zip` or `reversed`."""
    count = 1 if function is enumerate else len(node.args)
    columns = [column for arg in node.args[:count] for column in _numbered(frame, arg)]
    starts = [*node.args[count:], *(k.value for k in node.keywords if k.arg == "start")]
    is_all_used = len(starts) == len(node.args[count:]) + len(node.keywords)
    is_too_many = len(starts) > (function is enumerate) or (columns[1:] and function is not zip)
    if not columns or is_too_many or not is_all_used:
        usage = "write enumerate(items, start), zip(first, second) or reversed(items)."
        raise frame.error(node, "this call has the wrong arguments.", usage)
    first = columns[0]
    if function is reversed:
        last = integer("sub", first.stop, 1)
        return _upto(first.stop, lambda n: first.read(frame.keep(integer("sub", last, n))))
    if function is enumerate:
        given = frame.lower(starts[0]) if starts else ZERO
        start = frame.keep(frame.integer(node, given, "`start`"))
        return _upto(first.stop, lambda n: values.pack([integer("add", n, start), first.read(n)]))
    length = first.stop
    for column in columns[1:]:
        length = frame.keep(integer("min", length, column.stop))
    return _upto(length, lambda n: values.pack([column.read(n) for column in columns]))
