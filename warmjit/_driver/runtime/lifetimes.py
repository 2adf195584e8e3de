"""Frees a driver's resources once neither Python nor queued work can use them."""

from __future__ import annotations

import _thread
import collections
import contextlib
import os
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from warmjit._base.errors import DeviceError
from warmjit._driver.runtime.pool import EVENT

if TYPE_CHECKING:
    from warmjit._driver.runtime.device import Device

Action = Callable[[], object]
# Freeing makes all streams wait for each other. So a device that has several streams frees in
# batches, of this many bytes or resources.
_BATCH_BYTES, _BATCH_COUNT = 64 * 2**20, 64
#: One item for each block of `deferred` that is open, in any thread.
_deferrals: list[None] = []


class Handle:
    """The owner of one resource of a driver, such as an allocation, a stream or an event.

    Dropping the handle frees the resource, after the work that is queued at that moment.
    """

    def __init__(
        self,
        device: Device,
        value: Any,
        release: Callable[[Any], object],
        size: int = 0,
        is_ordered: bool = False,
    ) -> None:
        """Take charge of `value`, which `release(value)` frees.

        With `is_ordered`, `release` may be called at once, because the driver itself waits for
        queued work.
        """
        self.value = value
        self.size = size
        #: Whether another library has the resource too, so that any stream could be using it.
        self.is_shared = False
        self.device = device
        self._release = release
        self._set_finalizer(lambda: release(value), is_ordered)
        device.lifetimes.live.add(self)

    def share(self) -> None:
        """Mark the resource as shared with another library.

        It is then freed only when the whole device is idle. It also outlives a shutdown, since
        there is no way to tell the other library.
        """
        device, release, value = self.device, self._release, self.value

        def release_when_idle() -> None:
            device.wait_for_all()
            release(value)

        if self.free.detach():
            self.is_shared = device.has_foreign_arrays = True
            self._set_finalizer(release_when_idle, True)

    def _set_finalizer(self, action: Action, is_ordered: bool) -> None:
        drop = self.device.lifetimes.drop
        self.free = weakref.finalize(self, drop, action, self.size, is_ordered)
        self.free.atexit = False


class Lifetimes:
    """One device's queue of things to free, and of actions that wait for queued work.

    A finalizer can run at any point of any thread, so nothing here ever waits for a lock.
    """

    def __init__(self, device: Device) -> None:
        self.live: weakref.WeakSet[Handle] = weakref.WeakSet()
        self._device = device
        self._dropped: collections.deque[tuple[Action, bool]] = collections.deque()
        self._dropped_bytes = 0
        #: Recorded events, oldest first, each with the actions to run once it is done.
        self._waiting: collections.deque[tuple[Handle, list[Action]]] = collections.deque()
        #: The actions whose event has failed. They run when the device is closed.
        self._after_failure: list[Action] = []
        self._polling = _thread.allocate_lock()
        self._is_closing = False

    def drop(self, action: Action, size: int = 0, is_ordered: bool = False) -> None:
        """Run `action`, which frees `size` bytes, some time after the work that is queued now.

        With `is_ordered`, the action need not wait for that work. A forked child runs nothing.
        """
        if os.getpid() == self._device.pid:
            self._dropped.append((action, is_ordered))
            self._dropped_bytes += size
            is_due = self._dropped_bytes >= _BATCH_BYTES or len(self._dropped) >= _BATCH_COUNT
            if self._is_closing or ((is_due or not self._device.has_streams) and not _deferrals):
                self.flush()

    @property
    def pending(self) -> int:
        """The number of resources that have been dropped, and whose freeing has not begun."""
        return len(self._dropped)

    def run_after_event(self, event: Handle, *actions: Action) -> None:
        """Run actions once a recorded event is done. The event then returns to the pool."""
        if os.getpid() == self._device.pid and not self._is_closing:
            self._waiting.append((event, [*actions]))

    def hold(self, kept: object, stream: int) -> None:
        """Keep an object alive until the work that a stream has queued so far is done."""
        self.run_later(lambda: kept, stream)

    def run_later(self, action: Action, stream: int) -> None:
        """Run an action once the work that a stream has queued so far is done."""
        self.poll()
        self.run_after_event(self._fence(stream), action)

    def flush(self) -> None:
        """Start to free all that has been dropped, unless that could invalidate a recording."""
        device = self._device
        if not self._dropped or not device.recording_lock.acquire(blocking=False):
            return
        try:
            while self._dropped and not device.recordings:
                batch = [self._dropped.popleft() for _ in range(len(self._dropped))]
                self._dropped_bytes = 0
                _run_ignoring_errors(lambda batch=batch: self._release(batch))  # type: ignore[misc]
        finally:
            device.recording_lock.release()
        self.poll()

    def poll(self) -> None:
        """Run the actions of the events that are done by now, without blocking."""
        device, waiting = self._device, self._waiting
        if not waiting or device.recordings or not self._polling.acquire(blocking=False):
            return
        try:
            while waiting:
                try:
                    if not device.is_event_done(waiting[0][0].value):
                        break
                except DeviceError:  # A kernel has had a fault, which the next wait reports.
                    self._after_failure += waiting.popleft()[1]
                    continue
                event, actions = waiting.popleft()
                device.pool.give_back(EVENT, event)
                while actions:
                    _run_ignoring_errors(actions.pop())
        finally:
            self._polling.release()

    def free_dropped(self) -> None:
        """Free all that has been dropped, and wait for that. The device must be idle."""
        # Freeing a graph drops its arrays, which drop their memory, so this takes several rounds.
        # Their number is bounded, since other threads can go on dropping more.
        for _ in range(4):
            self.flush()
            if self._device.recordings or not (self._waiting or self._dropped):
                return
            with contextlib.suppress(IndexError):
                self._device.wait_for_event(self._waiting[-1][0].value)
            self.poll()

    def free_all(self) -> None:
        """Free everything that is not shared, even if it is in use. The device must be idle."""
        self._is_closing = True
        while self._waiting:
            self._after_failure += self._waiting.popleft()[1]
        while self._after_failure:
            _run_ignoring_errors(self._after_failure.pop())
        for handle in [*self.live]:
            if not handle.is_shared:
                handle.free()
        self.flush()

    def _release(self, batch: list[tuple[Action, bool]]) -> None:
        later = [action for action, is_ordered in batch if not is_ordered and not self._is_closing]
        if later or (self._device.has_streams and not self._is_closing):
            # This event makes the default stream follow every other stream, and with it all that
            # the driver frees in the default stream's order.
            self.run_after_event(self._fence(0), *later)
        for action, is_ordered in batch:
            if is_ordered or self._is_closing:
                _run_ignoring_errors(action)

    def _fence(self, stream: int) -> Handle:
        """Return an event from the pool that stands for what a stream has queued so far."""
        event = self._device.pool.take(EVENT)
        self._device.record_event(event.value, stream)
        return event


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Return a context manager in whose block dropping a resource makes no call of a driver."""
    _deferrals.append(None)
    try:
        yield
    finally:
        _deferrals.pop()


def is_deferred() -> bool:
    """Whether any thread is in a block of `deferred`."""
    return bool(_deferrals)


def _run_ignoring_errors(action: Action) -> None:
    # After a kernel's fault every call fails, and the resource is gone with the context.
    with contextlib.suppress(DeviceError):
        action()
