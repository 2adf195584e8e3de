"""The values that Python expressions lower to, and helpers that build IR expressions.

A value is a number, a tuple, an array, an optional value or a compile-time object. The IR has only
numbers and pointers, so each of the others is a tree whose leaves are IR expressions.

A slice, a range, a closure and an enum's member that is chosen at run time are each an *instance*:
a named tuple whose last item is a compile-time object that says what it is.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeGuard

from warmjit._infer import ir
from warmjit._program.types import rules
from warmjit._program.types.model import (
    BOOL,
    CLASS_FIELD,
    FLOAT32,
    FLOAT64,
    INT64,
    NONE,
    SCALARS,
    UINT8,
    Array,
    Opaque,
    Optional,
    Scalar,
    Tuple,
    Type,
    tuple_of,
    type_of,
)
from warmjit._specialize.carrying import identity


class TupleValue(NamedTuple):
    """A tuple or a named tuple, as one value for each item."""

    type: Tuple
    items: tuple[Value, ...]


class ArrayView(NamedTuple):
    """An array, or a part of one, as a pointer with extents and strides.

    The strides count items. If the type is `loose`, which means that the items may be misaligned,
    the pointer is to bytes and the strides count bytes.
    """

    type: Array
    data: ir.Expr
    shape: tuple[ir.Expr, ...]
    strides: tuple[ir.Expr, ...]


class StaticValue(NamedTuple):
    """An object that exists only while compiling, such as None, text, a dtype or a function.

    Its type holds the object, so it needs no IR.
    """

    type: Opaque


class OptionalValue(NamedTuple):
    """A value that may be None. If it is, the leaves of `item` mean nothing."""

    type: Optional
    is_present: ir.Expr
    item: Value


Value = ir.Expr | TupleValue | ArrayView | StaticValue | OptionalValue

NOTHING = StaticValue(NONE)
ZERO, ONE = ir.Const(INT64, 0), ir.Const(INT64, 1)
TRUE, FALSE = ir.Const(BOOL, True), ir.Const(BOOL, False)
#: What `known_value` gives for a value that is computed at run time.
VARIES = object()


def static(value: Any) -> StaticValue:
    """Wrap a Python object as a compile-time value."""
    if value is None:
        return NOTHING
    return StaticValue(Opaque(f"constant {type(value).__name__}", identity(value), value))


def pack(items: Iterable[Value], fields: tuple[str, ...] = ()) -> TupleValue:
    """Return the tuple of these items. With `fields`, it is a named tuple."""
    items = tuple(items)
    return TupleValue(Tuple(tuple(map(kind_of, items)), fields), items)


def instance(kind: object, **attributes: Value) -> TupleValue:
    """Return an instance of `kind` with these attributes."""
    return pack([*attributes.values(), static(kind)], (*attributes, CLASS_FIELD))


def class_of(kind: ir.Kind | Type) -> Any:
    """Return what a value of this type is an instance of, or None if it is no instance."""
    is_instance = isinstance(kind, Tuple) and kind.fields[-1:] == (CLASS_FIELD,)
    return kind.items[-1].value if is_instance else None  # type: ignore[union-attr]


def is_tuple(value: object) -> TypeGuard[TupleValue]:
    """Whether a value is a tuple or a named tuple, and not an instance."""
    return isinstance(value, TupleValue) and not class_of(value.type)


def as_instance(value: Value) -> Value:
    """Return an enum's member in the form that can vary at run time, and anything else as it is."""
    member = value.type.value if isinstance(value, StaticValue) else None
    if isinstance(member, enum.Enum) and isinstance(kind := type_of(member.value), Scalar):
        return instance(type(member), value=ir.Const(kind, member.value))
    return value


def kind_of(value: Value) -> Type:
    """Return the type of a value, which must not be a bare pointer."""
    assert not isinstance(value.type, ir.Pointer)
    return value.type


def known_value(value: Value) -> Any:
    """Return the Python object for a value that is known while compiling, or else `VARIES`."""
    if is_tuple(value):
        items = tuple(map(known_value, value.items))
        return VARIES if any(item is VARIES for item in items) else items
    if isinstance(value, StaticValue):
        return value.type.value
    return value.value if isinstance(value, ir.Const) else VARIES


