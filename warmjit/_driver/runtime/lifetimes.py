"""Frees what a driver has given us, once neither Python nor queued work can use it."""

from __future__ import annotations

import _thread
import collections
import contextlib
import os
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from warmjit._base.errors import DeviceError
from warmjit._driver.runtime.pool import EVENT

if TYPE_CHECKING:
    from warmjit._driver.runtime.device import Device

Action = Callable[[], object]
# Freeing makes all streams wait for each other. So where there are several, it is done in batches.
_BATCH_BYTES, _BATCH_COUNT = 64 * 2**20, 64


class Handle:
    """Owns one thing of a driver's."""

    def __init__(
        self,
        device: Device,
        value: Any,
        release: Callable[[Any], object],
        size: int = 0,
        is_ordered: bool = False,
    ) -> None:
        """With `is_ordered`, `release` need not wait for queued work: the driver sees to that."""
        self.value = value
        self.size = size
        #: Whether another library has it too, so that work on it could be on any stream.
        self.is_shared = False
        self.device = device
        self._release = release
        self._set_finalizer(lambda: release(value), is_ordered)
        device.lifetimes.live.add(self)

    def share(self) -> None:
        """It then outlives a shutdown too, since the other library cannot be told."""
        device, release, value = self.device, self._release, self.value

        def release_when_idle() -> None:
            device.wait_for_all()
            release(value)

        if self.free.detach():
            self.is_shared = device.has_guests = True
            self._set_finalizer(release_when_idle, True)

    def _set_finalizer(self, action: Action, is_ordered: bool) -> None:
        drop = self.device.lifetimes.drop
        self.free = weakref.finalize(self, drop, action, self.size, is_ordered)
        self.free.atexit = False


class Lifetimes:
    """A finalizer can run at any point of any thread, so nothing here waits for a lock."""

    def __init__(self, device: Device) -> None:
        self.live: weakref.WeakSet[Handle] = weakref.WeakSet()
        self._device = device
        self._dropped: collections.deque[tuple[Action, bool]] = collections.deque()
        self._dropped_bytes = 0
        #: Events, each with what to do once it is done.
        self._waiting: collections.deque[tuple[Handle, list[Action]]] = collections.deque()
        #: What waited for an event that failed, and so waits for the end.
        self._after_failure: list[Action] = []
        self._polling = _thread.allocate_lock()
        self._is_closing = False

    def drop(self, action: Action, size: int = 0, is_ordered: bool = False) -> None:
        """Run `action` after all the work that is queued now."""
        if os.getpid() == self._device.pid:
            self._dropped.append((action, is_ordered))
            self._dropped_bytes += size
            is_due = self._dropped_bytes >= _BATCH_BYTES or len(self._dropped) >= _BATCH_COUNT
            if is_due or self._is_closing or not self._device.has_streams:
                self.flush()

    def run_after_event(self, event: Handle, *actions: Action) -> None:
        """`event` is from the pool, and returns to it."""
        if os.getpid() == self._device.pid and not self._is_closing:
            self._waiting.append((event, [*actions]))

    def hold(self, kept: object, stream: int) -> None:
        """Keep an object alive until the work that this stream has now is done."""
        self.run_later(lambda: kept, stream)

    def run_later(self, action: Action, stream: int) -> None:
        self.poll()
        self.run_after_event(self._fence(stream), action)

    def flush(self) -> None:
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
        """Do what has waited for events that are now done."""
        device, waiting = self._device, self._waiting
        if not waiting or device.recordings or not self._polling.acquire(blocking=False):
            return
        try:
            while waiting:
                try:
                    if not device.is_event_done(waiting[0][0].value):
                        break
                except DeviceError:  # The next wait reports a kernel's fault.
                    self._after_failure += waiting.popleft()[1]
                    continue
                event, actions = waiting.popleft()
                device.pool.give_back(EVENT, event)
                while actions:
                    _run_ignoring_errors(actions.pop())
        finally:
            self._polling.release()

    def free_dropped(self) -> None:
        """Free all that has been dropped, now that the device is idle."""
        for _ in range(4):  # A graph holds arrays, which hold memory. Other threads add more.
            self.flush()
            if self._device.recordings or not (self._waiting or self._dropped):
                return
            with contextlib.suppress(IndexError):
                self._device.wait_for_event(self._waiting[-1][0].value)
            self.poll()

    def free_all(self) -> None:
        """Free all that is not shared. The device is idle."""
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
            # What is freed in the order of the default stream then follows every other stream.
            self.run_after_event(self._fence(0), *later)
        for action, is_ordered in batch:
            if is_ordered or self._is_closing:
                _run_ignoring_errors(action)

    def _fence(self, stream: int) -> Handle:
        event = self._device.pool.take(EVENT)
        self._device.record_event(event.value, stream)
        return event


def _run_ignoring_errors(action: Action) -> None:
    with contextlib.suppress(DeviceError):  # After a kernel's fault, all is gone with the context.
        action()
