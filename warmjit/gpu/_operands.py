"""Prepares the arguments of ufuncs and reductions, and chooses the device that they run on."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from warmjit._driver.runtime import devices
from warmjit._driver.runtime.streams import Stream, as_stream
from warmjit._driver.runtime.views import DEFAULT_STREAM, MappedBase
from warmjit.gpu import _borrowing
from warmjit.gpu._arrays import DeviceArray

if TYPE_CHECKING:
    from warmjit.gpu._numba_cuda.mapping import MappedArray

NUMBERS = (int, float, complex, np.number, np.bool_)


def as_operand(value: Any) -> Any:
    """Return an argument as a number, a NumPy array or a device array. None stays None."""
    if isinstance(value, MappedBase) and value._view:
        return cast("MappedArray", value)._on_device()
    if value is None or isinstance(value, (*NUMBERS, DeviceArray, np.ndarray)):
        return value
    borrowed = _borrowing.wrap(value, sync=True)
    return np.asarray(value) if borrowed is None else borrowed


def stream_for(given: Any, operands: Iterable[Any], backend: str | None) -> Stream:
    """Return the given stream, or else the default one of the operands' device or the target's."""
    if (stream := as_stream(given)) is not None:
        return stream
    found = (each._device for each in operands if isinstance(each, DeviceArray))
    return Stream(next(found, None) or devices.current(backend), None)


def hand_back(given: Iterable[Any], operands: Iterable[Any]) -> None:
    """Make another library's later work on its arrays follow the work that has been queued."""
    for own, array in zip(given, operands, strict=True):
        if array is own or not (
            isinstance(array, DeviceArray) and isinstance(array.stream, Stream)
        ):
            continue
        device, theirs = array._device, array.stream._foreign
        if theirs and not (device.recordings or device.is_recording(theirs)):
            device.order_streams(DEFAULT_STREAM, theirs)
