"""Makes device arrays over the memory of other libraries' arrays."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from typing import Any

from warmjit._base.errors import DeviceNotImplementedError, DeviceValueError, Refusal
from warmjit._driver.runtime import devices, external_streams, foreign, views
from warmjit._driver.runtime.lifetimes import Handle
from warmjit._driver.runtime.views import DEFAULT_STREAM, LEGACY_STREAM, NotOnGpu, ViewFields
from warmjit.gpu._arrays import DeviceArray
from warmjit.gpu._copying import error


def wrap(value: Any, sync: bool) -> DeviceArray | None:
    """Return a device array over a foreign array, or None if the value is not an array on a GPU.

    With `sync`, later work follows what the array's own stream has queued so far.
    """
    reader = foreign.source_of(type(value))
    if reader is None:
        interface = getattr(value, "__cuda_array_interface__", None)
        return None if interface is None else from_interface(interface, value, sync)
    try:
        view = views.read(value, reader)
        fields = (view.address, view.shape, view.strides, view.dtype, view.device)
        array = _over(fields, value, view.stream)
    except NotOnGpu:
        return None
    except (Refusal, RuntimeError) as reason:  # PyTorch raises the second for a sparse tensor.
        raise _unusable(reason, "pass a dense array that is on the GPU.") from None
    # PyTorch and CuPy name their current stream, and waiting for that would stall their programs.
    if sync and view.stream and not array._device.is_recording(view.stream):
        array._device.order_streams(view.stream, DEFAULT_STREAM)
    return array


def from_interface(interface: Mapping[str, Any], owner: object, sync: bool) -> DeviceArray:
    """Return the device array that a CUDA array interface describes, and have it keep `owner`.

    With `sync`, wait for the stream that the interface names, unless that is the default one.
    """
    try:
        if interface.get("mask") is not None:
            fix = "pass its data and its mask."
            raise error("Masked arrays are not supported.", fix, DeviceNotImplementedError)
        fields = foreign.fields_of(interface, owner)
        stream = operator.index(interface.get("stream") or DEFAULT_STREAM)
        array = _over(fields, owner, stream)
    except (Refusal, AttributeError, LookupError, TypeError, ValueError) as reason:
        fix = (
            'pass a dictionary with "shape", "typestr" and "data", as the CUDA array interface is.'
        )
        raise _unusable(reason, fix) from None
    if sync and not isinstance(array.stream, int):
        array.stream.synchronize()
    return array


def _over(fields: ViewFields, owner: object, stream: int) -> DeviceArray:
    """Return a device array that keeps `owner` alive, until no queued work uses its memory."""
    address, shape, strides, dtype, index = fields
    size = math.prod(shape) * dtype.itemsize
    if len(strides) != len(shape) or min(shape, default=0) < 0 or dtype.hasobject:
        raise Refusal(f"no array is {shape} {dtype} with the strides {strides}.", "correct those.")
    if size and not address:
        raise Refusal("it has a shape, but no memory.", "pass a dense array.")
    device = devices.current("cuda") if index is None else devices.at("cuda", index)
    device.ensure_started()
    memory = Handle(device, address, lambda _: owner, size)
    memory.is_shared = device.has_foreign_arrays = True
    array = DeviceArray(device, memory, address, shape, strides, dtype)
    if stream not in (DEFAULT_STREAM, LEGACY_STREAM):
        array.stream = external_streams.wrap(device, stream)
    return array


def _unusable(reason: Exception, fix: str) -> Exception:
    """Return the error for an array that cannot be shared. A refusal brings its own fix."""
    if isinstance(reason, Refusal):
        return error(reason.what, reason.fix, DeviceValueError)
    return error(f"this array cannot be shared ({reason!r}).", fix, DeviceValueError)
