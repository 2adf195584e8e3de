"""The streams and events that users hold, and the choice of the stream that work goes to."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from warmjit._base.errors import DeviceError, Refusal, message
from warmjit._base.native import extension
from warmjit._driver.runtime import recordings
from warmjit._driver.runtime.device import Device, label_of
from warmjit._driver.runtime.lifetimes import Handle
from warmjit._driver.runtime.recordings import Recording

if TYPE_CHECKING:
    import asyncio

_NOTHING = contextlib.nullcontext()


class Stream:
    """A queue of work on one GPU. Get one from `gpu.stream` or `gpu.default_stream`.

    Its work runs in order, beside that of other streams, and in order with the default stream. Name
    it as in `kernel[grid, block, stream]`, or as the `stream` of a launch or a copy.

    Attributes:
        external: Whether the stream belongs to another library.
    """

    external = False
    #: The handle of another library's stream that this one's work must be ordered with, or 0.
    _foreign = 0

    def __init__(self, device: Device, owned: Handle | None, only_records: bool = False) -> None:
        self._device = device
        self._owned = owned
        self._number: int = owned.value if owned else 0
        self._only_records = only_records
        self._recording: Recording | None = None
        # The C extension reads `_direct` to launch on this stream without Python.
        if extension and not only_records:
            self._direct = (self._number, device.number, extension.epoch())

    @property
    def handle(self) -> int:
        """The `CUstream`, for other libraries. It is valid as long as this object lives.

        A stream on Vulkan has none, and raises `DeviceError`.
        """
        self._device.check()
        if self._device.backend != "cuda":
            raise _error("only a CUDA stream has a handle.", 'make it under gpu.use("cuda").')
        return self._number

    def __int__(self) -> int:
        return self.handle

    def __cuda_stream__(self) -> tuple[int, int]:
        """Return the protocol's version and the handle, as the CUDA stream protocol asks."""
        return 0, self.handle

    @property
    def is_recording(self) -> bool:
        """Whether the stream's work now goes into a graph, of warmjit or of another library."""
        self._device.check()
        return self._device.is_recording(self._foreign or self._number)

    def synchronize(self) -> None:
        """Wait until all work that has been queued on this stream is done."""
        recordings.refuse_during(self, "wait for a stream")
        self._device.check()
        self._device.wait_for_stream(self._foreign or self._number)
        self._device.lifetimes.poll()
        self._device.check_indirect_launches()

    @contextlib.contextmanager
    def auto_synchronize(self) -> Iterator[Stream]:
        """Return a context manager that gives this stream, and waits for it when the block ends.

        A block that raises an exception does not wait.
        """
        yield self
        self.synchronize()

    def add_callback(self, callback: Callable[[Stream, int, Any], object], arg: Any = None) -> None:
        """Have `callback(stream, status, arg)` called between this stream's earlier and later work.

        `status` is the driver's, and 0 for success. An exception in the callback becomes a warning.
        On CUDA, a thread of the driver makes the call, so the callback must not use the GPU. On
        Vulkan, this method waits for the stream and makes the call itself.
        """
        from warmjit._driver.runtime import callbacks

        if not callable(callback):
            what = f"a callback cannot be this {type(callback).__name__}."
            raise _error(what, "pass a function that takes a stream, a status and `arg`.")
        recordings.refuse_during(self, "add a callback")
        queue = route(self, self._device)[0]
        with in_order(self):
            callbacks.add(self._device, queue, lambda status: callback(self, status, arg))

    def async_done(self) -> asyncio.Future[Stream]:
        """Return a future of the running event loop, which gives this stream after its work so far.

        If that work has failed, the future raises `DeviceError`.
        """
        from warmjit._driver.runtime import callbacks

        return callbacks.future_of(self)

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a stream belongs to one process, and cannot be pickled or copied")

    def __repr__(self) -> str:
        kind = "stream" if self._number else "default stream"
        return f"<{kind} on {label_of(self._device.number)}>"


def as_stream(given: object) -> Stream | None:
    """Return the stream that an argument names, or raise `Refusal`.

    0 and None give None, which stands for the default stream of whichever device has the work.
    """
    if given is None or (type(given) is int and not given):
        return None
    if not isinstance(given, Stream):
        fix = (
            "pass one from gpu.stream() or gpu.external_stream(handle), or 0. Work on the arrays "
            "of another library follows its current stream, as in `with torch.cuda.stream(s):`."
        )
        raise Refusal(f"the stream cannot be this {type(given).__name__}.", fix)
    return given


