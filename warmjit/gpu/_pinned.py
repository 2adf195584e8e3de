"""Pinned host arrays, which streams and graphs can copy while the host does other work."""

from __future__ import annotations

import contextlib
import mmap
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from warmjit._base.errors import DeviceError, message
from warmjit._driver.runtime import devices, pinning, recordings
from warmjit._driver.runtime.device import Device
from warmjit._driver.runtime.lifetimes import Handle
from warmjit._driver.runtime.views import HostArray
from warmjit.gpu._creation import Layout, checked_layout, described, layout_like

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    from warmjit.gpu._creation import Integers


def pinned_array(
    shape: Integers,
    dtype: DTypeLike = np.float64,
    strides: Integers | None = None,
    order: Literal["C", "F"] = "C",
) -> NDArray[Any]:
    """Return a new, uninitialized NumPy array in pinned memory.

    On CUDA, a copy between it and a device array returns at once if it names a stream. A graph can
    record an upload from it, and reads it anew at each replay.
    """
    return allocate(checked_layout(shape, dtype, strides, order), devices.current())[0]


def pinned_array_like(ary: ArrayLike) -> NDArray[Any]:
    """Return a `pinned_array` with the shape, dtype and order of a host or device array."""
    return allocate(layout_like(described(ary)), devices.current())[0]


def allocate(layout: Layout, device: Device) -> tuple[HostArray, Handle]:
    """Return a new host array, and the pin that it holds. Its memory outlives a shutdown."""
    size = max(layout.size, 1)
    try:
        pages = np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), np.uint8)
    except (OSError, OverflowError):
        raise _error(f"the host has no room for {size:,} bytes.", "ask for less.") from None
    pin = pinning.pin(device, pages.ctypes.data, size, pages)
    return array_at(pages.ctypes.data, layout, (pages, pin)), pin


def array_at(address: int, layout: Layout, kept: object) -> HostArray:
    """Return a NumPy array over the host memory from `address` on, which keeps `kept` alive."""
    size = max(layout.size, 1)
    interface = {"data": (address, False), "shape": (size,), "typestr": "u1", "version": 3}
    memory = np.asarray(SimpleNamespace(__array_interface__=interface, kept=kept))
    return np.ndarray(layout.shape, layout.dtype, memory, layout.offset, layout.strides)


@contextlib.contextmanager
def pinned(*arylist: NDArray[Any]) -> Iterator[None]:
    """Return a context manager that pins contiguous NumPy arrays for its block.

    They can then be used like those of `pinned_array`. The end of the block waits for the GPU.
    """
    with pinning_all(arylist, devices.current()):
        yield


@contextlib.contextmanager
def pinning_all(arrays: Sequence[Any], device: Device) -> Iterator[list[Handle | None]]:
    """Pin arrays for a block, and give their pins, of which an empty array has none."""
    for each in arrays:
        if not isinstance(each, np.ndarray) or not each.flags.forc:
            raise _error("only a contiguous NumPy array can be pinned.", "use gpu.pinned_array.")
    recordings.refuse_during(None, "pin an array for a block")
    pins = [pinning.pin(device, a.ctypes.data, a.nbytes, a) if a.nbytes else None for a in arrays]
    try:
        yield pins
    finally:
        pins.clear()
        if device.is_open:
            device.synchronize()


def _error(what: str, fix: str) -> DeviceError:
    return DeviceError(message("pinned memory", what, fix))
