"""Lowers what a `for` loop runs over to the range of one counter."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import NamedTuple

from warmjit._infer import expressions, indexing, ir, values
from warmjit._infer.calls import lower_all
from warmjit._infer.frame import Frame
from warmjit._infer.values import ONE, ZERO, ArrayView, TupleValue, Value, convert, integer
from warmjit._program.types import rules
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


def _iteration(frame: Frame, node: ast.expr) -> Iteration:
    found = _lowered(frame, node)
    if isinstance(found, TupleValue):
        what = f"the items of {found.type} do not have one type."
        raise frame.error(node, what, "loop over the tuple itself, or give its items one type.")
    return found


def _lowered(frame: Frame, node: ast.expr) -> Iteration | TupleValue:
    """Lower a range, an array, a tuple, or an `enumerate`, `zip` or `reversed` of those.

    A tuple that is empty or has mixed types is returned as it is.
    """
    if type(known := frame.values.get(node)) is range:
        start, stop, step = (ir.Const(INT64, n) for n in (known.start, known.stop, known.step))
        return Iteration(start, stop, step, lambda n: n)
    function = frame.values.get(node.func) if isinstance(node, ast.Call) else None
    if isinstance(node, ast.Call) and node not in frame.values:
        if function is range or is_prange(function):
            return _range(frame, node)
        if function is enumerate or function is zip or function is reversed:
            return _derived(frame, node, function)
    # Nothing can change a list that is written out here, so it counts as a tuple.
    items = (
        values.pack(lower_all(frame, node.elts))
        if isinstance(node, ast.List)
        else frame.lower(node)
    )
    items = frame.save(frame.present(node, items))
    if isinstance(items, ArrayView) and items.shape:
        array = items
        return _upto(array.shape[0], lambda n: indexing.read(frame, indexing.row(array, n)))
    if isinstance(items, TupleValue) and not values.class_of(items.type):
        if not (pack := values.as_uniform(items)):
            return items
        return _upto(
            ir.Const(INT64, len(pack.items)), lambda n: expressions.pick(frame, node, pack, n)
        )
    fix = "loop over a range, an array or a tuple."
    raise frame.error(node, f"a kernel cannot loop over {items.type}.", fix)


def _upto(length: ir.Expr, read: Callable[[ir.Expr], Value]) -> Iteration:
    return Iteration(ZERO, length, ONE, read)


def _range(frame: Frame, node: ast.Call) -> Iteration:
    given = [frame.present(node, each) for each in lower_all(frame, node.args)]
    kinds = [b.type for b in given if isinstance(b.type, Scalar) and b.type.kind in "biu"]
    signature = rules.resolve("range", *kinds) if len(kinds) == len(given) else None
    if signature is None or node.keywords:
        got = ", ".join(str(bound.type) for bound in given)
        what = f"`range` takes one to three integers, but got ({got})."
        raise frame.error(node, what, frame.integer_fix())
    counter = signature.result
    bounds = [frame.keep(frame.cast(node, bound, counter)) for bound in given]
    frame.positions += bounds
    start, stop = (ir.Const(counter, 0), bounds[0]) if len(bounds) == 1 else bounds[:2]
    step = bounds[2] if len(bounds) == 3 else ir.Const(counter, 1)
    step = indexing.checked_step(frame, node, step, "range")
    is_signed = len(given) == 3 and kinds[2].kind == "i"
    may_be_negative = is_signed and not (isinstance(step, ir.Const) and INT64.holds(step.value))
    if counter is UINT64 and may_be_negative:  # An unsigned counter cannot count down.
        return _from_zero(frame, Iteration(start, stop, step, lambda n: n))
    return Iteration(start, stop, step, lambda n: n)


def _numbered(frame: Frame, node: ast.expr) -> Iteration:
    return _from_zero(frame, _iteration(frame, node))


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
    args = list(node.args)
    if function is enumerate:
        args += [keyword.value for keyword in node.keywords if keyword.arg == "start"]
    most = 2 if function is enumerate else 1 if function is reversed else len(args)
    if not node.args or len(args) > most or len(args) < len(node.args) + len(node.keywords):
        usage = "write enumerate(items, start), zip(first, second) or reversed(items)."
        raise frame.error(node, "this call has the wrong arguments.", usage)
    first = _numbered(frame, args[0])
    if function is reversed:
        last = integer("sub", first.stop, 1)
        return _upto(first.stop, lambda n: first.read(frame.keep(integer("sub", last, n))))
    if function is enumerate:
        start = (
            frame.keep(frame.integer(node, frame.lower(args[1]), "`start`")) if args[1:] else ZERO
        )
        return _upto(first.stop, lambda n: values.pack([integer("add", n, start), first.read(n)]))
    columns = [first, *(_numbered(frame, arg) for arg in args[1:])]
    length = first.stop
    for column in columns[1:]:
        length = frame.keep(integer("min", length, column.stop))
    return _upto(length, lambda n: values.pack([column.read(n) for column in columns]))
