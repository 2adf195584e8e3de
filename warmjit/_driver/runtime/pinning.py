"""The host memory that is pinned, which a stream can copy without the host's help."""

from __future__ import annotations

import _thread
import weakref

from warmjit._driver.runtime.device import Device
from warmjit._driver.runtime.lifetimes import Handle

_lock = _thread.RLock()
#: By its first byte. What a graph or a queued copy holds stays pinned.
_pinned: weakref.WeakValueDictionary[int, Handle] = weakref.WeakValueDictionary()


def covering(device: Device, start: int, size: int) -> Handle | None:
    with _lock:
        found = [*_pinned.items()]
    for first, pin in found:
        if first <= start and start + size <= first + pin.size and pin.free.alive:
            if pin.device.backend == device.backend:
                return pin
    return None


def pin(device: Device, start: int, size: int, owner: object) -> Handle:
    device.check()
    with _lock:
        found = covering(device, start, size)
        if found is None:
            found = _pinned[start] = device.pin(start, size, owner)
    return found
