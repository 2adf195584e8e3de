"""Streams that warmjit has not made: those of other libraries, and CUDA's special ones."""

from __future__ import annotations

import functools

from warmjit._driver.runtime.device import Device, label_of
from warmjit._driver.runtime.streams import Stream
from warmjit._driver.runtime.views import DEFAULT_STREAM, LEGACY_STREAM

#: CUDA's handle for the calling thread's own stream, which is ordered with the default stream.
PER_THREAD_STREAM = 2


class SpecialStream(Stream):
    """A stream that CUDA names by a fixed handle: 0, `LEGACY_STREAM` or `PER_THREAD_STREAM`."""

    def __init__(self, device: Device, handle: int, external: bool) -> None:
        super().__init__(device, None)
        self._handle, self.external = handle, external
        if handle == PER_THREAD_STREAM:
            device.has_streams = True
            self._number = handle
            if hasattr(self, "_direct"):
                self._direct = (handle, *self._direct[1:])

    @property
    def handle(self) -> int:
        """The fixed handle."""
        self._device.check()
        return self._handle


class ExternalStream(Stream):
    """Another library's stream, which need not be ordered with the default stream.

    Allocations, frees and plain copies rely on that order. So the work goes to a stream of
    warmjit's own, and events place it between the other stream's earlier and later work.
    """

    external = True

    def __init__(self, device: Device, handle: int) -> None:
        # Without the base class's `_direct`, the C extension leaves launches to Python.
        self._device, self._foreign = device, handle
        self._only_records, self._recording = False, None
        device.has_foreign_arrays = True

    @functools.cached_property
    def _number(self) -> int:  # type: ignore[override]
        """The stream of warmjit's own. If threads race to make it, all use the first."""
        made = self._device.new_stream(is_ordered=True)
        number: int = vars(self).setdefault("_owned", made).value
        return number

    @property
    def handle(self) -> int:
        """The other library's `CUstream`."""
        self._device.check()
        return self._foreign

    def __repr__(self) -> str:
        return f"<external stream {self._foreign:#x} on {label_of(self._device.number)}>"


def wrap(device: Device, handle: int) -> Stream:
    """Return the stream for another library's `CUstream`, without touching that."""
    if handle in (DEFAULT_STREAM, LEGACY_STREAM, PER_THREAD_STREAM):
        return SpecialStream(device, handle, external=True)
    return ExternalStream(device, handle)
