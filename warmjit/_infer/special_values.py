"""Corrects the results of complex functions where a part of the argument is infinite or NaN.

No formula gives all these special values, so they come from a table of what `cmath` returns.
"""

from __future__ import annotations

import ast
import cmath
import itertools
import math

from warmjit._infer import buffers, ir
from warmjit._infer.frame import Frame
from warmjit._infer.values import convert, integer, select, test
from warmjit._program.types.model import INT64, PARTS, Scalar

_PERIODIC = frozenset("exp rect sin cos tan sinh cosh tanh".split())
_OTHERS = frozenset("sqrt log log10 asin acos atan asinh acosh atanh".split())
#: One number of each class, in the order of `_class_of`.
_SAMPLES = (0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan)
#: Marks the entries for which the formula's result stands. No special value has it as a part.
_COMPUTED = 100.0


def corrected(frame: Frame, node: ast.expr, operation: ir.Operation) -> ir.Expr:
    """Return `operation` with its special values. Its operands must be cheap to use again."""
    kind, name = operation.type, operation.name
    if not isinstance(kind, Scalar) or kind not in PARTS or name not in _PERIODIC | _OTHERS:
        return operation
    real = PARTS[kind]
    parts = operation.operands
    if name != "rect":
        parts = tuple(ir.Operation(real, part, parts) for part in ("real", "imag"))
    table = [ir.Const(kind, _entry(name, *pair)) for pair in itertools.product(_SAMPLES, repeat=2)]
    result = frame.temporary(kind)
    frame.emit(ir.Assign(result, operation))
    with frame.nested() as special:
        row, column = (_class_of(part, real) for part in parts)
        index = integer("add", integer("mul", row, len(_SAMPLES)), column)
        entry = buffers.look_up(frame, node, table, index)
        is_computed = test("eq", ir.Operation(real, "real", (entry,)), ir.Const(real, _COMPUTED))
        frame.emit(ir.Assign(result, select(is_computed, result, entry)))
    is_finite = test("and", *(test("isfinite", part) for part in parts))
    frame.emit(ir.If(test("not", is_finite), special, [], frame.site(node)))
    return result


def _entry(name: str, first: float, second: float) -> complex:
    """Return the function's result for a pair of samples, or `_COMPUTED` to keep the formula's."""
    sizes = {abs(first), abs(second)}
    # With an infinite length, the signs of a periodic function depend on the angle's value.
    if all(map(math.isfinite, sizes)) or (name in _PERIODIC and sizes == {1.0, math.inf}):
        return complex(_COMPUTED)
    arguments = (first, second) if name == "rect" else (complex(first, second),)
    try:
        return complex(getattr(cmath, name)(*arguments))
    except ValueError:
        return complex(_COMPUTED)


def _class_of(number: ir.Expr, kind: Scalar) -> ir.Expr:
    """Return the index in `_SAMPLES` of the class that a number belongs to."""
    zero, finite, infinite, nan = (ir.Const(INT64, index) for index in (0, 2, 4, 6))
    size = select(test("eq", number, ir.Const(kind, 0.0)), zero, finite)
    size = select(test("isinf", number), infinite, size)
    signed = integer("add", size, convert(test("signbit", number), INT64))
    return select(test("isnan", number), nan, signed)
