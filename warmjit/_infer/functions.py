"""Lowers calls of Python's and NumPy's functions: built-ins, casts, `math` and `cmath`."""

from __future__ import annotations

import ast
import cmath
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from warmjit._infer import (
    attributes,
    classes,
    elementwise,
    indexing,
    ir,
    ranges,
    reductions,
    special_values,
    values,
)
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
    if name := rules.operation_of(function, kernel=True):
        return functools.partial(operation, name)
    if ufuncs.is_ufunc(function):
        return functools.partial(elementwise.lower_ufunc, function)
    if callable(function) and (to := scalar_of(function)):
        return functools.partial(cast, to)
    return None


def takes_none(function: Any) -> bool:
    """Whether None is a proper argument for a function that has a handler."""
    return any(function is each for each in (slice, isinstance, bool, operator.not_))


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
    value = frame.present(node, _single_argument(frame, node, args))
    if isinstance(value, ArrayView) and value.shape:
        return value.shape[0]
    if values.is_tuple(value):
        return ir.Const(INT64, len(value.items))
    if ranges.is_range(value):
        return ranges.length(frame, value)
    if array := indexing.behind_flat(value):
        return values.product(array.shape)
    raise frame.error(node, f"{value.type} has no length.", "pass an array or a tuple.")


def _tuple(frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    value = frame.present(node, _single_argument(frame, node, args))
    if not values.is_tuple(value):
        what = f"the length of a tuple must be known while compiling, but this is {value.type}."
        raise frame.error(node, what, "write out the items, as in (x[0], x[1]).")
    return values.pack(value.items)


def _as_array(frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    value = frame.present(node, _single_argument(frame, node, args))
    if not isinstance(value, ArrayView):
        what = f"a kernel cannot make an array from {value.type}."
        raise frame.error(node, what, "fill a gpu.local.array(size, dtype).")
    return value


def _extremum(name: str, frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    if len(args) == 1 and isinstance(args[0], ArrayView):
        return reductions.built_in_extremum(name, frame, node, args[0])
    items = list(args[0].items) if len(args) == 1 and isinstance(args[0], TupleValue) else args
    numbers, kinds = frame.numbers(node, items)
    if not numbers or (items is args and len(args) == 1):
        raise frame.undefined(node, kinds)
    if items is args and rules.skips_nan(name, kinds):
        kind = rules.unify(kinds[0], kinds[1])
        return ir.Operation(kind, f"f{name}", tuple(convert(each, kind) for each in numbers))
    return functools.reduce(lambda a, b: frame.keep(frame.operate(node, name, a, b)), numbers)


def _bool(frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    return frame.truth(node, _single_argument(frame, node, args))


def _not(frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    return values.test("not", frame.truth(node, _single_argument(frame, node, args)))


def _round(frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    result = frame.operate(node, "round_to" if len(args) == 2 else "round", *args)
    kind = frame.number(node, args[0], "the argument")[1]
    if len(args) == 2 and kind.kind == "i":  # No integer rounds to -0.0.
        zero = convert(values.ZERO, frame.number(node, result, "the result")[1])
        return frame.operate(node, "add", result, zero)
    return result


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
    signature = rules.resolve("gpu_divmod", *kinds, single=frame.single)
    if signature is None:
        raise frame.undefined(node, kinds)
    numbers = [frame.share(convert(number, signature.result)) for number in numbers]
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


def _split(name: str, frame: Frame, node: ast.Call, args: list[Value]) -> Value:
    """Lower `math.frexp` or `math.modf`, as one operation for each result."""
    parts = ("significand", "exponent") if name == "frexp" else ("fraction", "trunc")
    number, given = frame.number(node, _single_argument(frame, node, args), "the argument")
    signature = rules.resolve(f"gpu_{name}", given, single=frame.single)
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


_OPERATORS = [*rules.OPERATORS.values(), "abs"]
_FUNCTIONS: list[tuple[Any, Handler]] = [
    (at_run_time, _at_run_time),
    (len, _length),
    (round, _round),
    (tuple, _tuple),
    (np.asarray, _as_array),
    (type, classes.type_of),
    (isinstance, classes.is_instance),
    (range, ranges.make),
    (slice, indexing.slice_object),
    (bool, _bool),
    (operator.not_, _not),
    (sum, reductions.built_in_sum),
    *(
        (getattr(np, name), functools.partial(reductions.of_array, name.removeprefix(prefix)))
        for prefix, names in (("", reductions.NAMES), ("a", ("amin", "amax")))
        for name in names
    ),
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
    *((each, functools.partial(_split, each.__name__)) for each in (math.frexp, math.modf)),
    *((each, functools.partial(_extremum, each.__name__)) for each in (min, max)),
    *((each, functools.partial(_part, each.__name__)) for each in (np.real, np.imag)),
    *((getattr(cmath, name), functools.partial(_cmath, name)) for name in ufuncs.CMATH),
]
_HANDLERS = {id(function): handler for function, handler in _FUNCTIONS}
