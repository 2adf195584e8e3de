"""Recognizes the functions and types that the toolchain itself defines.

The toolchain's versions are in every key, so a name fully identifies each of these. Of NumPy's
version a key has only the release series, since compiled code calls numba's implementations.

numba's public objects are recognized here by the names of their classes, without importing numba,
because kernels use them too. What needs numba's internals is left to a `Describer`.
"""

from __future__ import annotations

import sys
from types import FunctionType, ModuleType
from typing import Any

_PACKAGES = frozenset(
    ["builtins", "math", "cmath", "operator", "random", "heapq", "numpy", "numba", "ml_dtypes"]
)
# The C modules that implement some of those packages.
_ACCELERATORS = frozenset(["_operator", "_random", "_heapq"])
#: The packages whose code is fixed by the versions in a key. `abc` names classes made by `type()`.
TOOLCHAIN = _PACKAGES | _ACCELERATORS | {"llvmlite", "warmjit", "abc"}
# A function that several modules export is named after the first of these that has it.
_HOMES = ("builtins", "math", "cmath", "operator", "numpy", "numpy.random", "random", "heapq")
_HEAP_TYPE = 1 << 9  # Py_TPFLAGS_HEAPTYPE, which every class that Python code makes has.

# numba's types whose `key` holds all that they mean. Others hold addresses or code of the user's.
_STRUCTURAL = frozenset(
    """Boolean Integer Float Complex NPDatetime NPTimedelta NoneType UnicodeType CharSeq
    UnicodeCharSeq Array NestedArray Record Bytes ByteArray MemoryView PyArray UniTuple Tuple
    NamedTuple NamedUniTuple List Set ListType DictType SetType Optional SliceType EllipsisType
    EnumMember IntEnumMember DType NumberClass TypeRef NumPyRandomGeneratorType
    NumPyRandomBitGeneratorType PolynomialType CPointer RawPointer Bfloat16""".split()
)


def is_library_module(module: ModuleType) -> bool:
    """Whether a module is one of those whose functions compiled code calls, such as `math`."""
    name = module.__name__
    return name.partition(".")[0] in _PACKAGES and sys.modules.get(name) is module


def describe_module(module: ModuleType) -> str:
    """Return the text in a key for a library's module that is used as a value.

    Code that holds NumPy can read its whole version, which is otherwise not in the key.
    """
    is_numpys = module.__name__.partition(".")[0] == "numpy"
    version = f" {sys.modules['numpy'].__version__}" if is_numpys else ""
    return f"module {module.__name__}{version}"


def library_name(value: Any) -> str | None:
    """Return a name such as `numpy.sum` for a callable of the toolchain's, and otherwise None."""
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


def is_toolchain(value: type | FunctionType) -> bool:
    """Whether the toolchain defined this function or class, under a name or not."""
    if isinstance(value, FunctionType):
        module = value.__globals__.get("__name__")
    else:
        module = value.__module__
        # A class made in a namespace with no name claims to be built in.
        if module == "builtins" and value.__flags__ & _HEAP_TYPE:
            return is_named(value)
    return isinstance(module, str) and module.partition(".")[0] in TOOLCHAIN


def is_named(value: Any) -> bool:
    """Whether a function or class can be found by its module and its qualified name."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not isinstance(module, str) or not isinstance(name, str):
        return False
    found = sys.modules.get(module)
    for word in name.split("."):
        found = getattr(found, word, None)
    return found is value


def is_numba_class(kind: type, *names: str) -> bool:
    """Whether a class is one of numba's, and has one of these names."""
    return kind.__name__ in names and str(kind.__module__).startswith("numba.")


def is_numba_type(value: object) -> bool:
    """Whether a value is a type in numba's sense, such as `numba.float32[:]`."""
    return any(is_numba_class(kind, "Type") for kind in type(value).__mro__)


def is_numba_function(value: object) -> bool:
    """Whether a value came from numba's `njit`, `vectorize` or `guvectorize`."""
    return is_numba_class(type(value), "CPUDispatcher", "DUFunc", "GUFunc")


def is_numba_callback(value: object) -> bool:
    """Whether a value came from numba's `cfunc`."""
    return is_numba_class(type(value), "CFunc")


def numba_number_name(value: object) -> str | None:
    """Return the NumPy name of a type such as `numba.float32`, or None if it is no number."""
    kinds = ("Boolean", "Integer", "Float", "Complex", "Bfloat16")
    name: str = getattr(value, "name", "")
    return name.removeprefix("__nv_") if is_numba_class(type(value), *kinds) else None


def numba_type_key(value: Any) -> tuple[Any, ...] | None:
    """Return the plain values that identify one of numba's own types, or None."""
    kind = type(value)
    return (kind.__name__, value.key) if is_numba_class(kind, *_STRUCTURAL) else None
