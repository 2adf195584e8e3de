"""Calls a program's functions when a stream reaches them."""

from __future__ import annotations

import atexit
import contextlib
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

from warmjit._base.errors import DeviceError, WarmjitWarning, message
from warmjit._driver.runtime import devices, lifetimes
from warmjit._driver.runtime.device import Device

if TYPE_CHECKING:
    import asyncio

    from warmjit._driver.runtime.streams import Stream


def add(device: Device, stream: int, callback: Callable[[int], object]) -> None:
    """Have a function called with the driver's status, between a stream's earlier and later work.

    The driver's thread must not call the driver. So that no finalizer does, nothing is freed during
    the call, and another thread drops the function.
    """
    kept = [callback]

    def call(status: int) -> None:
        with lifetimes.deferred():
            try:
                kept[0](status)
            except Exception as error:
                what, fix = f"a callback has raised {error!r}.", "catch that in the callback."
                warnings.warn(message("stream", what, fix), WarmjitWarning, stacklevel=1)

    device.call_after(stream, call)
    device.lifetimes.run_later(kept.clear, stream)


def future_of(stream: Stream) -> asyncio.Future[Stream]:
    """Return a future of the running event loop, which gives `stream` after its work so far."""
    import asyncio

    loop = asyncio.get_running_loop()
    future: asyncio.Future[Stream] = loop.create_future()

    def settle(status: int) -> None:
        if future.cancelled():
            return
        if status:
            what = f"its work has failed, with the driver's status {status}."
            fix = "look for a kernel's fault with debug=True."
            future.set_exception(DeviceError(message("stream", what, fix)))
        else:
            future.set_result(stream)

    def notify(_stream: Stream, status: int, _arg: None) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(settle, status)

    stream.add_callback(notify)
    return future


@atexit.register
def _finish_callbacks() -> None:
    """Wait for the callbacks that are still queued, since none can run once Python has exited."""
    for device in devices.opened():
        if device.is_used:
            with contextlib.suppress(DeviceError):
                device.synchronize()
