"""Describes C functions by their signatures, and finds their addresses in this process.

A key never holds an address. Compiled code reads each one from a cell, which the loader fills from
the object that the program holds.
"""

from __future__ import annotations

import ctypes
import sys
import weakref
from collections.abc import Hashable, Iterator
from typing import Any

from warmjit._program import library
from warmjit._program.snapshot import Live
from warmjit._program.values import Callback, Uncacheable, is_cffi


class Address(Live):
    """An integer that is an address. Equal ones are one object, so a key shows which are equal."""

    __name__ = "address"


class Pointer:
    """A C function, with the address that it had when the program was read."""

    def __init__(self, owner: object, address: int) -> None:
        #: The program's own object. The function may be freed along with it.
        self.owner = owner
        self.address = address
        #: One object for all pointers with this address, since cffi compares them by it.
        self.target = _known.setdefault(address, _Target())


class _Target:
    """Stands for the code that some pointers lead to."""


#: Compiles tell these objects apart by identity, so each is made once for as long as it is in use.
_known: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()


def freeze_address(number: Any) -> Address:
    """Return the `Address` for an integer of Python's or of NumPy's."""
    key: tuple[Any, int] = type(number), int(number)
    address: Address = _known.setdefault(key, Address(number))
    return address


def freeze(function: object) -> Pointer:
    """Return the `Pointer` for a C function. Raises Uncacheable."""
    address = address_of(function)
    pointer: Pointer = _known.setdefault((id(function), address), Pointer(function, address))
    return pointer


def address_of(function: Any) -> int:
    """Return the address of a C function, or the one in a frozen value. Raises Uncacheable."""
    if type(function) in (Pointer, Address):
        return int(function.address if type(function) is Pointer else function.value)
    if isinstance(function, Callback):
        return function.address  # Compiled code can store it where it outlives the object.
    if isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        return ctypes.c_void_p.from_buffer_copy(function).value or 0
    if is_cffi(function):
        return int(_ffi().cast("uintptr_t", function))
    try:
        is_numbas = library.is_numba_callback(function)
        address = function.address if is_numbas else function.__wrapper_address__()
    except Exception as error:  # This runs the user's code.
        raise Uncacheable(f"has no address ({error!r})") from None
    if type(address) is not int or address <= 0:  # The code would ask again at each call.
        raise Uncacheable("has no address yet")
    return address


def describe(function: Any) -> tuple[Any, ...]:
    """Return the values that identify a C function's type in a key. Raises Uncacheable."""
    if isinstance(function, Callback):
        return "callback", function._identity
    if isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        given: Any = function.argtypes
        arguments = None if given is None else tuple(map(_ctypes_name, given))
        return "ctypes", function._flags_, _ctypes_name(function.restype), arguments
    if is_cffi(function):
        kind = _ffi().typeof(function)
        return "cffi", kind.cname, *_registered_types(kind)
    try:
        signature = function._sig if library.is_numba_callback(function) else function.signature()
        return "first-class", signature.return_type, *signature.args
    except Exception as error:  # This runs the user's code.
        raise Uncacheable(f"has no signature ({error!r})") from None


def _ctypes_name(kind: Any) -> str:
    """Name a type of ctypes. numba accepts only the module's own, and pointers to those."""
    if isinstance(kind, type) and issubclass(kind, ctypes._Pointer):
        return _ctypes_name(getattr(kind, "_type_", ...)) + "*"
    if kind is None:
        return "void"
    name = getattr(kind, "__name__", "")
    return name if getattr(ctypes, name, None) is kind else "other"


def _ffi() -> Any:
    return sys.modules["_cffi_backend"].FFI()


def _registered_types(kind: Any) -> Iterator[tuple[str, Any]]:
    """Yield each type within a cffi type to which the program has given a numba type of its own."""
    if kind.kind == "function":
        for each in (kind.result, *kind.args):
            yield from _registered_types(each)
    elif kind.kind in ("pointer", "array"):
        yield from _registered_types(kind.item)
    else:
        table = getattr(sys.modules.get("numba.core.typing.cffi_utils"), "_cached_type_map", None)
        if (given := (table or {}).get(kind)) is not None and given.name != _usual_name(kind):
            yield kind.cname, given


def _usual_name(kind: Any) -> str | None:
    """Return the name of the numba type that a cffi type has by default, if it has one."""
    names = {"void": "none", "_Bool": "bool", "char": "int8", "float": "float32"}
    if name := (names | {"double": "float64"}).get(kind.cname):
        return name
    if kind.kind != "primitive":
        return None
    sign = "u" if kind.cname.startswith(("u", "size_t")) else ""
    return f"{sign}int{8 * _ffi().sizeof(kind)}"
