"""The device copies that host arrays stand for during a launch."""

from __future__ import annotations

import numpy as np
from numpy.lib.array_utils import byte_bounds

from warmjit._cuda_driver.arguments import ArrayArgument, origin
from warmjit._cuda_driver.device import Device
from warmjit._cuda_driver.memory import Allocation, Host, compact


class DeviceCopy:
    """The device's copy of one host array, or of the memory under several that overlap."""

    def __init__(self, group: list[ArrayArgument], device: Device) -> None:
        self._group = group
        arrays = [np.asarray(member.array) for member in group]
        if len(group) == 1:
            arrays = [compact(arrays[0])]
        lows, highs = zip(*map(byte_bounds, arrays), strict=True)
        low = min(lows)
        self._size = max(highs) - low if arrays[0].size else 0
        # Overlapping arrays keep their distances, and so must keep their alignment.
        self._padding = low - origin(group[0].group) if len(group) > 1 else 0
        self._layouts = [(array.ctypes.data - low, array.strides) for array in arrays]
        self.memory = Allocation(self._padding + self._size, device)
        self.memory.upload(low, self._size, self._padding)
        for member, (offset, _) in zip(group, self._layouts, strict=True):
            member.address = self.memory.address + self._padding + offset

    def write_back(self, written: list[ArrayArgument]) -> None:
        pairs = [
            pair for pair in zip(self._group, self._layouts, strict=True) if pair[0] in written
        ]
        if not pairs or not self._size:
            return
        first = np.asarray(self._group[0].array)
        if len(self._group) == 1 and first.flags.forc:
            self.memory.download(first.ctypes.data, self._size)
            return
        buffer = np.empty(self._size, np.uint8)
        self.memory.download(buffer.ctypes.data, self._size, self._padding)
        for member, (offset, strides) in pairs:
            view: Host = np.ndarray(member.shape, member.dtype, buffer, offset, strides)
            np.copyto(np.asarray(member.array), view)
