"""The signatures and symbols of the functions that `warmjit.cfunc` makes for C to call.

The usual types of C are numbers and pointers. Nothing here imports numba for those.
"""

from __future__ import annotations

import ast
import contextlib
import ctypes
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from warmjit._base.errors import Refusal
from warmjit._base.imports import import_whole
from warmjit._numba import arguments, declared
from warmjit._numba.declared import Declared
from warmjit._numba.target import Cpu
from warmjit._program import library, signature_parser
from warmjit._program.arguments import Placeholder

_VOID_POINTER = "voidptr"
#: The numbers that ctypes has a type for.
_C_NUMBERS = {
    "bool": ctypes.c_bool,
    "float32": ctypes.c_float,
    "float64": ctypes.c_double,
    **{
        f"{sign}int{bits}": getattr(ctypes, f"c_{sign}int{bits}")
        for sign in ("", "u")
        for bits in (8, 16, 32, 64)
    },
}


class PointerExample(Placeholder):
    """An example of a pointer type: `voidptr`, or `depth` times `CPointer` of it or of a number."""

    def __init__(self, item: str, depth: int) -> None:
        self.item, self.depth = item, depth
        self.name = "CPointer(" * depth + item + ")" * depth

    @staticmethod
    def named(name: str) -> PointerExample | None:
        """Return the example that has this `name`, if there is one."""
        item, depth = name.replace("CPointer(", "").rstrip(")"), name.count("CPointer(")
        is_pointer = item == _VOID_POINTER or (depth and item in _C_NUMBERS)
        return PointerExample(item, depth) if is_pointer else None

    @property
    def _numba_type_(self) -> Any:
        types = import_whole("numba").types
        kind = getattr(types, "boolean" if self.item == "bool" else self.item)
        for _ in range(self.depth):
            kind = types.CPointer(kind)
        return kind


class CallbackTarget(Cpu):
    """The CPU target for a `cfunc`, whose arguments can be pointers."""

    @staticmethod
    def describe(value: Any) -> tuple[Any, str]:
        """Return the values that identify a type in a key, and its name for people."""
        if type(value) is PointerExample:
            return value.name, value.name
        return arguments.describe(value)


def parse(given: Any, arity: int) -> Declared:
    """Parse the signature of a `cfunc`. Raises Refusal."""
    parameters, result = signature_parser.parse(given, arity)
    if result is None:
        what = f"the signature {given!r} has no return type, which C needs."
        raise Refusal(what, 'write it like "void(CPointer(float64), int64)".')
    *examples, returns = (
        _pointer(each.source) or declared.example_from(each, given)
        for each in (*parameters, result)
    )
    return Declared(tuple(examples), (returns,))


def _pointer(source: Any) -> PointerExample | None:
    """Return the example for a usual type of pointer, given its syntax tree or numba's object."""
    depth = 0
    while (inner := _pointee(source)) is not None:
        source, depth = inner, depth + 1
    if isinstance(source, ast.Name):
        item = (
            _VOID_POINTER if source.id == _VOID_POINTER else signature_parser.dtype_named(source.id)
        )
    elif library.is_numba_class(type(source), "RawPointer") and source.name == "void*":
        item = _VOID_POINTER
    else:
        item = library.numba_number_name(source)
    return PointerExample.named(PointerExample(item, depth).name) if item else None


def _pointee(source: Any) -> Any:
    """Return what a `CPointer` points to. Any other type gives None."""
    match source:
        case ast.Call(ast.Name("CPointer"), [inner], []):
            return inner
    is_plain = library.is_numba_class(type(source), "CPointer") and source.addrspace is None
    return source.dtype if is_plain else None


def ctypes_prototype(signature: Declared) -> Any:
    """Return the class of ctypes for a function with this signature. Raises TypeError."""
    return ctypes.CFUNCTYPE(*map(_ctypes_type, (*signature.returns, *signature.arguments)))


class _VoidPointer(ctypes.c_void_p):
    """ctypes hands an argument of this class to Python as it is, which `numba.carray` needs."""


def from_python(function: Callable[..., Any], signature: Declared) -> Any:
    """Return a function of ctypes through which C calls a Python function. Raises TypeError."""
    result, *parameters = map(_ctypes_type, (*signature.returns, *signature.arguments))
    parameters = [_VoidPointer if each is ctypes.c_void_p else each for each in parameters]
    if result is None or not issubclass(result, (ctypes.c_void_p, ctypes._Pointer)):
        return ctypes.CFUNCTYPE(result, *parameters)(function)
    # ctypes lets a callback return a pointer only as an integer.
    prototype = ctypes.CFUNCTYPE(ctypes.c_void_p, *parameters)
    return prototype(lambda *args: ctypes.cast(function(*args), ctypes.c_void_p).value)


def _ctypes_type(example: Any) -> Any:
    if example is None:
        return None
    if type(example) is PointerExample:
        kind: Any = _C_NUMBERS.get(example.item, ctypes.c_void_p)
        for _ in range(example.depth):
            kind = ctypes.POINTER(kind)
        return kind
    if isinstance(example, np.generic) and example.dtype.name in _C_NUMBERS:
        return _C_NUMBERS[example.dtype.name]
    with contextlib.suppress(TypeError):  # numba makes a pointer to any other type a `void *`.
        to_ctypes = import_whole("numba.core.typing.ctypes_utils").to_ctypes
        return to_ctypes(arguments.numba_type(example))
    raise TypeError(f"ctypes has no type for {arguments.describe(example)[1]}")


def numba_signature(signature: Declared) -> Any:
    """Return numba's own object for a signature."""
    result, *parameters = map(arguments.numba_type, (*signature.returns, *signature.arguments))
    return result(*parameters)


def first_class_type(callback: Any) -> Any:
    """Return the numba type of a `cfunc`, and have numba use its `__wrapper_address__`."""
    types = import_whole("numba").types
    types.WrapperAddressProtocol.register(type(callback))
    return types.FunctionType(callback.signature())


def publish(name: str, key: str, address: int) -> str:
    """Give LLVM a new symbol for some code, and return it. It is alike in every process."""
    llvm = import_whole("llvmlite.binding")
    symbol = f"cfunc.{re.sub('[^A-Za-z0-9_]', '_', name)}.{key[:32]}"
    while llvm.address_of_symbol(symbol):
        symbol += "_"
    llvm.add_symbol(symbol, address)
    return symbol
