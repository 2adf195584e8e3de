"""Decides which values can be constants, when two are the same, and how one is shown."""

from __future__ import annotations

import enum
import operator
import struct
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from warmjit._base.errors import Refusal
from warmjit._program.function import is_jitted
from warmjit._program.vocabulary import bfloat16

MAX_DEPTH = 16
MAX_ITEMS = 1000  # numba refuses longer tuples.
MAX_TEXT = 65536
#: The classes that count as plain arrays. Any other subclass may have a numba type of its own.
ARRAYS = (np.ndarray, np.memmap, np.recarray, np.matrix)

_KINDS = (
    "a bool, int, float, complex, str, bytes, None, NumPy scalar or dtype, enum member, jitted "
    "function, slice, range, small array, or a tuple, list, dict, named tuple or frozen dataclass "
    "of these"
)
_DICTS = (dict, MappingProxyType)
_double = struct.Struct("d").pack


class ConstantDict:
    """A dict as a constant. numba has no type for it, so only the specializer can read it."""

    def __init__(self, keys: Iterable[Any], values: Iterable[Any]) -> None:
        self.keys, self.values = tuple(keys), tuple(values)

    def as_dict(self) -> dict[Any, Any]:
        """Return a new dict with the same items."""
        return dict(zip(self.keys, self.values, strict=True))

    def has(self, key: Any) -> bool:
        """Whether a constant is among the keys."""
        try:
            return key in self.as_dict()
        except TypeError:
            return False


def identity(value: Any) -> Hashable:
    """Return a token that is equal for constants of equal types and bits.

    So `1`, `1.0` and `True` differ, and a NaN matches itself. Raises Refusal for a value that
    cannot be a constant.
    """
    if type(value) is int and -(2**63) <= value < 2**63:
        return value  # Every other token is a tuple.
    return _identity(value, MAX_DEPTH, [MAX_ITEMS])


def _identity(value: Any, depth: int, items_left: list[int]) -> Hashable:
    """Return a token. `items_left` holds one count, which all levels of the value share."""
    kind: Any = type(value)
    if kind is int:
        check_integer(value)
        return kind, value
    if kind is bool or value is None or isinstance(value, enum.Enum):
        return kind, value
    if kind is float:
        return kind, _double(value)
    if kind is complex:
        return kind, _double(value.real), _double(value.imag)
    if kind in (str, bytes, np.str_, np.bytes_):
        if len(value) > MAX_TEXT:
            raise Refusal(
                f"its length is {len(value)}, and the limit for text is {MAX_TEXT}.",
                "pass it as an ordinary argument.",
            )
        return "text" if isinstance(value, str) else "bytes", value
    if is_numpy_scalar(value):
        return value.dtype.name, value.tobytes()
    if isinstance(value, np.dtype):
        return np.dtype, value
    if is_jitted(value):
        return object, weakref.ref(value)  # A memo must not keep a closure alive.
    if is_scalar_class(value) or value is bfloat16:
        return object, value
    if kind is slice or kind is range:
        return kind, *_bounds(value)
    if kind is np.ndarray and value.dtype.kind in "biufc" and value.dtype.char not in "gG":
        _count(value.size, items_left)
        return kind, value.dtype.str, value.shape, value.tobytes()
    if kind in _DICTS:
        _count(2 * len(value), [*items_left])  # A large one is refused before it is copied.
        return _identity(ConstantDict(value, value.values()), depth, items_left)
    items = value if kind is list else items_of(value)
    if kind is ConstantDict:
        items = [*value.keys, *value.values]
    if items is None:
        raise _unsupported(value)
    _count(len(items), items_left)
    if depth == 0:
        raise Refusal(
            f"it nests deeper than {MAX_DEPTH} levels, which is the limit.", "flatten it."
        )
    return tuple if kind is list else kind, *[_identity(x, depth - 1, items_left) for x in items]


def _count(items: int, items_left: list[int]) -> None:
    items_left[0] -= items
    if items_left[0] < 0:
        raise Refusal(
            f"it holds more than {MAX_ITEMS} items, which is the limit.",
            'pass an array as an ordinary argument; "name.shape" specializes on its extents.',
        )


def _bounds(value: slice | range) -> tuple[int | None, ...]:
    """Return the start, stop and step of a slice or a range. Raises Refusal."""
    bounds = value.start, value.stop, value.step
    for each in (each for each in bounds if each is not None):
        if not isinstance(each, int | np.integer) or not -(2**62) <= each < 2**62:
            what = f"a bound of a {type(value).__name__} cannot be {each!r}."
            raise Refusal(what, "pass integers below 2**62, or None in a slice.")
    return tuple(each if each is None else int(each) for each in bounds)


def _unsupported(value: object) -> Refusal:
    what = f"a value of type {type(value).__name__} cannot be a constant."
    if isinstance(value, np.ndarray):
        fix = 'pass a plain array of numbers, or specialize on its extents with "name.shape".'
        return Refusal(f"this {type(value).__name__} of {value.dtype} cannot be a constant.", fix)
    if isinstance(value, dict):
        return Refusal(what, "convert it with dict(...).")
    if isinstance(value, (tuple, list)):
        return Refusal(what, "convert it with tuple(...).")
    if hasattr(type(value), "__dataclass_fields__"):
        return Refusal(what, "declare it with @dataclass(frozen=True), and set every field.")
    return Refusal(what, f"pass {_KINDS}.")


def check_integer(value: int) -> None:
    """Raise Refusal unless an integer fits in an int64 or a uint64."""
    if not -(2**63) <= value < 2**64:
        raise Refusal("an integer must fit in 64 bits.", "pass a smaller one, or a float.")


