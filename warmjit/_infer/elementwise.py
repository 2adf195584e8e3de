"""Lowers calls of NumPy's ufuncs."""

from __future__ import annotations

import ast
import math

import numpy as np

from warmjit._infer import ir, special_values, stores, values
from warmjit._infer.frame import Frame
from warmjit._infer.values import ArrayView, Value, convert, select, test
from warmjit._program.types import rules, ufuncs
from warmjit._program.types.model import BOOL, INT64, PARTS, UINT64, Scalar

#: For each ufunc that picks one of two numbers, the comparison under which it picks the first.
_PICKS_FIRST = {"maximum": "ge", "fmax": "ge", "minimum": "le", "fmin": "le"}


def lower_ufunc(function: np.ufunc, frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    """Lower a ufunc on numbers, or on arrays if the last argument is an array for the result."""

    def apply(items: list[Value]) -> Value:
        return _on_numbers(function, frame, node, items)

    if len(args) == function.nin + 1 and isinstance(out := args[-1], ArrayView):
        stores.for_each(frame, node, out, args[:-1], apply)
        return out
    if any(isinstance(arg, ArrayView) for arg in args):
        fix = "pass an array for the result as the last argument, or work on single elements."
        raise frame.error(node, "a kernel cannot allocate an array for this result.", fix)
    return apply(args)


def _on_numbers(function: np.ufunc, frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    """Lower a ufunc on single numbers, in the types that NumPy would choose."""
    numbers, kinds = frame.numbers(node, args)
    signature = ufuncs.resolve_ufunc(function.__name__, *kinds, single=frame.single)
    if signature is None or len(numbers) != function.nin:
        raise frame.undefined(node, kinds)
    name = ufuncs.UFUNCS[function.__name__][0]
    loop, result = signature.operands[0], signature.result
    if set(kinds) == {INT64, UINT64} and result is BOOL and name in rules.COMPARISONS:
        return _compare_exactly(frame, node, name, numbers)
    numbers = [frame.share(convert(number, loop)) for number in numbers]
    if name.startswith("logical"):
        word = {"and": "and", "or": "or", "xor": "ne", "not": "not"}[name.removeprefix("logical_")]
        return test(word, *(convert(number, BOOL) for number in numbers))
    if name == "square":
        name, numbers = "mul", numbers * 2
    if name == "reciprocal" and not loop.integral:
        name, numbers = "truediv", [convert(values.ONE, loop), *numbers]
    if loop.kind in "fc":
        return _on_inexact(frame, node, name, numbers, signature)
    return convert(_on_integers(frame, node, name, numbers, loop), result)


def _on_inexact(
    frame: Frame, node: ast.Call, name: str, numbers: list[ir.Expr], signature: rules.Signature
) -> ir.Expr:
    """Lower a ufunc on floats or complex numbers, which all have the same type."""
    loop, result = signature.operands[0], signature.result
    if name == "conjugate" and loop.kind == "f":
        return numbers[0]
    if name in ("fmax", "fmin") or (name in _PICKS_FIRST and loop in PARTS):
        first, second = numbers
        is_nan = test("isnan", second if name in ("fmax", "fmin") else first)
        return select(test("or", is_nan, _compare(_PICKS_FIRST[name], numbers)), first, second)
    if name in ("lt", "le", "gt", "ge"):
        return _compare(name, numbers)
    if name == "log2" and loop in PARTS:
        natural = frame.share(_on_inexact(frame, node, "log", numbers, signature))
        scale = ir.Const(PARTS[loop], 1 / math.log(2))
        parts = (ir.Operation(PARTS[loop], "mul", (part, scale)) for part in _parts(natural))
        return ir.Operation(loop, "complex", tuple(parts))
    return special_values.corrected(frame, node, ir.Operation(result, name, tuple(numbers)))


def _parts(number: ir.Expr) -> list[ir.Expr]:
    assert isinstance(number.type, Scalar)
    return [ir.Operation(PARTS[number.type], part, (number,)) for part in ("real", "imag")]


def _compare(name: str, numbers: list[ir.Expr]) -> ir.Expr:
    """Order two floats, or two complex numbers by their real parts first. A NaN is unordered."""
    if numbers[0].type not in PARTS:
        return test(name, *numbers)
    reals, imaginaries = zip(*map(_parts, numbers), strict=True)
    has_nan = test("or", *(test("isnan", part) for part in imaginaries))
    by_real = test("and", test("not", has_nan), test(name, *reals))
    return select(test("eq", *reals), test(name, *imaginaries), by_real)


def _compare_exactly(frame: Frame, node: ast.Call, name: str, numbers: list[ir.Expr]) -> ir.Expr:
    """Compare an int64 with a uint64, without rounding either to a float.

    A negative number is the lesser. Otherwise both are compared as unsigned.
    """
    numbers = list(map(frame.share, numbers))
    signed = next(number for number in numbers if number.type is INT64)
    ranks = (values.ZERO if number is signed else values.ONE for number in numbers)
    unsigned = test(name, *(convert(number, UINT64) for number in numbers))
    return select(test("lt", signed, values.ZERO), test(name, *ranks), unsigned)


def _on_integers(
    frame: Frame, node: ast.Call, name: str, numbers: list[ir.Expr], loop: Scalar
) -> ir.Expr:
    """Lower a ufunc on integers or bools, which all have the type `loop`."""
    if name in ("floor", "ceil", "trunc", "conjugate") or (name == "abs" and loop is BOOL):
        return numbers[0]
    if name in ("isnan", "isinf", "isfinite"):
        return ir.Const(BOOL, name == "isfinite")
    if name in ("sign", "fmod", "reciprocal"):
        return ir.Operation(loop, name, tuple(numbers))
    name = {"maximum": "max", "fmax": "max", "minimum": "min", "fmin": "min"}.get(name, name)
    return frame.operate(node, name, *numbers)
