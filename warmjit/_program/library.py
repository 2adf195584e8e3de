"""Recognizes the functions and types that the toolchain itself defines.

The toolchain's versions are in every key, so a name is a full fingerprint of these.
"""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

_PACKAGES = frozenset(
    ["builtins", "math", "cmath", "operator", "random", "heapq", "numpy", "numba", "ml_dtypes"]
)
_ACCELERATORS = frozenset(["_operator", "_random", "_heapq"])
_HOMES = ("builtins", "math", "cmath", "operator", "numpy", "numpy.random", "random", "heapq")

# numba's types whose `key` holds all that they mean. Others hold addresses or code of the user's.
_STRUCTURAL = frozenset(
    """Boolean Integer Float Complex NPDatetime NPTimedelta NoneType UnicodeType CharSeq
    UnicodeCharSeq Array NestedArray Record Bytes ByteArray MemoryView PyArray UniTuple Tuple
    NamedTuple NamedUniTuple List Set ListType DictType SetType Optional SliceType EllipsisType
    EnumMember IntEnumMember DType NumberClass TypeRef NumPyRandomGeneratorType
    NumPyRandomBitGeneratorType PolynomialType CPointer RawPointer Bfloat16""".split()
)


def is_library_module(module: ModuleType) -> bool:
    name = module.__name__
    return name.partition(".")[0] in _PACKAGES and sys.modules.get(name) is module


def library_name(value: Any) -> str | None:
    """`numpy.sum` for `np.sum`, however it was reached; None for anything of the user's."""
    name = getattr(value, "__name__", None)
    module = getattr(value, "__module__", None) or "builtins"
    if not callable(value) or not isinstance(name, str) or not isinstance(module, str):
        return None
    if module.partition(".")[0] not in _PACKAGES and module not in _ACCELERATORS:
        return None
    for home in (*_HOMES, module):
        if home in sys.modules and vars(sys.modules[home]).get(name) is value:
            return f"{home}.{name}"
    return None


def numba_type_key(value: Any) -> tuple[Any, ...] | None:
    """The plain values that identify one of numba's own types, or None."""
    kind = type(value)
    if not kind.__module__.startswith("numba.") or kind.__name__ not in _STRUCTURAL:
        return None
    return kind.__name__, value.key
