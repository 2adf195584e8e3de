"""Pinned host arrays, which streams and graphs can copy while the host does other work."""

from __future__ import annotations

import contextlib
import math
import mmap
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex

import numpy as np

from warmjit._base.errors import DeviceError, message
from warmjit._driver.runtime import devices, pinning, recordings
from warmjit.gpu._arrays import checked_layout

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray


def pinned_array(
    shape: SupportsIndex | Iterable[SupportsIndex],
    dtype: DTypeLike = np.float64,
    *,
    order: Literal["C", "F"] = "C",
) -> NDArray[Any]:
    """Return a new, uninitialized NumPy array in pinned memory.

    On CUDA, a copy between it and a device array returns at once if it names a stream. A graph can
    record an upload from it, and reads it anew at each replay.
    """
    extents, kind = checked_layout(shape, dtype, order)
    device, size = devices.current(), max(math.prod(extents) * kind.itemsize, 1)
    try:
        pages = np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), np.uint8)
    except (OSError, OverflowError):
        raise _error(f"the host has no room for {size:,} bytes.", "ask for less.") from None
    pin = pinning.pin(device, pages.ctypes.data, size, pages)
    owner = SimpleNamespace(__array_interface__=pages.__array_interface__, kept=(pages, pin))
    return np.ndarray(extents, kind, np.asarray(owner), order=order)


@contextlib.contextmanager
def pinned(*arylist: NDArray[Any]) -> Iterator[None]:
    """Return a context manager that pins contiguous NumPy arrays for its block.

    They can then be used like those of `pinned_array`. The end of the block waits for the GPU.
    """
    for each in arylist:
        if not isinstance(each, np.ndarray) or not each.flags.forc:
            raise _error("only a contiguous NumPy array can be pinned.", "use gpu.pinned_array.")
    recordings.refuse_during(None, "pin an array for a block")
    device = devices.current()
    pins = [pinning.pin(device, a.ctypes.data, a.nbytes, a) for a in arylist if a.nbytes]
    try:
        yield
    finally:
        pins.clear()
        if device.is_open:
            device.synchronize()


def _error(what: str, fix: str) -> DeviceError:
    return DeviceError(message("pinned memory", what, fix))
