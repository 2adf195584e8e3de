"""Copies to, from and between device arrays of any layout.

`copy_in`, `copy_out` and `assign` check what a user has given, and call the other functions here.
The driver copies whatever is compact. A kernel gathers or scatters the rest, since the bytes
between a view's items may belong to other work.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from warmjit._base.errors import DeviceError, DeviceTypeError, DeviceValueError, Refusal, message
from warmjit._base.native import DeviceArrayBase
from warmjit._driver.runtime import arguments, bindings, pinning, recordings, streams, views
from warmjit._driver.runtime.device import label_of
from warmjit._driver.runtime.pool import PoolLease
from warmjit._driver.runtime.streams import Stream
from warmjit._driver.runtime.views import DEFAULT_STREAM, DeviceView, HostArray, NotOnGpu, order_of

if TYPE_CHECKING:
    from warmjit.gpu._arrays import DeviceArray

#: Up to this many bytes, a copy by way of the host costs less than a launch.
_FEW_BYTES = 2**16
_PASS_HOST = "pass a NumPy array. One that is on the GPU already can go to a kernel as it is."


def copy_in(target: DeviceArray, given: Any, stream: Stream | None) -> None:
    """Copy whatever array a user has given to a device array, after checking that it fits."""
    source = borrowed(substitute_bound(given, stream))
    if isinstance(source, (np.ndarray, np.void)):
        source = as_host(source)
    target = _shaped_like(target, source)
    with streams.in_order(stream):
        if isinstance(source, DeviceView):
            # With no stream, a mapped array has been read on return, like any NumPy array.
            source.is_ordered &= bool(stream) or not isinstance(source.owner, np.ndarray)
            copy_on_device(target, source, stream)
        else:
            upload(target, source, stream)


def copy_out(given: Any, source: DeviceArray, stream: Stream | None) -> None:
    """Copy a device array to the host array that a user has given, after checking that it fits."""
    host = np.asarray(given) if isinstance(given, np.void) else given
    source = _shaped_like(source, host)
    if not host.flags.writeable:
        raise error("the host array is read-only.", "pass a writable one, or none.")
    if bindings.BOUND and bindings.overlapping(host):
        what = "an arena holds the host array, and would overwrite it with its own copy."
        raise error(what, "copy to another array, or release this one first.")
    with streams.in_order(stream):
        download(host, source, stream)
    source._device.check_indirect_launches()


def assign(target: DeviceArray, value: Any) -> None:
    """Broadcast a number or an array to a device array, on the default stream."""
    value = substitute_bound(value, None)
    found = borrowed(value)
    what = f"this {type(value).__name__} does not fit in {target.shape} {target.dtype}."
    fix = "assign one item, or an array that broadcasts to that."
    if isinstance(found, DeviceView):
        if found.dtype == target.dtype or not isinstance(value, (DeviceArrayBase, np.ndarray)):
            if not (spread := views.broadcast(found, target.shape)):
                raise error(what, fix, DeviceValueError)
            copy_in(target, spread, None)
            return
        recordings.refuse_during(None, "convert a device array")
        target._device.wait_for_stream(DEFAULT_STREAM)
        value = np.asarray(value)  # NumPy converts it.
    try:
        shape = np.shape(np.asarray(value, target.dtype) if target.dtype.names else value)
        host = np.empty(shape, target.dtype)
        host[...] = value
        whole = np.broadcast_to(host, target.shape)
    except (TypeError, ValueError, OverflowError):
        raise error(what, fix, DeviceValueError) from None
    if host.size == 1:
        fill(target, whole)
    else:
        upload(target, whole, None)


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
        if not lease.is_empty:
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


def check_fit(array: DeviceArray | HostArray, other: Any) -> None:
    """Raise unless two arrays have one dtype, and one shape apart from axes of extent 1."""
    is_array = isinstance(other, (np.ndarray, DeviceView))
    is_same_type = is_array and other.dtype == array.dtype
    if is_same_type and [n for n in other.shape if n != 1] == [n for n in array.shape if n != 1]:
        return
    given = f"{other.shape} {other.dtype}" if is_array else type(other).__name__
    what = f"a copy needs a NumPy array that is {array.shape} {array.dtype}, but got {given}."
    kind = DeviceValueError if is_same_type else DeviceTypeError
    raise error(what, "give both the same shape and dtype.", kind)


def _shaped_like(array: DeviceArray, other: Any) -> DeviceArray:
    """Return a view with the shape of the other side of a copy, or raise if the two do not fit."""
    check_fit(array, other)
    if other.shape == array.shape:
        return array
    steps = (step for n, step in zip(array.shape, array.strides, strict=True) if n != 1)
    strides = tuple(0 if extent == 1 else next(steps) for extent in other.shape)
    return array._subview(0, other.shape, strides, array.dtype)


def substitute_bound(source: Any, stream: Stream | None) -> Any:
    """Return the device copy of `source` if an arena holds it, and otherwise `source`."""
    if not bindings.BOUND or isinstance(source, tuple):
        return source
    used: dict[str, bindings.Binding] = {}
    try:
        found = bindings.resident("ary", source, used)
    except Refusal as refusal:
        raise error(refusal.what, refusal.fix) from None
    if used and (recording := recordings.current(stream)):
        recording.contents.bindings.setdefault(used["ary"], False)
    return found


def borrowed(value: Any) -> Any:
    """Return a `DeviceView` for an array on a GPU, and anything else as it is."""
    try:
        return arguments.borrow(value)
    except NotOnGpu:
        return value
    except Refusal as refusal:
        raise error(refusal.what, refusal.fix) from None


def as_host(value: Any) -> HostArray:
    """Return a value as a NumPy array, or raise `DeviceError`."""
    if hasattr(type(value), "mask") and isinstance(value, np.ndarray):
        raise error("a masked array would lose its mask.", "pass its data and its mask.")
    try:
        host = np.asarray(value)
    except (TypeError, ValueError) as reason:
        raise error(f"this is not an array on the host: {reason}", _PASS_HOST) from None
    if host.dtype == object and not host.ndim:
        raise error(f"this {type(value).__name__} is not an array on the host.", _PASS_HOST)
    return host


def checked_dtype(given: Any) -> np.dtype[Any]:
    """Return the dtype that a user has named, or raise `DeviceError`."""
    try:
        return views.dtype_named(given)
    except Refusal as refusal:
        raise error(refusal.what, refusal.fix, DeviceTypeError) from None


def error(what: str, fix: str, kind: type[DeviceError] = DeviceError) -> DeviceError:
    """Return a `DeviceError` about a device array."""
    return kind(message("device array", what, fix))
