"""numba.cuda's functions for other libraries' arrays, and its hints for a launch's host arrays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar, cast

import numpy as np

from warmjit._base.errors import DeviceTypeError
from warmjit._driver.runtime.views import InputOnly, MappedBase
from warmjit._program import constants
from warmjit.gpu import _borrowing
from warmjit.gpu._arrays import DeviceArray
from warmjit.gpu._copying import error
from warmjit.gpu._numba_cuda.config import config

_T = TypeVar("_T")


def is_cuda_array(obj: object) -> bool:
    """Whether an object is a device array, or offers the CUDA array interface."""
    if isinstance(obj, MappedBase):
        return obj._is_mapped
    return isinstance(obj, DeviceArray) or hasattr(obj, "__cuda_array_interface__")


def as_cuda_array(obj: object, sync: bool = True) -> DeviceArray:
    """Return a device array over the memory of any object that has the CUDA array interface.

    It keeps `obj` alive until it is dropped and no queued work uses it. With `sync`, later work
    follows what the stream of `obj` has queued so far. A device array is returned as it is.
    """
    if isinstance(obj, DeviceArray):
        return obj
    if isinstance(obj, MappedBase) and obj._is_mapped and not obj._view:
        return cast(DeviceArray, obj)
    array = _borrowing.wrap(obj, sync and bool(config.CUDA_ARRAY_INTERFACE_SYNC))
    if array is None:
        what = f"this {type(obj).__name__} does not implement the CUDA array interface."
        raise error(what, "copy a host array with gpu.to_device.", DeviceTypeError)
    return array


def from_cuda_array_interface(
    desc: Mapping[str, Any], owner: object = None, sync: bool = True
) -> DeviceArray:
    """Return the device array that a dictionary of the CUDA array interface describes.

    It keeps `owner` alive. With none, the caller must keep the memory alive. With `sync`, this
    waits for the stream that the dictionary names.
    """
    return _borrowing.from_interface(desc, owner, sync and bool(config.CUDA_ARRAY_INTERFACE_SYNC))


def In(value: _T) -> _T:
    """Mark a kernel's argument as an input: what the kernel writes does not come back to the host.

    An array that is on the GPU, in mapped memory or in an arena is still changed in place.
    """
    given: Any = value
    if isinstance(given, list):
        given = given.copy()
    elif constants.is_tuple_class(type(given)):
        given = constants.map_items(given, In)
    elif isinstance(given, (np.ndarray, np.void)) and not hasattr(type(given), "mask"):
        given = given if is_cuda_array(given) else np.asarray(given).view(InputOnly)
    return cast(_T, given)


def Out(value: _T) -> _T:
    """Mark a kernel's argument as an output. It is still uploaded, so unwritten items are kept."""
    return value


def InOut(value: _T) -> _T:
    """Mark a kernel's argument as both an input and an output, as every argument is by default."""
    return value
