"""While a thread records a node of a graph, all its launches and copies go there."""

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
#: By thread.
_active: dict[object, Recording] = {}
_thread_state = _thread._local()


class NodeContents:
    """What a node needs besides the driver's own record of it."""

    def __init__(self) -> None:
        self.recorded: Handle | None = None
        #: What it does, for people.
        self.labels: list[str] = []
        self.kept: list[object] = []
        #: The arrays of other libraries that it uses.
        self.foreign_arrays: list[object] = []
        #: The arena's arrays that it uses, and whether it writes to each.
        self.bindings: dict[Binding, bool] = {}
        #: Whether a replay must be waited for, and what then gives each kernel's fault.
        self.waits = False
        self.checks: list[Callable[[], BaseException | None]] = []


class Recording:
    def __init__(self, stream: Stream) -> None:
        """It begins at once."""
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
        self.contents.labels.append(label)
        self.contents.kept += kept
        for array in kept:
            if isinstance(array, DeviceView) and array.is_borrowed:
                self.contents.foreign_arrays.append(array.owner)
                self.contents.waits |= not array.is_ordered


def current(stream: Stream | None) -> Recording | None:
    if not _active:
        return None
    return (stream and stream._recording) or _active.get(_this_thread())


def is_any() -> bool:
    return bool(_active)


def refuse_during(stream: Stream | None, action: str) -> None:
    """For what needs work to have run."""
    if current(stream):
        what = f"cannot {action} while a graph is being recorded, since recording runs nothing."
        raise error(what, "do it before the block, or after the graph's launch.")


def _this_thread() -> object:
    """A new thread can get the ident of one that has ended."""
    return vars(_thread_state).setdefault("mark", object())


def _update_extension_pause() -> None:
    if extension:
        extension.set_paused(bool(_active))


def error(what: str, fix: str) -> DeviceError:
    return DeviceError(message("graph", what, fix))
