"""The types of values in compiled code, as the specializer and the kernel front end model them."""

from __future__ import annotations

import enum
import math
import sys
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from warmjit._program import constants, library
from warmjit._program.vocabulary import bfloat16


class Scalar:
    """A bool or number type. There is one instance for each type, so `is` compares them."""

    def __init__(self, name: str, kind: str, bits: int) -> None:
        self.name = name
        self.kind = kind  # NumPy's letter: b, i, u, f or c.
        self.bits = bits
        self.integral = kind in "iu"
        self.half = kind == "f" and bits == 16
        self.size = bits // 8
        self.alignment = self.size // 2 if kind == "c" else self.size
        low = -(2 ** (bits - 1)) if kind == "i" else 0
        #: The least and the greatest value of an integer or bool.
        self.limits = (low, 1 if kind == "b" else low + 2**bits - 1)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of this type."""
        return np.dtype(self.name)

    def holds(self, value: int) -> bool:
        """Whether `value` is in the range of this integer or bool type."""
        return bool(self.limits[0] <= value <= self.limits[1])

    def __repr__(self) -> str:
        return self.name


class Record(NamedTuple):
    """The type of an item of a structured array."""

    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        """The size of a record in bytes."""
        return self.dtype.itemsize

    @property
    def alignment(self) -> int:
        """The alignment that every record of an array has: at most 8 bytes."""
        return math.gcd(self.size, 8)

    def __str__(self) -> str:
        return f"record({', '.join(self.dtype.names or ())})"


@dataclass(frozen=True)
class Array:
    """The type of an array.

    A single record is an array of no dimensions, because assigning to its fields must write to the
    memory that it came from.
    """

    item: Scalar | Record
    ndim: int
    #: Whether it is known to be C-contiguous.
    contiguous: bool = False
    #: Whether its items may be misaligned, as the fields of a packed record are.
    loose: bool = False

    @property
    def is_record(self) -> bool:
        """Whether this is the type of a single record."""
        return not self.ndim and isinstance(self.item, Record)

    def __str__(self) -> str:
        return str(self.item) if self.is_record else f"array({self.item}, {self.ndim}d)"


#: The last field of a tuple that stands for another kind of object in a kernel, such as a slice.
CLASS_FIELD = "__class__"


@dataclass(frozen=True)
class Tuple:
    """The type of a tuple, a named tuple or a frozen dataclass. The last two have `fields`."""

    items: tuple[Type, ...]
    fields: tuple[str, ...] = ()

    @property
    def uniform(self) -> bool:
        """Whether there are items, and they all have the same type."""
        return len(set(self.items)) == 1

    def __str__(self) -> str:
        if self.fields[-1:] == (CLASS_FIELD,) and isinstance(own := self.items[-1], Opaque):
            return str(getattr(own.value, "__name__", "an inner function"))
        if self.uniform:
            return f"UniTuple({self.items[0]} x {len(self.items)})"
        return f"Tuple({', '.join(map(str, self.items))})"


@dataclass(frozen=True)
class Opaque:
    """A type with no arithmetic, such as that of None, a string or a function.

    Two such types are equal if their `name` and `identity` are.
    """

    name: str
    identity: object = None
    #: The type's only value, if that value exists only at compile time.
    value: Any = field(default=None, compare=False)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Optional:
    """The type of a value in a kernel that is None on some paths."""

    item: Type

    def __str__(self) -> str:
        return f"Optional({self.item})"


Type = Scalar | Record | Array | Tuple | Opaque | Optional

#: The scalar types that both the CPU and kernels have, by NumPy's name.
SCALARS = {
    dtype.name: Scalar(dtype.name, dtype.kind, dtype.itemsize * 8)
    for dtype in map(np.dtype, "?bhiqBHIQfdFD")
}
BOOL, INT32, INT64 = (SCALARS[name] for name in ("bool", "int32", "int64"))
UINT8, UINT32, UINT64 = (SCALARS[name] for name in ("uint8", "uint32", "uint64"))
FLOAT32, FLOAT64 = SCALARS["float32"], SCALARS["float64"]
COMPLEX64, COMPLEX128 = SCALARS["complex64"], SCALARS["complex128"]
#: Only kernels have the half-precision types.
FLOAT16, BFLOAT16 = Scalar("float16", "f", 16), Scalar("bfloat16", "f", 16)
NONE = Opaque("none")

#: The type of each part of a complex number.
PARTS = {COMPLEX64: FLOAT32, COMPLEX128: FLOAT64}

#: Every scalar type, by the name that NumPy or numba gives it.
NAMED = {**SCALARS, "float16": FLOAT16, "bfloat16": BFLOAT16, "__nv_bfloat16": BFLOAT16}
_CLASSES: dict[type, Scalar] = {bool: BOOL, float: FLOAT64, complex: COMPLEX128} | {
    scalar.dtype.type: scalar for scalar in SCALARS.values()
}


def scalar_of(dtype: Any) -> Scalar | None:
    """Return the scalar type that a dtype, a class like `np.float32` or a numba type stands for."""
    if constants.is_scalar_class(dtype):
        try:
            dtype = np.dtype(dtype)
        except TypeError:  # An abstract class, such as np.floating.
            return None
    if isinstance(dtype, np.dtype):
        return (_CLASSES.get(dtype.type) or NAMED.get(dtype.name)) if dtype.isnative else None
    if library.is_numba_type(dtype):
        return NAMED.get(dtype.name)
    return BFLOAT16 if dtype is bfloat16 else None


def element_of(dtype: Any) -> Scalar | Record | None:
    """Return the type of the items of an array with this dtype, or None if it is not supported."""
    if type(dtype) is str:
        try:
            dtype = np.dtype(dtype)
        except (TypeError, ValueError, SyntaxError):
            return None
    elif library.is_numba_type(dtype) and type(dtype).__name__ == "Record":
        dtype = dtype.dtype
    if isinstance(dtype, np.dtype) and dtype.names and dtype.itemsize and not dtype.hasobject:
        return Record(dtype)
    return scalar_of(dtype)


def dtype_of(item: Scalar | Record) -> Any:
    """Return the value of `array.dtype` for an array of `item`.

    NumPy knows bfloat16 only once ml_dtypes has been imported. Until then, the result is
    `gpu.bfloat16`.
    """
    return bfloat16 if item is BFLOAT16 and "ml_dtypes" not in sys.modules else item.dtype


def array_of(dtype: np.dtype[Any], ndim: int, contiguous: bool = False) -> Array | None:
    """Return the type of an array with this dtype, or None if the dtype is not supported."""
    item = element_of(dtype)
    return Array(item, ndim, contiguous) if item else None


def is_integer(value: Any) -> bool:
    """Whether `value` has an integer type in compiled code. A bool does not."""
    kind = type_of(value)
    return isinstance(kind, Scalar) and kind.integral


def type_of(value: Any) -> Type | None:
    """Return the type that numba gives `value`, or None if this model has no such type."""
    kind = type(value)
    if kind is int:
        if INT64.holds(value):
            return INT64
        return UINT64 if UINT64.holds(value) else None
    if kind in _CLASSES:
        return _CLASSES[kind]
    if constants.is_numpy_scalar(value):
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
    """Return the type of a tuple of `items`, or None if the type of any item is unknown."""
    known = tuple(item for item in items if item is not None)
    return Tuple(known, fields) if len(known) == len(items) else None