def pointer_type(kind: Array) -> ir.Pointer:
    """Return the type of the `data` of an array of this type."""
    return ir.Pointer(UINT8 if kind.loose else kind.item)


def leaves(value: Value) -> list[ir.Expr]:
    """Return the numbers and pointers that make up `value`.

    The last stride of a contiguous array is always 1, and is left out.
    """
    if isinstance(value, TupleValue):
        return [leaf for item in value.items for leaf in leaves(item)]
    if isinstance(value, ArrayView):
        strides = value.strides[:-1] if value.type.contiguous else value.strides
        return [value.data, *value.shape, *strides]
    if isinstance(value, OptionalValue):
        return [value.is_present, *leaves(value.item)]
    return [] if isinstance(value, StaticValue) else [value]


def assemble(kind: Type, take: Callable[[ir.Kind], ir.Expr]) -> Value:
    """Build a value from its `leaves`. `take` is called with each leaf's type to get the leaf."""
    if isinstance(kind, Tuple):
        return TupleValue(kind, tuple(assemble(item, take) for item in kind.items))
    if isinstance(kind, Array):
        data = take(pointer_type(kind))
        shape = tuple(take(INT64) for _ in range(kind.ndim))
        implied = (ONE,) if kind.contiguous and kind.ndim else ()
        strides = tuple(take(INT64) for _ in range(kind.ndim - len(implied)))
        return ArrayView(kind, data, shape, strides + implied)
    if isinstance(kind, Optional):
        return OptionalValue(kind, take(BOOL), assemble(kind.item, take))
    return StaticValue(kind) if isinstance(kind, Opaque) else take(kind)


def variable(kind: Type, name: str) -> Value:
    """Return the value that reads the Python variable `name` while it has the type `kind`."""
    if isinstance(kind, Scalar):
        return ir.Var(kind, name)
    numbers = itertools.count()
    return assemble(kind, lambda part: ir.Var(part, f"{name}.{next(numbers)}"))


def variables(value: Value) -> list[ir.Var]:
    """Return the leaves of `value` that are IR variables."""
    return [leaf for leaf in leaves(value) if isinstance(leaf, ir.Var)]


def unify(first: Type, second: Type, single: bool) -> Type | None:
    """Return the type that holds the values of both types, or None if there is no such type.

    `single` says whether the function computes floats in single precision.
    """
    if first == second:
        return first
    if isinstance(first, Scalar) and isinstance(second, Scalar):
        return rules.unify(first, second, single)
    if any(kind == NONE or isinstance(kind, Optional) for kind in (first, second)):
        items = [k.item if isinstance(k, Optional) else k for k in (first, second) if k != NONE]
        item = unify(items[0], items[-1], single)
        return item and Optional(item)
    first, second = (
        kind_of(as_instance(StaticValue(kind))) if isinstance(kind, Opaque) else kind
        for kind in (first, second)
    )
    if isinstance(first, Tuple) and isinstance(second, Tuple):
        if len(first.items) == len(second.items) and first.fields == second.fields:
            pairs = zip(first.items, second.items, strict=True)
            return tuple_of([unify(a, b, single) for a, b in pairs], first.fields)
    if isinstance(first, Array) and isinstance(second, Array):
        if (first.item, first.ndim, first.loose) == (second.item, second.ndim, second.loose):
            return second if first.contiguous else first
    return None


def widen(value: Value, to: Type) -> Value:
    """Convert `value` to the type `to`, which `unify` must have given for the value's own type."""
    if isinstance(to, Optional):
        if isinstance(value, OptionalValue):
            return OptionalValue(to, value.is_present, widen(value.item, to.item))
        if value.type == NONE:
            return OptionalValue(to, FALSE, assemble(to.item, lambda kind: ir.Var(kind, ir.UNSET)))
        return OptionalValue(to, TRUE, widen(value, to.item))
    value = as_instance(value) if isinstance(to, Tuple) else value
    if isinstance(value, TupleValue):
        assert isinstance(to, Tuple)
        return TupleValue(to, tuple(map(widen, value.items, to.items)))
    if isinstance(value, ArrayView):
        assert isinstance(to, Array)
        return value._replace(type=to)
    if isinstance(value, StaticValue):
        return value
    assert isinstance(to, Scalar) and not isinstance(value, OptionalValue)
    return convert(value, to)


