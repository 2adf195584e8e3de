"""Lowers `range` objects, which are instances with the attributes `start`, `stop` and `step`."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from warmjit._infer import indexing, ir, values
from warmjit._infer.frame import Frame
from warmjit._infer.values import ONE, ZERO, TupleValue, Value, convert, integer, test
from warmjit._program.types import rules
from warmjit._program.types.model import INT64, UINT64, Scalar


def make(frame: Frame, node: ast.expr, args: Sequence[Value]) -> TupleValue:
    """Lower a call of `range`. As in numba.cuda, a float is truncated to an integer."""
    given = [frame.present(node, each) for each in args]
    kinds = [each.type for each in given if isinstance(each.type, Scalar)]
    signature = rules.resolve("range", *kinds) if len(kinds) == len(given) else None
    if signature is None:
        got = ", ".join(str(bound.type) for bound in given)
        what = f"`range` takes one to three real numbers, but got ({got})."
        raise frame.error(node, what, "write range(stop) or range(start, stop, step).")
    counter = signature.result
    ends = [frame.cast(node, each, counter) for each in [ZERO, *given[:2]][-2:]]
    # The step keeps its sign, so that unsigned bounds can count down.
    is_signed = counter is UINT64 and kinds[2:] and kinds[2].kind in "if"
    step = frame.keep(frame.cast(node, [*given[2:], ONE][0], INT64 if is_signed else counter))
    step = indexing.checked_step(frame, node, step, "range")
    return values.instance(range, start=ends[0], stop=ends[1], step=step)


def is_range(value: Value) -> bool:
    """Whether a value is a `range`."""
    return values.class_of(value.type) is range


def length(frame: Frame, span: Value) -> ir.Expr:
    """Return the number of items in a range."""
    return values.steps_between(*_bounds(frame, span))


def contains(frame: Frame, node: ast.expr, span: Value, item: Value) -> ir.Expr:
    """Lower `item in span`."""
    start, stop, step = _bounds(frame, span)
    number = frame.share(frame.integer(node, item, "what is looked for in a range"))
    rising = test("and", test("le", start, number), test("lt", number, stop))
    falling = test("and", test("ge", start, number), test("gt", number, stop))
    is_on_step = test("eq", integer("mod", integer("sub", number, start), step), ZERO)
    return test("and", values.select(test("gt", step, ZERO), rising, falling), is_on_step)


def _bounds(frame: Frame, span: Value) -> list[ir.Expr]:
    return [frame.share(convert(bound, INT64)) for bound in values.leaves(span)]
