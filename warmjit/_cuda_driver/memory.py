"""Device memory and the arrays in it."""

from __future__ import annotations

import importlib
import math
import operator
import sys
import weakref
from ctypes import c_uint64
from typing import Any

import numpy as np

from warmjit._cuda_driver import device as devices
from warmjit._errors import DeviceError, message
from warmjit._program.vocabulary import bfloat16

Host = np.ndarray[Any, Any]


class Allocation:
    def __init__(self, size: int) -> None:
        with devices.current() as device:
            # The driver refuses to allocate nothing.
            self.address = device.get(c_uint64, "cuMemAlloc_v2", min(max(size, 1), sys.maxsize))
        self.free = weakref.finalize(self, _free, device, self.address)
        self.free.atexit = False

    def upload(self, source: int, size: int, offset: int = 0) -> None:
        with devices.current() as device:
            device.call("cuMemcpyHtoD_v2", self.address + offset, source, size)

    def download(self, target: int, size: int, offset: int = 0) -> None:
        """Waits for the kernels that were launched before."""
        with devices.current() as device:
            device.call("cuMemcpyDtoH_v2", target, self.address + offset, size)


def _free(device: devices.Device, address: int) -> None:
    try:
        with device:
            device.call("cuMemFree_v2", address)  # It waits for queued kernels.
    except DeviceError:
        pass  # After a fork or a kernel's fault, the memory is gone with the context.


class DeviceArray:
    """A compact array on the GPU. Make one with `gpu.to_device` or `gpu.device_array`."""

    def __init__(self, shape: Any, dtype: Any, order: str = "C") -> None:
        if not isinstance(order, str) or order not in ("C", "F"):
            raise _error(f"the order cannot be {order!r}.", 'pass "C" or "F".')
        try:
            extents = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
            self._dtype: np.dtype[Any] = np.dtype(_bfloat16() if dtype is bfloat16 else dtype)
        except TypeError as error:
            raise _error(f"{error}.", "pass a shape of integers, and a NumPy dtype.") from None
        if self._dtype.hasobject or min(extents, default=0) < 0:
            what = f"there can be no device array of shape {extents} and dtype {self._dtype}."
            raise _error(what, "pass extents of 0 or more, and a dtype of numbers.")
        self._shape = extents
        # With one long axis or none, the two orders are the same.
        self._order: Any = order if sum(n > 1 for n in extents) > 1 and self.size else "C"
        self._memory = Allocation(self.nbytes)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def strides(self) -> tuple[int, ...]:
        shape, itemsize = self._shape, self._dtype.itemsize
        inner = (
            shape[:axis] if self._order == "F" else shape[axis + 1 :] for axis in range(self.ndim)
        )
        return tuple(math.prod(extents) * itemsize for extents in inner)

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    @property
    def nbytes(self) -> int:
        return self.size * self._dtype.itemsize

    def __len__(self) -> int:
        return self._shape[0]

    def copy_to_device(self, ary: Host) -> None:
        """Replace the contents with those of a host array of the same shape and dtype."""
        self._check_like(ary)
        source = np.asarray(ary, order=self._order)
        self._memory.upload(source.ctypes.data, self.nbytes)

    def copy_to_host(self, ary: Host | None = None) -> Host:
        """The contents, once earlier launches have finished: in `ary`, or in a new array."""
        if ary is None:
            ary = np.empty(self._shape, self._dtype, self._order)
        self._check_like(ary)
        if not ary.flags.writeable:
            raise _error("the host array is read-only.", "pass a writable one, or none.")
        if ary.flags[self._order]:
            self._memory.download(ary.ctypes.data, self.nbytes)
        else:
            ary[...] = self.copy_to_host()
        return ary

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Host:
        if copy is False:
            raise ValueError("a device array cannot become a host array without a copy")
        return self.copy_to_host().astype(dtype or self._dtype, copy=False)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy or a pickle gets the contents, and memory of its own.
        return to_device, (self.copy_to_host(),)

    def __repr__(self) -> str:
        return f"<device array of shape {self._shape} and dtype {self._dtype}>"

    def _check_like(self, host: object) -> None:
        if not isinstance(host, np.ndarray) or (host.shape, host.dtype) != (self.shape, self.dtype):
            given = (
                f"{host.shape} {host.dtype}"
                if isinstance(host, np.ndarray)
                else type(host).__name__
            )
            what = f"a copy needs a NumPy array that is {self.shape} {self.dtype}, but got {given}."
            raise _error(what, "give both the same shape and dtype.")


def to_device(obj: Any) -> DeviceArray:
    """A copy of a host array on the GPU: in Fortran order if it is, and otherwise in C order."""
    host = as_host(obj)
    array = empty_like(host)
    array.copy_to_device(host)
    return array


def empty_like(model: Host | DeviceArray) -> DeviceArray:
    return DeviceArray(model.shape, model.dtype, "F" if is_column_major(model) else "C")


def is_column_major(array: Host | DeviceArray) -> bool:
    return array._order == "F" if isinstance(array, DeviceArray) else array.flags.fnc


def compact(array: Host) -> Host:
    return np.asarray(array, order="F" if is_column_major(array) else "C")


def _bfloat16() -> Any:
    try:
        return importlib.import_module("ml_dtypes").bfloat16
    except ImportError:
        raise _error("NumPy has no bfloat16 of its own.", "pip install ml_dtypes") from None


def as_host(value: Any) -> Host:
    if hasattr(type(value), "mask") and isinstance(value, np.ndarray):
        raise _error("a masked array would lose its mask.", "pass its data and its mask.")
    try:
        return np.asarray(value)
    except (TypeError, ValueError) as error:
        raise _error(f"this is not an array: {error}", "pass a NumPy array.") from None


def _error(what: str, fix: str) -> DeviceError:
    return DeviceError(message("device array", what, fix))
