"""The handle by which a program waits for one launch and gets its results."""

from __future__ import annotations

import _thread
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from warmjit._base.errors import DeviceError
from warmjit._base.untraced import untraced
from warmjit._driver.runtime import recordings
from warmjit._driver.runtime.device import Device
from warmjit._driver.runtime.pool import EVENT, PoolLease

#: The download of one host array, or of several that overlap.
Step = Callable[[], None]


@untraced("join")
class Job:
    """A launch in progress, as `kernel.launch` returns it.

    Call `join` to wait for it and get its results. A job that is dropped still runs, but writes
    nothing back to host arrays and lists.
    """

    def __init__(self, is_recorded: bool = False) -> None:
        """Make a job that has nothing to wait for, until `_track` gives it some work."""
        self._device: Device | None = None
        self._is_recorded = is_recorded
        self._error: BaseException | None = None
        self._lock = _thread.RLock()

    def _track(
        self,
        device: Device,
        stream: int,
        lease: PoolLease,
        kept: object,
        check: Callable[[], BaseException | None] | None,
        downloads: Sequence[Step],
    ) -> None:
        """Make this job stand for the work that `stream` has queued so far.

        `check` returns the kernel's fault. If the job is dropped, `lease` and `kept` are still held
        until that work is done.
        """
        self._event = event = device.pool.take(EVENT)
        device.record_event(event.value, stream)
        self._device, self._lease, self._check, self._downloads = device, lease, check, [*downloads]
        self._dropped = weakref.finalize(
            self, device.lifetimes.run_after_event, event, lease.give_back, lambda: kept
        )
        self._dropped.atexit = False

    def done(self) -> bool:
        """Whether the kernel has ended, so that `join` would not wait for it. This never blocks."""
        self._refuse_recorded()
        with self._lock:
            if self._device is None:
                return True
            self._device.check()
            return self._device.is_event_done(self._event.value)

    def join(self, download: bool = True) -> None:
        """Wait for the kernel, and write back in place the host arrays and lists that it can write.

        With `download=False` this only waits, and a later `join` can still write back. Arrays that
        an arena holds stay on the device.

        If the kernel raised an exception, this and every later `join` raises it. A launch that was
        recorded in a graph cannot be joined, and raises `DeviceError`.
        """
        self._refuse_recorded()
        with self._lock:
            if self._error:
                raise self._error
            if (device := self._device) is None:
                return
            device.check()
            recordings.refuse_during(None, "wait for a job")
            device.wait_for_event(self._event.value)
            if self._check:
                self._error = self._check()
                self._check = None
                if self._error:
                    self._end(device)
                    raise self._error
            if download:
                self._download()
            if not self._downloads:
                self._end(device)
            device.check_indirect_launches()

    def _download(self) -> None:
        """Run all downloads, even if one fails. The next `join` tries a failed one again."""
        failure = None
        for step in [*self._downloads]:
            try:
                step()
                self._downloads.remove(step)
            except DeviceError as error:
                failure = failure or error
        if failure:
            raise failure

    def _end(self, device: Device) -> None:
        self._dropped.detach()
        self._device, self._downloads = None, []
        self._lease.give_back()
        device.pool.give_back(EVENT, self._event)
        del self._event

    def _refuse_recorded(self) -> None:
        if self._is_recorded:
            what = "this launch was recorded in a graph, so there is nothing to wait for."
            raise recordings.error(what, "launch the graph, and then call gpu.synchronize().")

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a job belongs to one process, and cannot be pickled or copied")
