"""Keeps track of pinned host memory, which a stream can copy while the host does other work."""

from __future__ import annotations

import _thread
import weakref

from warmjit._base.errors import DeviceError
from warmjit._driver.runtime.device import Device
from warmjit._driver.runtime.lifetimes import Handle

#: CUDA's status for a range of which some part is pinned.
_ALREADY_PINNED = 712
_lock = _thread.RLock()
#: The pinned ranges, by first address. Each stays pinned while anything holds its handle, be it a
#: graph or a queued copy.
_pinned: weakref.WeakValueDictionary[int, Handle] = weakref.WeakValueDictionary()


def covering(device: Device, start: int, size: int) -> Handle | None:
    """Return the pin of this device's back end that covers a range of host memory, if any."""
    with _lock:
        found = [*_pinned.items()]
    for first, pin in found:
        if first <= start and start + size <= first + pin.size and pin.free.alive:
            if pin.device.backend == device.backend:
                return pin
    return None


def pin(device: Device, start: int, size: int, owner: object) -> Handle:
    """Return a pin that covers a range of host memory, pinning the range if there is none."""
    device.check()
    try:
        return _pin(device, start, size, owner)
    except DeviceError as error:
        if error.code != _ALREADY_PINNED or device.recordings:
            raise
    device.synchronize()  # This removes the pins that have been dropped.
    return _pin(device, start, size, owner)


def _pin(device: Device, start: int, size: int, owner: object) -> Handle:
    with _lock:
        found = covering(device, start, size)
        if found is None:
            found = _pinned[start] = device.pin(start, size, owner)
    return found