def as_uniform(value: TupleValue) -> TupleValue | None:
    """Return the tuple with items of one type, or None if their types differ.

    Arrays that differ only in being contiguous all become strided, and the members of an enum all
    become instances.
    """
    value = value if value.type.uniform else pack(map(as_instance, value.items))
    kinds = value.type.items
    strided = {
        replace(kind, contiguous=False) if isinstance(kind, Array) else kind for kind in kinds
    }
    if value.type.uniform or len(strided) != 1:
        return value if value.type.uniform else None
    return pack(widen(item, *strided) for item in value.items)


def convert(value: ir.Expr, to: Scalar) -> ir.Expr:
    """Return a number converted to the type `to`. An integer constant is folded, and wraps."""
    if value.type is to:
        return value
    if isinstance(value, ir.Const) and value.type.integral and to.integral:
        low, high = to.limits
        return ir.Const(to, (int(value.value) - low) % (high - low + 1) + low)
    if value.type in (FLOAT32, FLOAT64) and to.integral and to.bits == 8:
        # numba.cuda saturates at 16 bits, and then keeps the low 8.
        value = ir.Cast(SCALARS[to.name.replace("8", "16")], value)
    return ir.Cast(to, value)


def choose(test: ir.Expr, first: Value, second: Value) -> Value:
    """Return `first` if `test` holds, and else `second`. Both have the same type."""
    pairs = zip(leaves(first), leaves(second), strict=True)
    return assemble(kind_of(first), lambda _: select(test, *next(pairs)))


def select(test: ir.Expr, first: ir.Expr, second: ir.Expr) -> ir.Expr:
    """Return a choice between two IR expressions, which is folded if `test` is a constant."""
    if isinstance(test, ir.Const):
        return first if test.value else second
    assert isinstance(first.type, (Scalar, ir.Pointer))
    return ir.Operation(first.type, "select", (test, first, second))


def integer(name: str, *operands: ir.Expr | int) -> ir.Expr:
    """Return an operation on int64s, without trivial steps such as a product with 1.

    This is for the front end's own arithmetic, such as a slice's length. The user's arithmetic goes
    through `Frame.operate`.
    """
    parts = tuple(ir.Const(INT64, x) if isinstance(x, int) else x for x in operands)
    if name in ("mul", "floordiv") and parts[1] == ONE:
        return parts[0]
    if name == "mul" and parts[0] == ONE:
        return parts[1]
    if name in ("add", "sub") and parts[1] == ZERO:
        return parts[0]
    if name == "mul" and isinstance(parts[0], ir.Const) and isinstance(parts[1], ir.Const):
        if INT64.holds(result := int(parts[0].value) * int(parts[1].value)):
            return ir.Const(INT64, result)
    return ir.Operation(INT64, name, parts)


def product(factors: Sequence[ir.Expr]) -> ir.Expr:
    """Return the product of int64s, which is 1 if there are none."""
    return integer("mul", factors[0], product(factors[1:])) if factors else ONE


def compact_strides(shape: Sequence[ir.Expr]) -> tuple[ir.Expr, ...]:
    """Return the strides, in items, of a C-contiguous array of this shape."""
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def test(name: str, *operands: ir.Expr) -> ir.Expr:
    """Return an operation that gives a bool, such as a comparison of like types, or "and"."""
    return ir.Operation(BOOL, name, operands)


def negated(condition: ir.Expr) -> ir.Expr:
    """Return the opposite of a bool, which is folded if it is a constant."""
    if isinstance(condition, ir.Const):
        return FALSE if condition.value else TRUE
    return test("not", condition)


def steps_between(start: ir.Expr, stop: ir.Expr, step: ir.Expr) -> ir.Expr:
    """Return `len(range(start, stop, step))`, or 0 for a step of 0."""
    distance = integer("sub", stop, start)
    if step == ONE:
        return integer("max", distance, 0)
    if isinstance(step, ir.Const):
        sign: ir.Expr = ir.Const(INT64, 1 if step.value > 0 else -1)
    else:
        sign = integer("max", integer("min", step, 1), -1)
    count = integer("add", integer("floordiv", integer("sub", distance, sign), step), 1)
    return select(test("ne", step, ZERO), integer("max", count, 0), ZERO)