def from_user(given: object) -> Stream | None:
    """Return the stream that an argument names, as `as_stream` does, or raise `DeviceError`."""
    try:
        return as_stream(given)
    except Refusal as refusal:
        raise _error(refusal.what, refusal.fix) from None


def device_of(stream: Stream | None) -> int | None:
    """Return the number of the device that the stream, or else this thread's recording, is on."""
    recording = recordings.current(stream)
    device = stream._device if stream else recording and recording.device
    return device.number if device else None


def check_device(stream: Stream | None, device: Device) -> None:
    """Raise `DeviceError` unless a device is usable and the stream, if any, belongs to it."""
    device.check()
    if stream and stream._device is not device:
        raise _wrong_device_error(device, "stream", stream._device)


def _wrong_device_error(device: Device, role: str, other: Device) -> DeviceError:
    other.check()
    places = label_of(device.number), role, label_of(other.number)
    what = "the work is on {}, but the {} is on {}.".format(*places)
    return _error(what, "make both under the same gpu.use(...).")


def route(stream: Stream | None, device: Device) -> tuple[int, Recording | None]:
    """Return the number of the stream that work on `device` goes to, and its recording if any."""
    check_device(stream, device)
    if recording := recordings.current(stream):
        if recording.device is not device:
            raise _wrong_device_error(device, "graph", recording.device)
        return recording.stream, recording
    if stream and stream._only_records:
        what = "this is a graph's stream, and no node is being recorded."
        raise _error(what, "use it inside `with graph.node():`, or pass one from gpu.stream().")
    return stream._number if stream else 0, None


def in_order(stream: Stream | None) -> contextlib.AbstractContextManager[None]:
    """Return a context manager for a block that queues work where `route` sends it.

    If `stream` stands for another library's, the work takes its place in that stream's order.
    """
    return _between_foreign_work(stream) if stream and stream._foreign else _NOTHING


@contextlib.contextmanager
def _between_foreign_work(stream: Stream) -> Iterator[None]:
    device = stream._device
    if recordings.current(stream):
        yield
        return
    if stream.is_recording:
        what = "another library is capturing this stream, and its graph can take only launches."
        raise _error(what, "do this outside that capture.")
    device.order_streams(stream._foreign, stream._number)
    try:
        yield
    finally:
        device.order_streams(stream._number, stream._foreign)


class Event:
    """A point in a stream's work, for ordering streams and timing. Make one with `gpu.event`.

    While a graph is being recorded, only `query` can be used.
    """

    def __init__(self, device: Device, timing: bool) -> None:
        self._device = device
        self._is_timed = timing
        self._owned = device.new_event(timing)
        self._is_recorded = False

    def record(self, stream: Stream | int | None = 0) -> None:
        """Mark the point after all work that has been queued on `stream` so far.

        Recording the event again moves the point.
        """
        given, queue = self._route(stream, "record an event")
        with in_order(given):
            self._device.record_event(self._owned.value, queue)
        self._is_recorded = True

    def wait(self, stream: Stream | int | None = 0) -> None:
        """Make later work on `stream` wait for this event. The host does not wait."""
        given, queue = self._route(stream, "wait for an event")
        with in_order(given):
            self._device.stream_wait_event(self._owned.value, queue)

    def query(self) -> bool:
        """Whether all work before the event is done. This never blocks."""
        self._device.check()
        return self._device.is_event_done(self._owned.value)

    def synchronize(self) -> None:
        """Wait until all work before the event is done."""
        self._route(None, "wait for an event")
        self._device.wait_for_event(self._owned.value)

    def elapsed_time(self, evtend: Event) -> float:
        """Wait for this event and a later one, and return the milliseconds between them.

        Both must be timed, recorded and on the same GPU. Otherwise this raises `DeviceError`.
        """
        for event in (self, evtend):
            if not (isinstance(event, Event) and event._is_timed and event._is_recorded):
                what = "a time needs two events that are timed and have been recorded."
                raise _error(what, "make both with gpu.event(), and call `record` on each.")
            event.synchronize()
        if evtend._device is not self._device:
            raise _error("the two events are on different GPUs.", "make both on one.")
        return self._device.elapsed_milliseconds(self._owned.value, evtend._owned.value)

    def _route(self, given: object, action: str) -> tuple[Stream | None, int]:
        stream = from_user(given)
        recordings.refuse_during(stream, action)
        return stream, route(stream, self._device)[0]

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("an event belongs to one process, and cannot be pickled or copied")


def _error(what: str, fix: str) -> DeviceError:
    return DeviceError(message("stream", what, fix))
