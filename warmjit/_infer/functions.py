"""Lowers calls of Python's and NumPy's functions: built-ins, casts, `math`, `cmath` and ufuncs."""

from __future__ import annotations

import ast
import cmath
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from warmjit._infer import attributes, ir, special_values, stores, values
from warmjit._infer.frame import Frame
from warmjit._infer.values import ArrayView, TupleValue, Value, convert
from warmjit._program.types import rules, ufuncs
from warmjit._program.types.model import (
    BFLOAT16,
    BOOL,
    COMPLEX64,
    COMPLEX128,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    PARTS,
    UINT64,
    Scalar,
    scalar_of,
)
from warmjit._program.vocabulary import at_run_time

#: Lowers a call of one function, given its positional arguments.
Handler = Callable[[Frame, ast.Call, list[Value]], Value]


def handler_for(function: Any) -> Handler | None:
    """Return the handler for calls of `function`, or None if kernels cannot call it."""
    if id(function) in _HANDLERS:
        return _HANDLERS[id(function)]
    if name := rules.operation_of(function):
        return functools.partial(operation, name)
    if ufuncs.is_ufunc(function):
        return functools.partial(_ufunc, function)
    if callable(function) and (to := scalar_of(function)):
        return functools.partial(cast, to)
    return None


def operation(name: str, frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    """Lower a call of a function that is the operation `name` in `rules`."""
    return frame.operate(node, name, *args)


def _single_argument(frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    """Return the argument of a function that takes exactly one."""
    if len(args) != 1:
        raise frame.error(node, "this function takes one argument.", "pass exactly one.")
    return args[0]


def cast(to: Scalar, frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    """Lower a call of a scalar type, such as `np.float32(x)`."""
    return frame.cast(node, _single_argument(frame, node, args), to)


def _at_run_time(frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    """Lower `at_run_time`, which hides a number's value from the optimizer."""
    number, kind = frame.number(node, _single_argument(frame, node, args), "the argument")
    return ir.Operation(kind, "at_run_time", (number,))


def _length(frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    value = _single_argument(frame, node, args)
    if isinstance(value, ArrayView) and value.shape:
        return value.shape[0]
    if isinstance(value, TupleValue):
        return ir.Const(INT64, len(value.items))
    raise frame.error(node, f"{value.type} has no length.", "pass an array or a tuple.")


def _extremum(name: str, frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    items = list(args[0].items) if len(args) == 1 and isinstance(args[0], TupleValue) else args
    numbers, kinds = frame.numbers(node, items)
    if not numbers or (items is args and len(args) == 1):
        raise frame.undefined(node, kinds)
    return functools.reduce(lambda a, b: frame.keep(frame.operate(node, name, a, b)), numbers)


def _round(frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    return frame.operate(node, "round_to" if len(args) == 2 else "round", *args)


def _numpy_round(frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    number, kind = frame.number(node, args[0] if args else values.NOTHING, "the argument")
    if kind.integral and len(args) == 1:
        return number
    return convert(frame.operate(node, "round_to", number, *(args[1:] or [values.ZERO])), kind)


def _limits(info: Any, frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    """Lower `np.finfo` or `np.iinfo`."""
    kind = scalar_of(values.known_value(_single_argument(frame, node, args)))
    if kind is None or kind is BFLOAT16 or kind.kind not in ("f" if info is np.finfo else "iu"):
        raise frame.undefined(node, [kind or args[0].type])
    return values.static(info(kind.dtype))


def _divmod(frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    numbers, kinds = frame.numbers(node, args)
    if len(numbers) == 2 and rules.unify(*kinds).kind == "f":
        numbers = [convert(n, rules.unify(kinds[0], kinds[1], frame.single)) for n in numbers]
    numbers = list(map(frame.share, numbers))
    return values.pack(frame.operate(node, name, *numbers) for name in ("floordiv", "mod"))


def _complex(frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    numbers, kinds = frame.numbers(node, args)
    if len(numbers) not in (1, 2) or (len(numbers) == 2 and PARTS.keys() & kinds):
        raise frame.undefined(node, kinds)
    narrow = all(kind is FLOAT32 or kind.half for kind in kinds)
    narrow |= frame.single and not {FLOAT64, COMPLEX128} & {*kinds}
    kind = COMPLEX64 if narrow else COMPLEX128
    if len(numbers) == 1:
        return convert(numbers[0], kind)
    return ir.Operation(kind, "complex", tuple(convert(n, PARTS[kind]) for n in numbers))


def _split(parts: tuple[str, str], frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    """Lower `math.frexp` or `math.modf`. `parts` names the operation for each result."""
    number, given = frame.number(node, _single_argument(frame, node, args), "the argument")
    signature = rules.resolve("sqrt", given, single=frame.single)
    if signature is None:
        raise frame.undefined(node, [given])
    real = signature.result
    number = frame.share(convert(number, real))
    return values.pack(
        ir.Operation(INT32 if p == "exponent" else real, p, (number,)) for p in parts
    )


def _logarithm(frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    if len(args) != 2:
        return frame.operate(node, "log", *args)
    return frame.operate(node, "truediv", *(frame.operate(node, "log", arg) for arg in args))


def _cmath(name: str, frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    numbers, kinds = frame.numbers(node, args)
    counts = {"log": (1, 2), "rect": (2,)}.get(name, (1,))
    if len(numbers) not in counts or (name == "rect" and PARTS.keys() & kinds):
        raise frame.undefined(node, kinds)
    kind = ufuncs.complex_for(name, *kinds, single=frame.single)
    real = PARTS[kind]
    if name == "rect":
        parts = tuple(frame.share(convert(number, real)) for number in numbers)
        return special_values.corrected(frame, node, ir.Operation(kind, name, parts))
    operands = [frame.share(convert(number, kind)) for number in numbers]
    if name == "polar":
        return values.pack(ir.Operation(real, part, (*operands,)) for part in ("abs", "phase"))
    result = BOOL if name.startswith("is") else real if name == "phase" else kind
    operations = (ir.Operation(result, name, (operand,)) for operand in operands)
    results = [special_values.corrected(frame, node, each) for each in operations]
    return results[0] if len(results) == 1 else ir.Operation(kind, "truediv", (*results,))


def _part(name: str, frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    """Lower `np.real` or `np.imag`, as a read of the attribute `name`."""
    read = ast.copy_location(ast.Attribute(node.func, name), node)
    return attributes.attribute(frame, read, _single_argument(frame, node, args))


def _ufunc(function: np.ufunc, frame: Frame, node: ast.Call, args: list[Value]) -> Value:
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
        return values.test(word, *(convert(number, BOOL) for number in numbers))
    if name == "square":
        name, numbers = "mul", numbers * 2
    if name == "reciprocal" and not loop.integral:
        name, numbers = "truediv", [convert(values.ONE, loop), *numbers]
    if loop.kind in "fc":
        if name == "conjugate" and loop.kind == "f":
            return numbers[0]
        return special_values.corrected(frame, node, ir.Operation(result, name, tuple(numbers)))
    return convert(_on_integers(frame, node, name, numbers, loop), result)


def _compare_exactly(frame: Frame, node: ast.Call, name: str, numbers: list[ir.Expr]) -> ir.Expr:
    """Compare an int64 with a uint64, without rounding either to a float.

    A negative number is the lesser. Otherwise both are compared as unsigned.
    """
    numbers = list(map(frame.share, numbers))
    signed = next(number for number in numbers if number.type is INT64)
    ranks = (values.ZERO if number is signed else values.ONE for number in numbers)
    unsigned = values.test(name, *(convert(number, UINT64) for number in numbers))
    return values.select(
        values.test("lt", signed, values.ZERO), values.test(name, *ranks), unsigned
    )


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
    if name in ("lshift", "rshift"):  # Unlike the operators, these can shift all bits out.
        inside = values.test("lt", convert(numbers[1], UINT64), ir.Const(UINT64, loop.bits))
        shifted = frame.operate(node, name, *numbers)
        past = (
            values.ZERO
            if name == "lshift" or loop.kind == "u"
            else frame.operate(node, name, numbers[0], ir.Const(INT64, 63))
        )
        return values.select(inside, convert(shifted, loop), convert(past, loop))
    name = {"maximum": "max", "fmax": "max", "minimum": "min", "fmin": "min"}.get(name, name)
    return frame.operate(node, name, *numbers)


_OPERATORS = [*rules.OPERATORS.values(), "abs"]
_FUNCTIONS: list[tuple[Any, Handler]] = [
    (at_run_time, _at_run_time),
    (len, _length),
    (round, _round),
    *((each, _numpy_round) for each in (np.round, np.around)),
    *((each, functools.partial(_limits, each)) for each in (np.finfo, np.iinfo)),
    *((getattr(operator, name), functools.partial(operation, name)) for name in _OPERATORS),
    *(
        (getattr(operator, f"i{name.rstrip('_')}"), functools.partial(operation, name))
        for name in _OPERATORS
        if hasattr(operator, f"i{name.rstrip('_')}")
    ),
    (divmod, _divmod),
    (complex, _complex),
    (math.log, _logarithm),
    (math.frexp, functools.partial(_split, ("significand", "exponent"))),
    (math.modf, functools.partial(_split, ("fraction", "trunc"))),
    *((each, functools.partial(_extremum, each.__name__)) for each in (min, max)),
    *((each, functools.partial(_part, each.__name__)) for each in (np.real, np.imag)),
    *((getattr(cmath, name), functools.partial(_cmath, name)) for name in ufuncs.CMATH),
    *(
        (getattr(math, name), functools.partial(operation, f"gpu_{name}"))
        for name in ("fmod", "remainder", "ldexp", "cbrt")
    ),
]
_HANDLERS = {id(function): handler for function, handler in _FUNCTIONS}
