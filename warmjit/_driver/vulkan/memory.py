"""Gives wgpu's buffers addresses, and copies to and from them."""

from __future__ import annotations

import collections
import ctypes
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from wgpu import BufferUsage

from warmjit._driver.runtime.pool import PoolLease
from warmjit._driver.vulkan.queue import Command, Encoder, Queue

#: An address is a buffer's number, shifted left by this many bits, plus an offset in bytes.
SHIFT = 40
OFFSET_MASK = 2**SHIFT - 1
#: wgpu copies only whole words of this many bytes.
WORD = 4
#: Buffers are padded to a multiple of this. It is the most bytes that a kernel accesses at once,
#: and the unit of a uniform buffer.
PADDING = 16
STORAGE = BufferUsage.STORAGE | BufferUsage.COPY_SRC | BufferUsage.COPY_DST
READBACK = BufferUsage.MAP_READ | BufferUsage.COPY_DST
_MIN_CHUNK, _MAX_CHUNK = 2**12, 2**24


def padded(size: int, unit: int = PADDING) -> int:
    """Return `size` rounded up to a multiple of `unit`."""
    return size + -size % unit


class StorageBuffer:
    """One allocation: wgpu's buffer, and the size that was asked for."""

    def __init__(self, raw: Any, size: int) -> None:
        self.raw = raw
        self.size = size
        #: The cached bind groups that would keep this buffer's memory alive. Each is given as a
        #: function that drops the group, and the key to call that function with.
        self.users: set[tuple[Callable[[Any], None], Any]] = set()


class AddressSpace:
    """One device's buffers, which get made-up addresses because the runtime works with those."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        #: The buffers by number. Buffer 0 stands for the null address of an empty array.
        self.buffers = {0: self._new(0)}
        self._unused: collections.deque[int] = collections.deque()
        self._numbers = itertools.count(1)

    def allocate(self, size: int) -> int:
        """Create a buffer, and return its address."""
        buffer = self._new(size)
        try:
            number = self._unused.popleft()
        except IndexError:
            number = next(self._numbers)
        self.buffers[number] = buffer
        return number << SHIFT

    def free(self, address: int) -> None:
        """Drop a buffer and its bind groups. wgpu keeps the memory while queued work uses it."""
        for forget, key in [*self.buffers.pop(address >> SHIFT).users]:
            forget(key)
        self._unused.append(address >> SHIFT)

    def locate(self, address: int) -> tuple[Any, int]:
        """Return wgpu's buffer for an address, and the offset within it."""
        return self.buffers[address >> SHIFT].raw, address & OFFSET_MASK

    def can_copy(self, size: int, *addresses: int) -> bool:
        """Whether wgpu can write this range, at the first address.

        The range must be whole words, or end where the padding begins. wgpu also cannot copy within
        one buffer.
        """
        end = (addresses[0] & OFFSET_MASK) + size
        return (
            not any(address % WORD for address in addresses)
            and (size % WORD == 0 or end == self.buffers[addresses[0] >> SHIFT].size)
            and len({address >> SHIFT for address in addresses}) == len(addresses)
        )

    def upload_command(self, target: int, host: int, size: int) -> Command:
        """Return a command that uploads host memory, which it reads anew each time that it runs."""
        (raw, offset), whole = self.locate(target), size - size % WORD

        def command(encoder: Encoder) -> None:
            encoder.submit()
            queue = encoder.queue
            for start in range(0, whole, _MAX_CHUNK):
                queue.write(raw, offset + start, host + start, min(whole - start, _MAX_CHUNK))
                queue.submit()
            if size > whole:
                last = ctypes.string_at(host + whole, size - whole).ljust(WORD, b"\0")
                queue.write(raw, offset + whole, last, WORD)
                queue.submit()

        return command

    def copy_command(self, target: int, source: int, size: int) -> Command:
        """Return a command that copies between two buffers."""
        request = (*self.locate(source), *self.locate(target), padded(size, WORD))
        return lambda encoder: encoder.copy(*request)

    def clear_command(self, target: int, size: int) -> Command:
        """Return a command that zeroes a range of a buffer."""
        request = (*self.locate(target), padded(size, WORD))
        return lambda encoder: encoder.clear(*request)

    def download(self, host: int, raw: Any, offset: int, size: int, lease: PoolLease) -> None:
        """Wait for all earlier work, and copy part of a buffer to the host in chunks."""
        capacity = min(max(1 << (size + 2 * WORD).bit_length(), _MIN_CHUNK), _MAX_CHUNK)
        staging, end = lease.take("readback", capacity).value[0], offset + size
        for start in range(offset - offset % WORD, end, capacity):
            first, last = max(start, offset), min(start + capacity, end)
            length = padded(last - start, WORD)
            encoder = Encoder(self._queue)
            encoder.copy(raw, start, staging, 0, length)
            encoder.submit()
            staging.map_sync("READ_NOSYNC", 0, length)
            try:
                mapped = np.frombuffer(staging.read_mapped(0, length, copy=False), np.uint8)
                ctypes.memmove(
                    host + first - offset, mapped.ctypes.data + first - start, last - first
                )
                del mapped
            finally:
                staging.unmap()
        lease.give_back()

    def _new(self, size: int) -> StorageBuffer:
        raw = self._queue.device.create_buffer(size=padded(size or 1), usage=STORAGE)
        return StorageBuffer(raw, size)
