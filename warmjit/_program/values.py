"""Describes plain values for a key, and recognizes addresses, which no key can describe."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable
from typing import Any

import numpy as np

from warmjit._program import constants, library
from warmjit._program.vocabulary import Intrinsic, prange

# Shared libraries and mapped memory lie in this range, and few numbers of other kinds do.
_LOWEST, _HIGHEST = 2**32, 2**48


class Uncacheable(Exception):
    """A value cannot be fingerprinted. The message completes a sentence that names the value."""


def joined(texts: Iterable[str]) -> str:
    """Join texts with their lengths, so that no two lists of texts give the same result."""
    return "(" + "".join(f"{len(text)}:{text}" for text in texts) + ")"


def describe_plain(value: Any) -> str | None:
    """Return the text for a value, or None if it holds or refers to others.

    Raises Uncacheable for an integer that is an address in this process.
    """
    kind = type(value)
    if value is None or value is Ellipsis or kind in (bool, str, bytes):
        return ascii(value)
    if kind in (float, complex):
        return f"{kind.__name__} {struct.pack('<dd', value.real, value.imag).hex()}"
    if kind in (int, np.int64, np.uint64) and is_address(int(value)):
        raise Uncacheable("is a raw address")
    if kind is int:
        return hex(value)
    if constants.is_numpy_scalar(value) or kind in (np.str_, np.bytes_):
        return f"{value.dtype} {value.tobytes().hex()}"
    if isinstance(value, (np.dtype, Intrinsic)):
        return repr(value)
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


def is_pointer(value: object) -> bool:
    """Whether `value` is one of the pointers or foreign functions of ctypes, cffi or numba."""
    kind = type(value)
    names = {cls.__name__ for cls in kind.__mro__ if "ctypes" in cls.__module__}
    from_ctypes = not names.isdisjoint(["CFuncPtr", "_Pointer", "c_void_p", "CDLL"])
    from_cffi = kind.__module__.lstrip("_").startswith("cffi")
    return from_ctypes or from_cffi or library.is_numba_callback(value)
