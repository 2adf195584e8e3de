"""Abstract values: what the specializer knows about a value before the function runs."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from warmjit._program import constants
from warmjit._program.types.model import INT64, Array, Scalar, Tuple, Type, tuple_of, type_of

_NO_VALUE: Any = object()


# Instances are never changed. The class is not frozen, because that would triple the cost of making
# one.
@dataclass(eq=False, slots=True)
class AbstractValue:
    """What is known about a value: perhaps its type, and perhaps the value itself.

    A static value also promises that computing it has no effect and cannot fail, so the expression
    that computes it may be dropped.
    """

    type: Type | None = None
    value: Any = _NO_VALUE
    #: Whether the value is static only because of the specialization. The unspecialized function
    #: computes such a value at run time, so the specialized one must get the same bits.
    specialized: bool = False
    #: The items of a tuple that is only partly static, or the extents of an array.
    parts: tuple[AbstractValue, ...] | None = None
    #: For an iterator such as a range: what is true of every item.
    each: AbstractValue | None = None
    #: For an iterator: its items, if they are all static.
    sequence: Sequence[Any] | None = None
    #: For a static variable: whether an operation computed its value. If so, numba does not see a
    #: constant in it, and prunes no branch on it.
    computed: bool = False

    @property
    def is_static(self) -> bool:
        """Whether the value itself is known."""
        return self.value is not _NO_VALUE

    @property
    def scalar(self) -> Scalar | None:
        """The type, if it is known to be a scalar type."""
        return self.type if isinstance(self.type, Scalar) else None

    def items(self) -> tuple[AbstractValue, ...] | None:
        """Return the items, if this is a tuple, a named tuple or a frozen dataclass."""
        if self.is_static:
            values = constants.items_of(self.value)
            return None if values is None else tuple(static(v, self.specialized) for v in values)
        if isinstance(self.type, Tuple):
            return self.parts or tuple(AbstractValue(item) for item in self.type.items)
        return None if isinstance(self.type, Array) else self.parts

    def extents(self) -> tuple[AbstractValue, ...] | None:
        """Return the length of each axis, if this is an array."""
        if not isinstance(self.type, Array):
            return None
        if self.is_static and self.specialized:
            return tuple(static(extent, specialized=True) for extent in self.value.shape)
        return self.parts or (AbstractValue(INT64),) * self.type.ndim

    def as_specialized(self) -> AbstractValue:
        """Return a copy that is marked as specialized, along with all its parts."""
        parts = self.parts and tuple(part.as_specialized() for part in self.parts)
        return replace(self, specialized=True, parts=parts)


#: A value about which nothing is known.
DYNAMIC = AbstractValue()

#: An environment: the abstract value of each assigned local at one point of the function. None
#: takes the place of an environment at a point that control cannot reach.
Env = dict[str, AbstractValue]


def static(value: Any, specialized: bool = False) -> AbstractValue:
    """Return the abstract value of a constant."""
    return AbstractValue(type_of(value), value, specialized)


def abstract_tuple(items: Sequence[AbstractValue]) -> AbstractValue:
    """Return the abstract value of a tuple of `items`. It is static if they all are."""
    if all(item.is_static for item in items):
        return static(tuple(item.value for item in items), any(item.specialized for item in items))
    return AbstractValue(tuple_of([item.type for item in items]), parts=tuple(items))


def common_type(abstracts: Sequence[AbstractValue]) -> Type | None:
    """Return the type that all of `abstracts` have, or None if they differ.

    Differing types are not unified, because numba prunes some branches by itself and may never see
    them all.
    """
    types = {each.type for each in abstracts}
    return types.pop() if len(types) == 1 else None


def item_of(iterable: AbstractValue) -> AbstractValue:
    """Return what is true of every item that a loop over `iterable` gives."""
    if isinstance(iterable.type, Array) and iterable.type.ndim:
        item, ndim = iterable.type.item, iterable.type.ndim
        extents = (iterable.extents() or ())[1:]
        return AbstractValue(item if ndim == 1 else Array(item, ndim - 1), parts=extents or None)
    if type(iterable.value) is range:
        return AbstractValue(INT64)
    return iterable.each or AbstractValue(common_type(iterable.items() or ()))


def sequence_of(node: ast.expr, iterable: AbstractValue) -> Sequence[Any] | None:
    """Return the items that a loop over `node` gives, if they are static.

    An iterator counts only if `node` creates it. One that is read from a variable may be partly
    used up.
    """
    if isinstance(iterable.value, tuple):
        return iterable.value
    if type(iterable.value) is range:
        return iterable.value if len(iterable.value) <= constants.MAX_ITEMS else None
    return iterable.sequence if isinstance(node, ast.Call) else None
