"""The types of values."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np

from warmjit._program import constants


@dataclass(frozen=True)
class Scalar:
    name: str
    kind: str  # NumPy's letter: b, i, u, f or c.
    bits: int

    @property
    def integral(self) -> bool:
        return self.kind in "iu"

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.name)

    def holds(self, value: int) -> bool:
        low = -(2 ** (self.bits - 1)) if self.kind == "i" else 0
        return bool(low <= value < low + 2**self.bits)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Array:
    item: Scalar
    ndim: int

    def __str__(self) -> str:
        return f"array({self.item}, {self.ndim}d)"


@dataclass(frozen=True)
class Tuple:
    items: tuple[Type, ...]
    fields: tuple[str, ...] = ()

    @property
    def uniform(self) -> bool:
        return len(set(self.items)) == 1

    def __str__(self) -> str:
        if self.uniform:
            return f"UniTuple({self.items[0]} x {len(self.items)})"
        return f"Tuple({', '.join(map(str, self.items))})"


@dataclass(frozen=True)
class Opaque:
    """A type with no arithmetic. Two values have the same one when `identity` is equal."""

    name: str
    identity: object = None

    def __str__(self) -> str:
        return self.name


Type = Scalar | Array | Tuple | Opaque

SCALARS = {
    dtype.name: Scalar(dtype.name, dtype.kind, dtype.itemsize * 8)
    for dtype in map(np.dtype, "?bhiqBHIQfdFD")
}
BOOL, INT32, INT64, UINT64 = (SCALARS[name] for name in ("bool", "int32", "int64", "uint64"))
FLOAT32, FLOAT64, COMPLEX128 = (SCALARS[name] for name in ("float32", "float64", "complex128"))
NONE = Opaque("none")


def scalar_of(dtype: Any) -> Scalar | None:
    """The scalar type that a dtype, a class like `np.float32` or a numba type names."""
    if constants.is_scalar_class(dtype):
        try:
            dtype = np.dtype(dtype)
        except TypeError:  # An abstract class, such as np.floating.
            return None
    if isinstance(dtype, np.dtype):
        return SCALARS.get(dtype.name) if dtype.isnative else None
    if not isinstance(dtype, type) and type(dtype).__module__.startswith("numba.core.types"):
        return SCALARS.get(dtype.name)
    return None


def array_of(dtype: np.dtype[Any], ndim: int) -> Array | None:
    item = scalar_of(dtype)
    return Array(item, ndim) if item else None


def type_of(value: Any) -> Type | None:
    """The type that numba gives `value`, or None where this model has no word for it."""
    kind = type(value)
    if kind is int:
        return next((t for t in (INT64, UINT64) if t.holds(value)), None)
    if kind in (bool, float, complex) or constants.is_numpy_scalar(value):
        return scalar_of(kind)
    if isinstance(value, np.ndarray):
        return array_of(value.dtype, value.ndim)
    if value is None:
        return NONE
    if kind in (str, bytes) or isinstance(value, enum.Enum):
        return Opaque(kind.__name__, kind)
    items = constants.items_of(value)
    if items is None:
        return None
    return tuple_of([type_of(item) for item in items], constants.field_names(kind))


def tuple_of(items: list[Type | None], fields: tuple[str, ...] = ()) -> Tuple | None:
    known = tuple(item for item in items if item is not None)
    return Tuple(known, fields) if len(known) == len(items) else None
