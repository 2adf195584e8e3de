"""Checks the counts of an indirect launch, which are three numbers on the device: its grid."""

from __future__ import annotations

import operator
from typing import Any, cast

import numpy as np

from warmjit._base.errors import Refusal
from warmjit._driver.runtime import arguments, bindings
from warmjit._driver.runtime.bindings import Binding
from warmjit._driver.runtime.device import label_of
from warmjit._driver.runtime.launch import COUNTS_BYTES, Launch, LoadedKernel
from warmjit._driver.runtime.views import DeviceView

_FIX = "pass one device array of uint32, which holds the blocks along x, y and z."
#: The key of the counts among a launch's bindings. No parameter can have this name.
_NAME = "the counts"


def source(given: Any, offset: Any, used: dict[str, Binding]) -> DeviceView:
    """Return a view of the three counts at byte `offset` of an array, or raise `Refusal`.

    If an arena holds the array, its binding is added to `used`.
    """
    counts = arguments.borrow(bindings.resident(_NAME, given, used) if bindings.BOUND else given)
    items = counts if isinstance(counts, (tuple, list)) else [offset]
    if any(isinstance(arguments.borrow(item), DeviceView) for item in items):
        raise Refusal("a launch has one source of counts, and this has several.", _FIX)
    if not isinstance(counts, DeviceView):
        what = f"the counts must be on the GPU, but got this {type(given).__name__}."
        raise Refusal(what, f"{_FIX} For a grid that the host knows, write kernel[grid, block].")
    if counts.dtype != np.uint32 or not counts.is_contiguous or counts.address % 4:
        raise Refusal(f"the counts must be adjacent uint32 values, and are {counts.dtype}.", _FIX)
    try:
        start = -1 if isinstance(offset, bool) else operator.index(offset)
    except TypeError:
        start = -1
    if start < 0 or start % 4:
        what = f"the offset of the counts cannot be {offset!r}."
        raise Refusal(what, "pass a number of bytes that is a multiple of 4.")
    if start + COUNTS_BYTES > 4 * counts.size:
        what = f"three counts from byte {start} do not fit in an array of {4 * counts.size} bytes."
        raise Refusal(what, "pass a smaller offset, or a longer array.")
    view = (counts.address + start, (3,), (4,), counts.dtype, counts.device)
    return DeviceView(view, counts.owner, counts.stream, counts.writable, counts.is_ordered)


def attach(launch: Launch, counts: DeviceView, kernel: LoadedKernel) -> None:
    """Make a launch take its grid from `counts`, which must be on the kernel's device."""
    device = kernel.device
    if not counts.is_borrowed:
        cast(Any, counts.owner)._device.check()
    if counts.device != device.number:
        places = label_of(counts.device or 0), label_of(device.number)
        what = "the counts are on {}, and the kernel's arrays are on {}.".format(*places)
        raise Refusal(what, "move them to one GPU.")
    device.has_foreign_arrays |= counts.is_borrowed
    launch.counts = counts.address
    launch.streams = {*launch.streams, counts.stream}
    launch.is_ordered &= counts.is_ordered
    launch.kept.append(counts)
    launch.may_write_counts = device.rereads_counts and _may_be_argument(launch, counts, kernel)


def _may_be_argument(launch: Launch, counts: DeviceView, kernel: LoadedKernel) -> bool:
    """Whether the kernel may be given the memory of its counts, which it often resets."""
    if launch.hosts or counts.is_borrowed:
        return True
    memory = cast(Any, counts.owner)._memory
    if memory.is_shared:  # Another array, with another handle, may cover the same memory.
        return True
    low, high = memory.value, memory.value + memory.size
    # All parameters are compared. One that is not an address can only cause a needless copy.
    numbers = kernel.launcher.parameters.unpack(launch.packed)
    return any(low <= number < high for number in numbers)
