"""The host's functions that choose and describe devices, make streams and events, and shut down."""

from __future__ import annotations

import contextlib
import operator
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack, overload

from warmjit._api import decorator
from warmjit._base.errors import DeviceError, message
from warmjit._driver.runtime import devices as _devices
from warmjit._driver.runtime import recordings
from warmjit._driver.runtime.device import TITLES, Device, missing_device_error
from warmjit._driver.runtime.streams import Event, Stream
from warmjit.gpu import _arena

if TYPE_CHECKING:
    from typing import ParamSpec, TypeVar

    from warmjit._api.kernel import Kernel
    from warmjit._api.static_types import GpuOptions, GpuTargetName, Signatures

    P = ParamSpec("P")
    R = TypeVar("R")


class Capabilities(NamedTuple):
    """The name, limits and features of a device, from `gpu.capabilities` or `gpu.devices`.

    Attributes:
        backend: "cuda" or "vulkan".
        number: The device's index within its back end. `gpu.use(backend, number)` chooses the
            device.
        name: The device's name, as its driver gives it.
        arch: The architecture, such as "sm_90" or "vulkan", as `entry` and `precompile` take it.
        driver: On CUDA, the newest CUDA version that the driver runs. On Vulkan, the driver's
            description.
        max_threads: The most threads in a block.
        max_shared_bytes: The most bytes of shared memory for a block.
        max_array_bytes: The most bytes in one array.
        max_indirect_grid: The most blocks along x, y and z in an indirect launch.
        float64: Whether kernels can compute with float64.
        timed_events: Whether `Event.elapsed_time` works.
        native_pools: Whether the driver itself pools memory in stream order.
        native_graphs: Whether the driver itself replays graphs. Otherwise warmjit submits their
            commands again.
        native_indirect: Whether the driver itself reads an indirect launch's counts. Otherwise the
            kernel does.
        capture_query: The version of `cuStreamGetCaptureInfo` that is used: 2 or 3. None on Vulkan.
    """

    backend: str
    number: int
    name: str
    arch: str
    driver: str
    max_threads: int
    max_shared_bytes: int
    max_array_bytes: int
    max_indirect_grid: tuple[int, ...]
    float64: bool
    timed_events: bool
    native_pools: bool
    native_graphs: bool
    native_indirect: bool
    capture_query: int | None


class _DeviceChoice(contextlib.AbstractContextManager[None]):
    """The result of `use`. The choice is made already, and leaving a `with` block undoes it."""

    def __init__(self, undo: Callable[[], None]) -> None:
        self._undo = undo

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._undo()


@overload
def jit(
    fn: Callable[P, R], *, target: GpuTargetName = "gpu", **options: Unpack[GpuOptions]
) -> Kernel[P, R]: ...
@overload
def jit(
    fn: Signatures | None = None, *, target: GpuTargetName = "gpu", **options: Unpack[GpuOptions]
) -> Callable[[Callable[P, R]], Kernel[P, R]]: ...
def jit(fn: Any = None, *, target: GpuTargetName = "gpu", **options: Any) -> Any:
    """Compile a function for a GPU, and return it as a `Kernel`.

    This is `warmjit.jit` with another default for `target`: whichever back end is in use. Pass
    `device=True` for a function that kernels call. The other options are `specialize`,
    `tune`, `background`, `max_variants`, `fastmath`, `floats`, `debug`, `lineinfo`, `max_registers`
    and `launch_bounds`.
    """
    return decorator.jit(fn, target=target, **options)


def use(backend: str, index: int = 0) -> contextlib.AbstractContextManager[None]:
    """Choose the device for new arrays, streams, events, arenas and graphs.

    `backend` is "cuda" or "vulkan", and `index` counts that back end's devices. A device that does
    not exist raises `DeviceError`.

    The choice holds from now on or, in a `with` statement, until the block ends. The main thread
    chooses for all threads that have made no choice of their own.
    """
    device = checked_device(backend, index)
    is_main = threading.current_thread() is threading.main_thread()
    return _DeviceChoice(_devices.choose((device.backend, device.index), for_process=is_main))


def is_available(backend: str | None = None) -> bool:
    """Whether the chosen GPU works or, with "cuda" or "vulkan", whether that back end does.

    Once the program has a kernel with `target="cuda"`, Vulkan counts only if it was chosen.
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
    """Return the name, limits and features of the chosen device."""
    return _capabilities_of(_devices.current())


def devices(backend: str | None = None) -> list[Capabilities]:
    """Return the capabilities of every device that works: of "cuda", of "vulkan", or of both."""
    found = []
    for each in TITLES if backend is None else [_check_backend(backend)]:
        for index in range(_devices.at(each).count() if is_available(each) else 0):
            with contextlib.suppress(DeviceError):
                found.append(_capabilities_of(_devices.at(each, index)))
    return found


def stream() -> Stream:
    """Return a new stream on the chosen device.

    Its work runs beside that of other streams, and in order with the default stream.
    """
    device = _current()
    return Stream(device, device.new_stream(is_ordered=True))


def default_stream() -> Stream:
    """Return the chosen device's default stream, which takes all work that names no stream."""
    return Stream(_current(), None)


def event(timing: bool = True) -> Event:
    """Return a new event on the chosen device, which marks a point in a stream once recorded.

    With `timing=False`, the event can order streams but cannot be used for `elapsed_time`.
    """
    return Event(_current(), bool(timing))


def event_elapsed_time(evtstart: Event, evtend: Event) -> float:
    """Wait for two timed events, and return the milliseconds from the first to the second."""
    return Event.elapsed_time(evtstart, evtend)


def synchronize() -> None:
    """Wait for all work on every GPU that this process has used through warmjit."""
    recordings.refuse_during(None, "wait for the GPU")
    # A device that has had no work is left out, since waiting for it would start it.
    used = [device for device in _devices.opened() if device.is_used]
    for device in used or [_devices.current()]:
        device.synchronize()
    for device in used:
        device.check_indirect_launches()


def shutdown() -> None:
    """Close every arena, and free all arrays, kernels, streams and graphs, on all devices.

    Using an array, stream, event or graph from before then raises `DeviceError`. The next launch
    loads its kernel from the cache again. Memory that is shared with another library stays.
    """
    shut_down(None)


def shut_down(number: int | None) -> None:
    """Do what `shutdown` does, for the device with this number or, with None, for all."""
    if recordings.is_any():
        raise recordings.error("cannot shut down while one is being recorded.", "end that first.")
    try:
        _arena.close_on(number)
    finally:
        _devices.close(number)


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


def checked_device(backend: Any, index: Any) -> Device:
    """Return a back end's device by an index that a user has given, or raise `DeviceError`."""
    count = _devices.at(_check_backend(backend)).count()
    try:
        number = operator.index(index)
    except TypeError:
        number = -1
    if not 0 <= number < count:
        raise missing_device_error(backend, index, count)
    return _devices.at(backend, number)
