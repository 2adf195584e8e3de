"""Copies a launch's host arrays to the device, and its results back."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
from numpy.lib.array_utils import byte_bounds

from warmjit._driver.runtime import lists
from warmjit._driver.runtime.arguments import ArrayArgument, origin
from warmjit._driver.runtime.device import Device
from warmjit._driver.runtime.pool import PoolLease
from warmjit._driver.runtime.views import HostArray, compact


class DeviceCopy:
    """The device's copy of one host array, or of the memory under several that overlap."""

    def __init__(
        self, group: list[ArrayArgument], device: Device, lease: PoolLease, stream: int | None
    ) -> None:
        """Upload the arrays, and give each argument its address on the device.

        With no stream, the upload waits for earlier work.
        """
        self._group = group
        self._device = device
        # These views are private, so they keep their layout if the caller reshapes the arrays.
        self._hosts = arrays = [np.asarray(member.array)[...] for member in group]
        keeps_layout = group[0].keeps_layout
        if not keeps_layout:
            arrays = [compact(arrays[0])]
        lows, highs = zip(*map(byte_bounds, arrays), strict=True)
        # Overlapping arrays keep their distances, and so must keep their alignment.
        low = origin(group[0].group) if keeps_layout else lows[0]
        self._size = size = max(highs) - low if arrays[0].size else 0
        self._layouts = [(array.ctypes.data - low, array.strides) for array in arrays]
        self._address = address = lease.take("memory", size).value
        if size and stream is not None:
            device.upload_now(address, low, size, stream, lease)
        elif size:
            device.upload(address, low, size, None)
        for member, (offset, _) in zip(group, self._layouts, strict=True):
            member.address = address + offset

    def is_any_written(self, written: Collection[ArrayArgument]) -> bool:
        """Whether this copy has items and holds one of the written arguments."""
        return bool(self._size) and any(member in written for member in self._group)

    def write_back(self, written: Collection[ArrayArgument]) -> None:
        """Download the written arrays into their host memory, once the kernel has ended.

        A list whose length has changed meanwhile raises `Refusal`.
        """
        chosen = [index for index, member in enumerate(self._group) if member in written]
        first = self._hosts[0]
        if len(self._group) == 1 and first.flags.forc:
            self._device.download_now(first.ctypes.data, self._address, self._size)
        else:
            buffer = np.empty(self._size, np.uint8)
            self._device.download_now(buffer.ctypes.data, self._address, self._size)
            for index in chosen:
                member = self._group[index]
                view: HostArray = np.ndarray(
                    member.shape, member.dtype, buffer, *self._layouts[index]
                )
                np.copyto(self._hosts[index], view)
        if isinstance(listed := self._group[0].array, lists.ListArray):
            lists.write_back(listed.source, first)
