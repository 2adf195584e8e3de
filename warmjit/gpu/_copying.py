"""Copies to, from and between device arrays of any layout.

The driver copies whatever is compact. A kernel gathers or scatters the rest, since the bytes
between a view's items may belong to other work.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from warmjit._base.errors import DeviceError, message
from warmjit._driver.runtime import pinning, recordings, streams
from warmjit._driver.runtime.device import label_of
from warmjit._driver.runtime.pool import PoolLease
from warmjit._driver.runtime.streams import Stream
from warmjit._driver.runtime.views import DEFAULT_STREAM, DeviceView, HostArray, order_of

if TYPE_CHECKING:
    from warmjit.gpu._arrays import DeviceArray

#: Up to this many bytes, a copy by way of the host costs less than a launch.
_FEW_BYTES = 2**16


def upload(target: DeviceArray, host: HostArray, stream: Stream | None) -> None:
    """Copy a host array to a device array of the same shape and dtype, or record that copy."""
    device, address, size = target._device, target._address, target.nbytes
    queue, recording = streams.route(stream, device)
    order = order_of(target)
    if not size:
        return
    if not order or not device.can_copy(size, address):
        staged = target._scratch("F" if host.flags.fnc else "C")
        upload(staged, host, stream)
        copy_on_device(target, staged._device_view, stream)
        return
    source = np.asarray(host, order=order)
    start = source.ctypes.data
    pin = pinning.covering(device, start, size) if stream or recording else None
    if recording:
        if not pin:
            what = "a recorded copy from the host needs a pinned array in the same order."
            fix = "use gpu.pinned_array, which each replay reads anew, or copy before the block."
            raise recordings.error(what, fix)
        device.upload(address, start, size, queue)
        recording.add(f"upload {size} bytes", target, source, pin)
    elif pin:
        device.upload(address, start, size, queue)
        device.lifetimes.hold((source, pin), queue)
    elif stream:
        lease = PoolLease(device.pool)
        device.upload_now(address, start, size, queue, lease)
        device.lifetimes.run_later(lease.give_back, queue)
    else:
        _wait_if_shared(target)
        device.upload(address, start, size, None)


def download(host: HostArray, source: DeviceArray, stream: Stream | None) -> None:
    """Copy a device array to a host array of the same shape and dtype.

    A view with small gaps is downloaded whole, and one with large gaps is first gathered on the
    device.
    """
    recordings.refuse_during(stream, "copy to the host")
    device, size, order = source._device, source.nbytes, order_of(source)
    queue = streams.route(stream, device)[0]
    if not size:
        return
    if not stream:
        _wait_if_shared(source)
    view = source._device_view
    if order and host.flags[order]:
        pin = pinning.covering(device, host.ctypes.data, size) if stream else None
        device.download(host.ctypes.data, view.address, size, queue if stream else None)
        if pin:
            device.lifetimes.hold((host, pin), queue)
        elif stream:
            device.wait_for_stream(queue)
    elif view.high - view.low <= 4 * size + _FEW_BYTES:
        data = np.empty(view.high - view.low, np.uint8)
        download(
            data, source._subview(view.low - view.address, data.shape, (1,), data.dtype), stream
        )
        host[...] = np.ndarray(view.shape, view.dtype, data, view.address - view.low, view.strides)
    else:
        staged = source._scratch("F" if host.flags.fnc else "C")
        copy_on_device(staged, view, stream)
        download(host, staged, stream)


def copy_on_device(target: DeviceArray, source: DeviceView, stream: Stream | None) -> None:
    """Copy between two arrays on one device, or record that copy. The arrays may overlap."""
    device, size, view = target._device, target.nbytes, target._device_view
    queue, recording = streams.route(stream, device)
    if not size:
        return
    if source.device != device.number:
        places = label_of(source.device or 0), label_of(device.number)
        what = "the source is on {}, and this array is on {}.".format(*places)
        raise error(what, "copy it through the host.")
    if source.could_overlap(view):
        staged = target._scratch()
        copy_on_device(staged, source, stream)
        source = staged._device_view
    order = order_of(target)
    if order and order == order_of(source) and device.can_copy(size, view.address, source.address):
        if recording:
            device.copy(view.address, source.address, size, queue)
            recording.add(f"copy {size} bytes", target, source)
            return
        with _in_order(target, source, queue):
            device.copy(view.address, source.address, size, queue)
        return
    from warmjit.gpu import _scattering  # Most programs never need its kernels.

    _scattering.move(view, source, stream)


def fill(target: DeviceArray, host: HostArray) -> None:
    """Set every item of a device array to one value. `host` is that value, broadcast."""
    device, address, size = target._device, target._address, target.nbytes
    queue, recording = streams.route(None, device)
    if not size:
        return
    item = host[(slice(1),) * host.ndim + (...,)].tobytes()
    is_plain = order_of(target) and device.can_copy(size, address)
    if not recording:
        _wait_if_shared(target)
    if is_plain and not any(item):
        device.clear(address, size, queue)
        if recording:
            recording.add(f"clear {size} bytes", target)
    elif is_plain and size <= _FEW_BYTES and not recording:
        upload(target, host, None)
    else:
        from warmjit.gpu import _scattering

        _scattering.fill(target._device_view, item)


@contextlib.contextmanager
def _in_order(target: DeviceArray, source: DeviceView, queue: int) -> Iterator[None]:
    """Order the block's work on `queue` with the work of the library that owns `source`."""
    device, is_apart = target._device, source.stream not in (queue, DEFAULT_STREAM)
    if is_apart:
        device.order_streams(source.stream, queue)
    yield
    if is_apart:
        device.order_streams(queue, source.stream)
    if not source.is_ordered:
        device.wait_for_stream(queue)


def _wait_if_shared(array: DeviceArray) -> None:
    """Wait for all streams if another library has the array, since any could be using it."""
    if array._memory.is_shared:
        array._device.synchronize()


def error(what: str, fix: str) -> DeviceError:
    """Return a `DeviceError` about a device array."""
    return DeviceError(message("device array", what, fix))
