"""Describes plain values for a key, and recognizes addresses and C functions."""

from __future__ import annotations

import re
import struct
import sys
from collections.abc import Iterable
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from warmjit._program import constants, library
from warmjit._program.vocabulary import Described, Intrinsic, prange

# Shared libraries and mapped memory lie in this range, and few numbers of other kinds do.
_LOWEST, _HIGHEST = 2**32, 2**48


class Uncacheable(Exception):
    """A value cannot be fingerprinted. The message completes a sentence that names the value."""


class Callback:
    """The base class of what `warmjit.cfunc` returns, by which lower packages recognize it."""

    #: The values that identify its signature in a key.
    _identity: tuple[Any, ...]

    @property
    def address(self) -> int:
        """The address of the code. It stays valid after this object has been dropped."""
        raise NotImplementedError


def joined(texts: Iterable[str]) -> str:
    """Join texts with their lengths, so that no two lists of texts give the same result."""
    return "(" + "".join([f"{len(text)}:{text}" for text in texts]) + ")"


def describe_plain(value: Any) -> str | None:
    """Return the text for a value, or None if it holds or refers to others.

    An integer that is an address in this process is described by the name under which a Cython
    module exports it. Any other address raises Uncacheable.
    """
    kind = type(value)
    if value is None or value is Ellipsis or kind in (bool, str, bytes):
        return ascii(value)
    if kind in (float, complex):
        return f"{kind.__name__} {struct.pack('<dd', value.real, value.imag).hex()}"
    if is_integer_address(value):
        from warmjit._program import cython_exports

        if names := cython_exports.names_of(int(value)):
            return f"{kind.__name__} at {names}"
        raise Uncacheable("is a raw address")
    if kind is int:
        return hex(value)
    if constants.is_numpy_scalar(value) or kind in (np.str_, np.bytes_):
        return f"{value.dtype} {value.tobytes().hex()}"
    if isinstance(value, (np.dtype, Intrinsic)):
        return repr(value)
    if isinstance(value, Described):
        return value.key_text
    return "prange" if value is prange else None


def without_addresses(name: str) -> str:
    """Return the name of a numba type without the addresses and serial numbers that some have."""
    return re.sub(r"(#| at 0x)[0-9a-f]{6,}|(?<=undefined\))\d+", "", name)


def contents(array: Any) -> bytes:
    """Return the bytes of an array or record in C order, without the padding between fields."""
    if array.dtype.names:
        return b"".join(contents(np.asarray(array[name])) for name in array.dtype.names)
    return bytes(array.tobytes())


def is_address(number: int) -> bool:
    """Whether a number points into readable memory of this process."""
    if not _LOWEST <= number < _HIGHEST:
        return False
    from warmjit._program import addresses

    return addresses.is_in_use(number)


def is_integer_address(value: Any) -> bool:
    """Whether a value is an integer that points into readable memory of this process."""
    return type(value) in (int, np.int64, np.uint64) and is_address(int(value))


def is_c_function(value: Any) -> bool:
    """Whether compiled code calls a value through its address.

    That is a function of ctypes or cffi, a `cfunc`, or a `WrapperAddressProtocol` of numba's.
    """
    kind = type(value)
    if issubclass(kind, Callback) or library.is_numba_callback(value):
        return True
    if any(base.__name__ == "CFuncPtr" and "ctypes" in base.__module__ for base in kind.__mro__):
        return True
    if is_cffi(value):
        return not is_ffi(value) and _is_cffi_function(value)
    protocol = getattr(sys.modules.get("numba.core.types"), "WrapperAddressProtocol", ())
    return hasattr(kind, "__wrapper_address__") and issubclass(kind, protocol)


def is_cffi(value: Any) -> bool:
    """Whether a value is an object of cffi's, or a function of a module that cffi has compiled."""
    kind = type(value.__self__ if type(value) is BuiltinFunctionType else value)
    return str(kind.__module__).partition(".")[0] in ("_cffi_backend", "cffi")


def is_ffi(value: object) -> bool:
    """Whether a value is an `FFI` of cffi's, of which compiled code can use `from_buffer`."""
    return type(value).__name__ == "FFI" and is_cffi(value)


def _is_cffi_function(value: object) -> bool:
    try:
        return bool(sys.modules["_cffi_backend"].FFI().typeof(value).kind == "function")
    except TypeError:
        return False


def is_pointer(value: object) -> bool:
    """Whether `value` is one of the pointers or foreign functions of ctypes, cffi or numba."""
    kind = type(value)
    names = {cls.__name__ for cls in kind.__mro__ if "ctypes" in cls.__module__}
    from_ctypes = not names.isdisjoint(["CFuncPtr", "_Pointer", "c_void_p", "CDLL"])
    return from_ctypes or is_cffi(value) or library.is_numba_callback(value)
