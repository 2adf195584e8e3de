"""Has a thread of the CUDA driver call Python functions, in a stream's order."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable
from ctypes import c_int, c_void_p

from warmjit._driver.cuda.context import PrimaryContext

#: The functions that have not been called yet, by the number that the driver passes back.
_queued: dict[int, Callable[[int], object]] = {}
_numbers = itertools.count(1)


@ctypes.CFUNCTYPE(None, c_void_p, c_int, c_void_p)  # type: ignore[untyped-decorator]
def _call(stream: int | None, status: int, number: int) -> None:
    _queued.pop(number)(status)


def queue(context: PrimaryContext, stream: int, action: Callable[[int], object]) -> None:
    """Queue a call of `action` with the stream's status. It is made even after a kernel's fault."""
    number = next(_numbers)
    _queued[number] = action
    try:
        context.call("cuStreamAddCallback", stream, ctypes.cast(_call, c_void_p), number, 0)
    except BaseException:
        _queued.pop(number, None)
        raise
