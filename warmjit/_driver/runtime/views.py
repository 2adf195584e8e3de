"""Describes an array on a GPU in one way, whichever library owns it."""

from __future__ import annotations

import importlib
import math
import operator
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from warmjit._base.errors import Refusal
from warmjit._base.native import DeviceArrayBase
from warmjit._program import library, vocabulary

#: CUDA takes either number for the default stream. DLPack and the CUDA array interface allow only
#: the second.
DEFAULT_STREAM, LEGACY_STREAM = 0, 1

HostArray = np.ndarray[Any, Any]
#: An array's address, shape, strides and dtype, and its device's number, which an empty array may
#: lack. native/device_arrays.c reads this tuple and the next by position.
ViewFields = tuple[int, tuple[int, ...], tuple[int, ...], np.dtype[Any], int | None]
#: How to read the arrays of one class quickly. It holds a function that returns an array's fields,
#: a function that returns the library's current stream on a device (or None for the default
#: stream), and whether the strides count bytes and not items.
ArrayReader = tuple[Callable[[Any], ViewFields], Callable[[Any], int] | None, bool]
#: The reader of warmjit's own device arrays.
OWN_READER: ArrayReader = (operator.attrgetter("_view"), None, True)


class MappedBase(HostArray):
    """The base of NumPy arrays whose memory a GPU may be able to use in place."""

    #: Whether the array lies in mapped memory, which a copy of it does not.
    _is_mapped = False

    @property
    def _view(self) -> ViewFields | None:
        """The array as the GPU sees it, or None if it must be copied like any other."""
        return None


class InputOnly(HostArray):
    """A view of a host array that a launch copies on its own, and never writes back."""


class NotOnGpu(Refusal):
    """The refusal of a foreign array that is not in the memory of an NVIDIA GPU."""

    def __init__(self, value: object) -> None:
        fix = "move it there, or pass np.from_dlpack(array), which a launch copies."
        super().__init__(f"this {type(value).__name__} is not on an NVIDIA GPU.", fix)


class DeviceView:
    """The place and layout of an array on a GPU, and the stream it belongs to.

    Strides count bytes, as in NumPy.
    """

    def __init__(
        self,
        view: ViewFields,
        owner: object,
        stream: int,
        writable: bool = True,
        is_ordered: bool = True,
    ) -> None:
        self.address, self.shape, self.strides, self.dtype, self.device = view
        #: The object that keeps the memory alive.
        self.owner = owner
        #: Work that is queued on this stream finds the data ready.
        self.stream = DEFAULT_STREAM if stream == LEGACY_STREAM else stream
        self.writable = writable
        #: Whether the owner's later work, freeing included, follows what is queued on `stream`. If
        #: not, a launch must wait for its kernel before it returns.
        self.is_ordered = is_ordered
        self.size = math.prod(self.shape)
        #: Whether the array is in C order.
        self.is_contiguous = True
        compact = self.dtype.itemsize
        #: The address of the array's lowest byte, and the address after its highest.
        self.low, self.high = self.address, self.address + compact
        for extent, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            self.is_contiguous &= extent == 1 or stride == compact or not self.size
            compact *= extent
            self.low += min(stride, 0) * (extent - 1)
            self.high += max(stride, 0) * (extent - 1)

    @property
    def is_borrowed(self) -> bool:
        """Whether the memory belongs to another library."""
        return not isinstance(self.owner, DeviceArrayBase)

    def could_overlap(self, other: DeviceView) -> bool:
        """Whether the address ranges of two arrays intersect."""
        return bool(self.size and other.size) and self.low < other.high and other.low < self.high


def read(value: object, source: ArrayReader) -> DeviceView:
    """Return the view of an array, using the reader for its class."""
    view_of, stream_of, counts_bytes = source
    address, shape, strides, dtype, device = view_of(value)
    strides = tuple(strides if counts_bytes else (step * dtype.itemsize for step in strides))
    stream = stream_of(device) if stream_of else DEFAULT_STREAM
    return DeviceView((address, tuple(shape), strides, dtype, device), value, stream)


def strides_of(shape: tuple[int, ...], dtype: np.dtype[Any], order: str = "C") -> tuple[int, ...]:
    """Return the strides, in bytes, of a compact array in C or Fortran order."""
    inner = (shape[:axis] if order == "F" else shape[axis + 1 :] for axis in range(len(shape)))
    return tuple(math.prod(extents) * dtype.itemsize for extents in inner)


def order_of(array: Any) -> Literal["C", "F"] | None:
    """Return the order of a compact array, or None for any other. If both apply, it is "C"."""
    return "C" if is_compact(array, "C") else "F" if is_compact(array, "F") else None


def is_compact(array: Any, order: str) -> bool:
    """Whether an array's items lie in C or Fortran order, without gaps."""
    step, wanted = -1 if order == "C" else 1, array.dtype.itemsize
    for extent, stride in zip(array.shape[::step], array.strides[::step], strict=True):
        if extent != 1 and stride != wanted:
            return False
        wanted *= extent
    return True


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
    """Whether an array is in Fortran order, and not also in C order."""
    return array.flags.fnc if isinstance(array, np.ndarray) else order_of(array) == "F"


def compact(array: HostArray) -> HostArray:
    """Return a host array without gaps: itself if it has none, and otherwise a copy in C order."""
    return np.asarray(array, order="F" if is_column_major(array) else "C")


def broadcast(view: DeviceView, shape: tuple[int, ...]) -> DeviceView | None:
    """Return a view that is broadcast to a shape as NumPy would, or None if it cannot be."""
    axes = [*zip(view.shape, view.strides, strict=True)]
    while len(axes) > len(shape) and axes[0][0] == 1:
        del axes[0]
    axes[:0] = [(1, 0)] * (len(shape) - len(axes))
    if len(axes) > len(shape) or any(
        n not in (1, m) for (n, _), m in zip(axes, shape, strict=True)
    ):
        return None
    strides = tuple(0 if extent == 1 else stride for extent, stride in axes)
    fields = (view.address, shape, strides, view.dtype, view.device)
    return DeviceView(fields, view.owner, view.stream, view.writable, view.is_ordered)


def dtype_named(given: Any) -> np.dtype[Any]:
    """Return the dtype that a user has named, perhaps by a type of numba's, or raise `Refusal`."""
    if given is vocabulary.bfloat16:
        return bfloat16_dtype()
    try:
        dtype: np.dtype[Any] = np.dtype(library.numba_number_name(given) or given)
    except TypeError as reason:
        raise Refusal(f"{reason}.", "pass a NumPy dtype.") from None
    if dtype.hasobject:
        raise Refusal(f"there can be no device array of dtype {dtype}.", "pass a dtype of numbers.")
    return dtype


def bfloat16_dtype() -> np.dtype[Any]:
    """Return the bfloat16 of the ml_dtypes package, or raise `Refusal` if that is missing."""
    try:
        found: np.dtype[Any] = np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    except ImportError:
        from warmjit._base import installing

        raise Refusal(
            "NumPy has no bfloat16 of its own.", installing.package("ml_dtypes")
        ) from None
    return found
