"""An array on a GPU as a launch sees it, whichever library owns it."""

from __future__ import annotations

import importlib
import math
import operator
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from warmjit._base.errors import Refusal
from warmjit._base.native import DeviceArrayBase

#: The driver takes both for the default stream. The protocols allow only the second.
DEFAULT_STREAM, LEGACY_STREAM = 0, 1

HostArray = np.ndarray[Any, Any]
#: Address, shape, strides, dtype and the device's number, which an empty array may lack.
ViewFields = tuple[int, tuple[int, ...], tuple[int, ...], np.dtype[Any], int | None]
#: How to read the arrays of one class quickly: what gives the view, what gives the library's
#: current stream on a device (None for the default one), and whether strides count bytes.
ArrayReader = tuple[Callable[[Any], ViewFields], Callable[[Any], int] | None, bool]
OWN_READER: ArrayReader = (operator.attrgetter("_view"), None, True)


class NotOnGpu(Refusal):
    def __init__(self, value: object) -> None:
        fix = "move it there, or pass np.from_dlpack(array), which a launch copies."
        super().__init__(f"this {type(value).__name__} is not on an NVIDIA GPU.", fix)


class DeviceView:
    def __init__(
        self,
        view: ViewFields,
        owner: object,
        stream: int,
        writable: bool = True,
        is_ordered: bool = True,
    ) -> None:
        self.address, self.shape, self.strides, self.dtype, self.device = view
        #: What keeps the memory alive.
        self.owner = owner
        #: The data is ready for work that is queued here.
        self.stream = DEFAULT_STREAM if stream == LEGACY_STREAM else stream
        self.writable = writable
        #: Whether the owner's later work, freeing included, follows what is queued on `stream`.
        self.is_ordered = is_ordered
        self.size = math.prod(self.shape)
        #: Whether it is in C order.
        self.is_contiguous = True
        compact = self.dtype.itemsize
        #: Its bytes lie between these.
        self.low, self.high = self.address, self.address + compact
        for extent, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            self.is_contiguous &= extent == 1 or stride == compact or not self.size
            compact *= extent
            self.low += min(stride, 0) * (extent - 1)
            self.high += max(stride, 0) * (extent - 1)

    @property
    def is_borrowed(self) -> bool:
        return not isinstance(self.owner, DeviceArrayBase)

    def could_overlap(self, other: DeviceView) -> bool:
        return bool(self.size and other.size) and self.low < other.high and other.low < self.high


def read(value: object, source: ArrayReader) -> DeviceView:
    view_of, stream_of, counts_bytes = source
    address, shape, strides, dtype, device = view_of(value)
    strides = tuple(strides if counts_bytes else (step * dtype.itemsize for step in strides))
    stream = stream_of(device) if stream_of else DEFAULT_STREAM
    return DeviceView((address, tuple(shape), strides, dtype, device), value, stream)


def strides_of(shape: tuple[int, ...], dtype: np.dtype[Any], order: str = "C") -> tuple[int, ...]:
    """Those of a compact array, in bytes."""
    inner = (shape[:axis] if order == "F" else shape[axis + 1 :] for axis in range(len(shape)))
    return tuple(math.prod(extents) * dtype.itemsize for extents in inner)


def order_of(array: Any) -> Literal["C", "F"] | None:
    """Its order, "C" or "F", if it has no gaps. Otherwise None."""
    for order in ("C", "F"):
        triples = zip(
            array.shape, array.strides, strides_of(array.shape, array.dtype, order), strict=True
        )
        if all(extent == 1 or stride == wanted for extent, stride, wanted in triples):
            return order
    return None


def interleaves(array: HostArray | DeviceView) -> bool:
    """Whether some stride fails to clear the axes with shorter strides.

    Only then can two items overlap. No slice or transpose of an ordinary array interleaves.
    """
    axes = zip(map(abs, array.strides), array.shape, strict=True)
    reach = array.dtype.itemsize
    for stride, extent in sorted(axes) if array.size else ():
        if extent > 1 and stride < reach:
            return True
        reach += stride * (extent - 1)
    return False


def is_column_major(array: Any) -> bool:
    return array.flags.fnc if isinstance(array, np.ndarray) else order_of(array) == "F"


def compact(array: HostArray) -> HostArray:
    return np.asarray(array, order="F" if is_column_major(array) else "C")


def bfloat16_dtype() -> np.dtype[Any]:
    try:
        found: np.dtype[Any] = np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    except ImportError:
        raise Refusal("NumPy has no bfloat16 of its own.", "pip install ml_dtypes") from None
    return found