def is_numpy_scalar(value: object) -> bool:
    """Whether a value is a NumPy bool, number or time.

    A long double does not count, because its padding bytes are arbitrary.
    """
    return isinstance(value, np.generic) and value.dtype.char not in "gGOSUV"


def is_scalar_class(value: object) -> bool:
    """Whether a value is a class that NumPy takes as a dtype, such as `np.float32` or `float`."""
    if not isinstance(value, type):
        return False
    return value in (bool, int, float, complex) or (
        issubclass(value, np.generic) and value.__module__ in ("numpy", "ml_dtypes")
    )


def is_named_tuple_class(kind: type) -> bool:
    """Whether a class is a tuple with named fields, as `collections.namedtuple` makes."""
    return issubclass(kind, tuple) and hasattr(kind, "_fields") and hasattr(kind, "_asdict")


def is_tuple_class(kind: type) -> bool:
    """Whether a class is `tuple` or a named tuple. No other subclass of `tuple` counts."""
    return kind is tuple or is_named_tuple_class(kind)


def is_frozen_dataclass(kind: type) -> bool:
    """Whether a class, or its nearest dataclass ancestor, was declared with `frozen=True`."""
    return bool(getattr(getattr(kind, "__dataclass_params__", None), "frozen", False))


def field_names(kind: Any) -> tuple[str, ...]:
    """Return the fields of a named tuple or frozen dataclass. Any other class has none."""
    if is_named_tuple_class(kind):
        return tuple(kind._fields)
    if is_frozen_dataclass(kind):
        import dataclasses

        return tuple(field.name for field in dataclasses.fields(kind))
    return ()


def items_of(value: Any) -> Sequence[Any] | None:
    """Return the items of a tuple, named tuple or frozen dataclass, and otherwise None."""
    kind = type(value)
    if is_tuple_class(kind):
        return tuple(value)
    if is_frozen_dataclass(kind) and all(hasattr(value, name) for name in field_names(kind)):
        return [getattr(value, name) for name in field_names(kind)]
    return None


def parts_of(value: Any) -> Sequence[Any]:
    """Return the values that a constant holds, including those of a dict."""
    return (*value.keys, *value.values) if type(value) is ConstantDict else items_of(value) or ()


def functions_in(value: Any) -> list[Any]:
    """List the jitted functions in a value, at any depth of tuples and dataclasses."""
    if is_jitted(value):
        return [value]
    return [function for item in parts_of(value) for function in functions_in(item)]


def map_items(value: Any, change: Callable[[Any], Any]) -> Any:
    """Return a container like `value` with changed items, without running its constructor."""
    items = [change(item) for item in items_of(value) or ()]
    if isinstance(value, tuple):
        return tuple.__new__(type(value), items)
    copy = object.__new__(type(value))
    for name, item in zip(field_names(type(value)), items, strict=True):
        object.__setattr__(copy, name, item)
    return copy


def freeze(value: Any) -> Any:
    """Return a constant that no later change can reach. A plain tuple stays itself.

    A list becomes a tuple, a dict a `ConstantDict`, and an array a read-only copy in C order.
    """
    if type(value) in _DICTS:
        return ConstantDict(map(freeze, value), map(freeze, value.values()))
    if type(value) is slice:
        return slice(*_bounds(value))
    if type(value) is np.ndarray:
        copy = np.array(value, value.dtype.newbyteorder("="), order="C")
        copy.flags.writeable = False
        return copy
    if type(value) is list:
        value = tuple(value)
    if isinstance(value, (np.str_, np.bytes_)):
        return str(value) if isinstance(value, str) else bytes(value)
    items = items_of(value)
    if items is None:
        return value
    frozen = map_items(value, freeze)
    is_same = is_tuple_class(type(value)) and all(map(operator.is_, items, frozen))
    return value if is_same else frozen


def thaw(value: Any) -> Any:
    """Return a frozen constant as users know it: a dict is a read-only mapping."""
    if type(value) is ConstantDict:
        return MappingProxyType({key: thaw(item) for key, item in value.as_dict().items()})
    return map_items(value, thaw) if type(value) is tuple else value


def to_single(value: Any) -> Any:
    """Return a value with each Python float in it as a float32, and each complex as a complex64."""
    kind = type(value)
    if kind is float or kind is complex:
        with np.errstate(over="ignore"):
            return (np.float32 if kind is float else np.complex64)(value)
    if kind is ConstantDict:
        return ConstantDict(value.keys, map(to_single, value.values))
    return value if items_of(value) is None else map_items(value, to_single)


def show(value: Any) -> str:
    """Return a constant as one line of text, which is the same in every process.

    The text holds no address, and comes from no `__repr__` of the user's.
    """
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, type):
        return f"np.{value.__name__}" if value.__module__ == "numpy" else value.__name__
    if type(value) is ConstantDict:
        return f"{{{', '.join(f'{show(k)}: {show(v)}' for k, v in value.as_dict().items())}}}"
    if type(value) is np.ndarray and value.size <= MAX_ITEMS:
        return f"np.array({value.tolist()}, np.{value.dtype})"
    items = items_of(value)
    if items is None:
        return str(value.__name__) if hasattr(value, "__name__") else repr(value).replace("\n", " ")
    shown = [show(item) for item in items]
    if type(value) is tuple:
        return f"({', '.join(shown)}{',' if len(shown) == 1 else ''})"
    pairs = zip(field_names(type(value)), shown, strict=True)
    return f"{type(value).__name__}({', '.join(f'{name}={item}' for name, item in pairs)})"
