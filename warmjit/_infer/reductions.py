"""Lowers `sum`, `min`, `max` and the other reductions of an array."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable
from dataclasses import replace

from warmjit._infer import indexing, ir, sweeps, values
from warmjit._infer.frame import Frame
from warmjit._infer.values import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    ArrayView,
    TupleValue,
    Value,
    convert,
    integer,
    test,
)
from warmjit._program.types import rules
from warmjit._program.types.model import BOOL, COMPLEX128, FLOAT32, FLOAT64, INT64, UINT64, Scalar

#: The reductions that are methods of an array, and those that are functions of NumPy.
METHODS = ("sum", "prod", "mean", "min", "max", "any", "all", "var", "std", "argmin", "argmax")
NAMES = (*METHODS, "count_nonzero", "nansum", "nanprod", "nanmean", "nanmin", "nanmax")
_EMPTY = ir.Fault(ValueError, "an empty array has no least or greatest item")

#: Gives the next value of an accumulator, from its present value and an item.
_Step = Callable[[ir.Expr, ir.Expr], ir.Expr]


def of_array(name: str, frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    """Lower one of NumPy's reductions, over all the items of an array."""
    if len(args) == 1 and isinstance(args[0].type, Scalar) and name in ("min", "max"):
        return args[0]
    array, item = _operand(frame, node, args)
    skips_nan, name = name.startswith("nan") and item.kind in "fc", name.removeprefix("nan")
    if name in ("any", "all"):
        word, start = ("or", FALSE) if name == "any" else ("and", TRUE)
        return _fold(frame, node, array, start, lambda a, b: test(word, a, convert(b, BOOL)))
    if name in ("min", "max"):
        return _extremum(frame, node, array, name, "skip" if skips_nan else "keep")
    if name in ("argmin", "argmax"):
        return _position(frame, node, array, name.removeprefix("arg"))
    if name == "count_nonzero":
        return _fold(frame, node, array, ZERO, _count_if_true)
    if name in ("var", "std"):
        variance = _variance(frame, node, array)
        return variance if name == "var" else frame.operate(node, "sqrt", variance)
    total = item if item.kind in "fc" else UINT64 if item.kind == "u" else INT64
    if name == "mean" and (skips_nan or total.integral):
        total = rules.unify(item, FLOAT32 if frame.single else FLOAT64, frame.single)

    def accumulate(operation: str, start: ir.Expr, term: Callable[[ir.Expr], ir.Expr]) -> ir.Expr:
        def step(so_far: ir.Expr, number: ir.Expr) -> ir.Expr:
            result = frame.operate(node, operation, so_far, term(number))
            return values.select(test("isnan", number), so_far, result) if skips_nan else result

        return _fold(frame, node, array, start, step)

    operation, start = ("mul", ONE) if name == "prod" else ("add", ZERO)
    result = accumulate(operation, convert(start, total), lambda number: convert(number, total))
    if name != "mean":
        return result
    count = accumulate("add", ZERO, lambda _: ONE) if skips_nan else values.product(array.shape)
    return ir.Operation(total, "truediv", (result, convert(count, total)))


