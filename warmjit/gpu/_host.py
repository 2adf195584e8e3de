"""The choice of a device, its streams, and its end."""

from __future__ import annotations

import contextlib
import operator
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from warmjit._api import decorator
from warmjit._base.errors import DeviceError, message
from warmjit._driver.runtime import devices as _devices
from warmjit._driver.runtime import recordings
from warmjit._driver.runtime.device import TITLES, Device, missing_device_error
from warmjit._driver.runtime.streams import Event, Stream
from warmjit.gpu import _arena


class Capabilities(NamedTuple):
    """What a device is, and what it can do."""

    backend: str
    #: With `backend`, the arguments of `gpu.use`.
    number: int
    name: str
    #: As `entry` and `precompile` take it.
    arch: str
    #: Of CUDA, the latest that the driver runs.
    driver: str
    max_threads: int
    max_shared_bytes: int
    max_array_bytes: int
    #: The largest counts of an indirect launch.
    max_indirect_grid: tuple[int, ...]
    float64: bool
    timed_events: bool
    #: Whether the driver itself pools memory in stream order, replays graphs, and reads counts.
    native_pools: bool
    native_graphs: bool
    native_indirect: bool
    #: The version of `cuStreamGetCaptureInfo` that is used: 2 or 3. None on Vulkan.
    capture_query: int | None


class _DeviceChoice(contextlib.AbstractContextManager[None]):
    def __init__(self, undo: Callable[[], None]) -> None:
        self._undo = undo

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._undo()


def jit(fn: Any = None, *, target: str = "gpu", **options: Any) -> Any:
    """`warmjit.jit`, for the GPU."""
    return decorator.jit(fn, target=target, **options)


def use(backend: str, index: int = 0) -> contextlib.AbstractContextManager[None]:
    """Choose where new arrays, streams and graphs go: from now on, or for a `with` block.

    The main thread chooses for all threads that have made no choice of their own.
    """
    device = _checked_device(backend, index)
    is_main = threading.current_thread() is threading.main_thread()
    return _DeviceChoice(_devices.choose((device.backend, device.index), for_process=is_main))


def is_available(backend: str | None = None) -> bool:
    """Whether the chosen GPU works; or with "cuda" or "vulkan", whether that back end does.

    Unless it was chosen, Vulkan does not count in a program that has a kernel for CUDA alone.
    """
    if backend is not None:
        _check_backend(backend)
    elif "cuda" in _devices.TARGETED and not _devices.chosen():
        backend = "cuda"
    try:
        _devices.current(backend)
    except DeviceError:
        return False
    return True


def capabilities() -> Capabilities:
    """Those of the chosen device."""
    return _capabilities_of(_devices.current())


def devices(backend: str | None = None) -> list[Capabilities]:
    """Every device that works, of one back end or of both."""
    found = []
    for each in TITLES if backend is None else [_check_backend(backend)]:
        for index in range(_devices.at(each).count() if is_available(each) else 0):
            with contextlib.suppress(DeviceError):
                found.append(_capabilities_of(_devices.at(each, index)))
    return found


def stream() -> Stream:
    """A new queue of work. It runs beside other streams, and in order with the default one."""
    device = _current()
    return Stream(device, device.new_stream(is_ordered=True))


def default_stream() -> Stream:
    """Where work goes that names no stream."""
    return Stream(_current(), None)


def event(timing: bool = True) -> Event:
    """A new event, which marks a point in a stream once it is recorded."""
    return Event(_current(), bool(timing))


def event_elapsed_time(evtstart: Event, evtend: Event) -> float:
    """The milliseconds between two timed events."""
    return Event.elapsed_time(evtstart, evtend)


def synchronize() -> None:
    """Wait until every GPU has finished all that was launched."""
    recordings.refuse_during(None, "wait for the GPU")
    # Asking one that has had no work would start it.
    used = [device for device in _devices.opened() if device.is_used]
    for device in used or [_devices.current()]:
        device.synchronize()
    for device in used:
        device.check_indirect_launches()


def shutdown() -> None:
    """Close every arena, and free all arrays, kernels, streams and graphs, on all devices.

    What was made before then raises DeviceError. The next launch starts afresh, from the cache.
    """
    if recordings.is_any():
        raise recordings.error("cannot shut down while one is being recorded.", "end that first.")
    try:
        _arena.close_all()
    finally:
        _devices.close_all()


def _current() -> Device:
    device = _devices.current()
    device.check()
    return device


def _capabilities_of(device: Device) -> Capabilities:
    device.check()
    return Capabilities(backend=device.backend, number=device.index, **device.capabilities())


def _check_backend(backend: Any) -> str:
    if not isinstance(backend, str) or backend not in TITLES:
        what = f"the back end cannot be {backend!r}."
        raise DeviceError(message("gpu", what, 'pass "cuda" or "vulkan".'))
    return backend


def _checked_device(backend: Any, index: Any) -> Device:
    count = _devices.at(_check_backend(backend)).count()
    try:
        number = operator.index(index)
    except TypeError:
        number = -1
    if not 0 <= number < count:
        raise missing_device_error(backend, index, count)
    return _devices.at(backend, number)
