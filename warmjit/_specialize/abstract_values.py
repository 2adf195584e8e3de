"""What the specializer knows about a value."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from warmjit._program import constants
from warmjit._program.types.model import INT64, Array, Scalar, Tuple, Type, tuple_of, type_of

_NO_VALUE: Any = object()


# Never changed, but not declared frozen: that would triple the cost of making one.
@dataclass(eq=False, slots=True)
class AbstractValue:
    """A known `value` also promises that computing it has no effect and cannot fail."""

    type: Type | None = None
    value: Any = _NO_VALUE
    #: Whether the value is known only because of the specialization. The generic function
    #: computes such a value at run time, so the specialized one must get the same bits.
    specialized: bool = False
    #: For a tuple that is known in part, its items. For an array, its extents.
    parts: tuple[AbstractValue, ...] | None = None
    #: For an iterator such as a range: what all its items share, and the items where known.
    each: AbstractValue | None = None
    sequence: Sequence[Any] | None = None
    #: For a variable, whether its value was computed, so that numba does not see a constant.
    computed: bool = False

    @property
    def is_static(self) -> bool:
        return self.value is not _NO_VALUE

    @property
    def scalar(self) -> Scalar | None:
        return self.type if isinstance(self.type, Scalar) else None

    def items(self) -> tuple[AbstractValue, ...] | None:
        """The items, if this is a tuple, a named tuple or a frozen dataclass."""
        if self.is_static:
            values = constants.items_of(self.value)
            return None if values is None else tuple(static(v, self.specialized) for v in values)
        if isinstance(self.type, Tuple):
            return self.parts or tuple(AbstractValue(item) for item in self.type.items)
        return None if isinstance(self.type, Array) else self.parts

    def extents(self) -> tuple[AbstractValue, ...] | None:
        if not isinstance(self.type, Array):
            return None
        return self.parts or (AbstractValue(INT64),) * self.type.ndim

    def as_specialized(self) -> AbstractValue:
        parts = self.parts and tuple(part.as_specialized() for part in self.parts)
        return replace(self, specialized=True, parts=parts)


DYNAMIC = AbstractValue()

#: The facts about each bound local at one point. Where control cannot reach, there is None.
Env = dict[str, AbstractValue]


def static(value: Any, specialized: bool = False) -> AbstractValue:
    return AbstractValue(type_of(value), value, specialized)


def abstract_tuple(items: Sequence[AbstractValue]) -> AbstractValue:
    if all(item.is_static for item in items):
        return static(tuple(item.value for item in items), any(item.specialized for item in items))
    return AbstractValue(tuple_of([item.type for item in items]), parts=tuple(items))


def common_type(abstracts: Sequence[AbstractValue]) -> Type | None:
    """The type that all of `facts` have.

    Differing types give None, not their union: numba prunes some branches by itself.
    """
    types = {abstract.type for abstract in abstracts}
    return types.pop() if len(types) == 1 else None


def item_of(iterable: AbstractValue) -> AbstractValue:
    """What holds for every item that iterating gives."""
    if isinstance(iterable.type, Array) and iterable.type.ndim:
        item, ndim = iterable.type.item, iterable.type.ndim
        return AbstractValue(item if ndim == 1 else Array(item, ndim - 1))
    return iterable.each or AbstractValue(common_type(iterable.items() or ()))


def sequence_of(node: ast.expr, iterable: AbstractValue) -> Sequence[Any] | None:
    """The items, if known. An iterator must be made in place: one with a name may be used up."""
    if isinstance(iterable.value, tuple):
        return iterable.value
    return iterable.sequence if isinstance(node, ast.Call) else None