def built_in_sum(frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    """Lower Python's `sum` of a tuple or of a one-dimensional array."""
    items, start = [*args, ZERO][:2] if 1 <= len(args) <= 2 else (values.NOTHING, ZERO)
    first, kind = frame.number(node, start, "the start")
    if isinstance(items, TupleValue):
        numbers = frame.numbers(node, items.items)[0]
        sums = itertools.accumulate(
            numbers, lambda a, b: frame.keep(frame.operate(node, "add", a, b)), initial=first
        )
        return list(sums)[-1]
    array, item = _operand(frame, node, [items], is_iterated=True)
    signature = rules.resolve("add", kind, item, single=frame.single)
    assert signature
    first = convert(first, rules.unify(kind, signature.result, frame.single))
    return _fold(frame, node, array, first, lambda a, b: frame.operate(node, "add", a, b))


def built_in_extremum(name: str, frame: Frame, node: ast.Call, array: ArrayView) -> Value:
    """Lower Python's `min` or `max` of a one-dimensional array."""
    return _extremum(frame, node, _operand(frame, node, [array], is_iterated=True)[0], name, None)


def contains(frame: Frame, node: ast.expr, array: ArrayView, wanted: Value) -> ir.Expr:
    """Lower `wanted in array`."""

    def step(is_found: ir.Expr, number: ir.Expr) -> ir.Expr:
        return test("or", is_found, frame.operate(node, "eq", number, wanted))

    return _fold(frame, node, _operand(frame, node, [array])[0], FALSE, step)


def _operand(
    frame: Frame, node: ast.expr, args: list[Value], is_iterated: bool = False
) -> tuple[ArrayView, Scalar]:
    array = frame.save(frame.present(node, args[0])) if len(args) == 1 else None
    if not (isinstance(array, ArrayView) and isinstance(array.type.item, Scalar)):
        what = "in a kernel, this takes one array of numbers, and no axis."
        raise frame.error(node, what, "pass a view of the items to reduce, or write a loop.")
    if is_iterated and array.type.ndim != 1:
        raise frame.error(node, f"this cannot take {array.type}.", "use the array's own method.")
    return array, array.type.item


def _extremum(frame: Frame, node: ast.Call, array: ArrayView, name: str, nan: str | None) -> Value:
    """Find the least or the greatest item. `nan` says whether to "keep" or to "skip" a NaN."""
    item = array.type.item
    assert isinstance(item, Scalar)
    frame.expect(node, test("gt", values.product(array.shape), ZERO), _EMPTY)
    first = indexing.read(frame, ArrayView(replace(array.type, ndim=0), array.data, (), ()))

    def step(best: ir.Expr, number: ir.Expr) -> ir.Expr:
        result = frame.operate(node, name, best, number)
        if nan is None or item.kind != "f":
            return result
        return values.select(test("isnan", best if nan == "skip" else number), number, result)

    return _fold(frame, node, array, values.leaves(first)[0], step)


def _position(frame: Frame, node: ast.Call, array: ArrayView, name: str) -> Value:
    """Find the first place, in C order, of the least or the greatest item, or of a NaN."""
    best, size = _extremum(frame, node, array, name, "keep"), values.product(array.shape)
    found = ir.Var(INT64, f"found {frame.temporary(INT64).name}")
    frame.emit(ir.Assign(found, size))

    def step(index: ir.Expr, number: ir.Expr) -> ir.Expr:
        is_best = test("or", frame.operate(node, "eq", number, best), test("ne", number, number))
        frame.emit(ir.Assign(found, values.select(is_best, integer("min", found, index), found)))
        return integer("add", index, 1)

    _fold(frame, node, array, ZERO, step)
    return frame.keep(found)


def _count_if_true(count: ir.Expr, number: ir.Expr) -> ir.Expr:
    return integer("add", count, convert(convert(number, BOOL), INT64))


def _variance(frame: Frame, node: ast.Call, array: ArrayView) -> ir.Expr:
    """Return the mean square of the distances from the mean. As in numba, it adds in float64."""
    mean = frame.save(of_array("mean", frame, node, [array]))
    is_single = frame.single and array.type.item not in (FLOAT64, COMPLEX128)
    total = FLOAT32 if is_single else FLOAT64

    def step(so_far: ir.Expr, number: ir.Expr) -> ir.Expr:
        distance = frame.keep(frame.operate(node, "abs", frame.operate(node, "sub", number, mean)))
        return frame.operate(node, "add", so_far, frame.operate(node, "mul", distance, distance))

    squares = _fold(frame, node, array, convert(ZERO, total), step)
    return ir.Operation(total, "truediv", (squares, convert(values.product(array.shape), total)))


def _fold(frame: Frame, node: ast.expr, array: ArrayView, start: ir.Expr, step: _Step) -> ir.Expr:
    """Emit loops that apply `step` to each item, and return the accumulator's last value."""
    kind = start.type
    assert isinstance(kind, Scalar)
    # A temporary cannot carry a value from one iteration to the next.
    accumulator = ir.Var(kind, f"total {frame.temporary(kind).name}")
    frame.emit(ir.Assign(accumulator, start))

    def visit(views: list[ArrayView]) -> None:
        (number,) = values.leaves(indexing.read(frame, views[0]))
        frame.emit(ir.Assign(accumulator, convert(step(accumulator, number), kind)))

    sweeps.sweep(frame, node, [array], visit)
    return frame.keep(accumulator)
