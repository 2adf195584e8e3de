"""Asks the system whether a large number is an address in this process."""

from __future__ import annotations

import ctypes
import errno
import os
import sys

_PAGE_SIZE = 4096
#: Below this, macOS maps gigabytes of system libraries at nearly fixed addresses.
_CROWDED = 2**34


def is_in_use(number: int) -> bool:
    """Whether a number points into readable memory, and is not one of the usual constants."""
    return not (number < _CROWDED and _is_round(number)) and _is_readable(number)


def _is_round(number: int) -> bool:
    """Whether a number is a whole number of billions, or near a power of two as masks are."""
    below = 1 << number.bit_length() - 1
    return number % 10**9 == 0 or min(number - below, 2 * below - number) < _PAGE_SIZE


def _is_readable(address: int) -> bool:
    if sys.platform == "win32":
        from warmjit._base import windows

        return windows.is_readable(address)
    # Only the kernel reads the byte, and it reports a bad address where a process would crash.
    try:
        reader, writer = os.pipe()
        try:
            os.write(writer, (ctypes.c_char * 1).from_address(address))
        finally:
            os.close(reader)
            os.close(writer)
    except OSError as error:
        return error.errno != errno.EFAULT  # Without an answer, it is safer not to store the code.
    return True
