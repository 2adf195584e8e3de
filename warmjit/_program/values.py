"""The text that stands for a plain value in a key."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable
from typing import Any

import numpy as np

from warmjit._program import constants
from warmjit._program.addresses import is_address
from warmjit._program.vocabulary import Intrinsic, prange


class Uncacheable(Exception):
    """A value cannot be fingerprinted. The text completes a sentence about it."""


def joined(texts: Iterable[str]) -> str:
    return "(" + "".join(f"{len(text)}:{text}" for text in texts) + ")"


def describe_plain(value: Any) -> str | None:
    """None for a value that holds or refers to others."""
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
    """numba puts addresses and serial numbers into the names of some types."""
    return re.sub(r"(#| at 0x)[0-9a-f]{6,}|(?<=undefined\))\d+", "", name)


def contents(array: Any) -> bytes:
    """The bytes of an array or record in C order, without the padding between fields."""
    if array.dtype.names:
        return b"".join(contents(np.asarray(array[name])) for name in array.dtype.names)
    return bytes(array.tobytes())
