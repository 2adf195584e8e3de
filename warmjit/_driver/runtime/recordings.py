"""Tracks the recordings in progress. A thread's launches and copies all go to its recording."""

from __future__ import annotations

import _thread
from collections.abc import Callable
from typing import TYPE_CHECKING

from warmjit._base.errors import DeviceError, message
from warmjit._base.native import extension
from warmjit._driver.runtime.views import DeviceView

if TYPE_CHECKING:
    from warmjit._driver.runtime.bindings import Binding
    from warmjit._driver.runtime.lifetimes import Handle
    from warmjit._driver.runtime.streams import Stream

_lock = _thread.allocate_lock()
#: The recordings in progress, by the result of `_this_thread`.
_active: dict[object, Recording] = {}
_thread_state = _thread._local()


class NodeContents:
    """The recorded work of one node of a graph, and all that a replay of it needs."""

    def __init__(self) -> None:
        #: The driver's recording, or None if nothing was recorded.
        self.recorded: Handle | None = None
        #: A description of each launch and copy, for `Graph.to_dot`.
        self.labels: list[str] = []
        #: The objects that must live as long as the node does.
        self.kept: list[object] = []
        #: The arrays of other libraries that the node uses.
        self.foreign_arrays: list[object] = []
        #: The arena bindings that the node uses, and whether it writes to each.
        self.bindings: dict[Binding, bool] = {}
        #: Whether the host must wait for a replay, and the functions that then read its faults.
        self.waits = False
        self.checks: list[Callable[[], BaseException | None]] = []


class Recording:
    """The recording of one node, by one thread and on one stream."""

    def __init__(self, stream: Stream) -> None:
        """Begin to record. A thread or stream that is recording already is refused."""
        self.device = device = stream._device
        self.stream = stream._number
        self.contents = NodeContents()
        self._owner = stream
        self._thread = _this_thread()
        device.check()
        with device.recording_lock, _lock:
            if current(stream):
                what = "this thread or stream is recording already, and recordings do not nest."
                raise error(what, "end that node first, and name it in `after`.")
            device.begin_recording(self.stream)
            device.recordings += 1
            stream._recording = _active[self._thread] = self
            _update_extension_pause()

    def end(self) -> NodeContents:
        """Stop recording, and return what was recorded. The recording ends even on an error."""
        device = self.device
        device.check()
        try:
            self.contents.recorded = device.end_recording(self.stream)
        finally:
            with device.recording_lock, _lock:
                device.recordings -= 1
                self._owner._recording = None
                del _active[self._thread]
                _update_extension_pause()
        device.lifetimes.flush()
        return self.contents

    def add(self, label: str, *kept: object) -> None:
        """Add the description of a recorded launch or copy, and keep alive what it uses."""
        self.contents.labels.append(label)
        self.contents.kept += kept
        for array in kept:
            if isinstance(array, DeviceView) and array.is_borrowed:
                self.contents.foreign_arrays.append(array.owner)
                self.contents.waits |= not array.is_ordered


def current(stream: Stream | None) -> Recording | None:
    """Return the recording that work on a stream would join: the stream's, or else the thread's."""
    if not _active:
        return None
    return (stream and stream._recording) or _active.get(_this_thread())


def is_any() -> bool:
    """Whether any thread is recording."""
    return bool(_active)


def refuse_during(stream: Stream | None, action: str) -> None:
    """Raise `DeviceError` during a recording, for an action that needs work to have run."""
    if current(stream):
        what = f"cannot {action} while a graph is being recorded, since recording runs nothing."
        raise error(what, "do it before the block, or after the graph's launch.")


def _this_thread() -> object:
    """Return an object that identifies this thread. Its ident would not: those are reused."""
    return vars(_thread_state).setdefault("mark", object())


def _update_extension_pause() -> None:
    """Keep the C extension from launching while anything is being recorded."""
    if extension:
        extension.set_paused(bool(_active))


def error(what: str, fix: str) -> DeviceError:
    """Return a `DeviceError` about a graph."""
    return DeviceError(message("graph", what, fix))
