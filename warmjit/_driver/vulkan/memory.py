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

#: An address is a buffer's number, shifted by this, plus an offset.
SHIFT = 40
OFFSET_MASK = 2**SHIFT - 1
#: wgpu copies whole words.
WORD = 4
#: A kernel's widest cell, and the unit of a uniform buffer.
PADDING = 16
STORAGE = BufferUsage.STORAGE | BufferUsage.COPY_SRC | BufferUsage.COPY_DST
READBACK = BufferUsage.MAP_READ | BufferUsage.COPY_DST
_MIN_CHUNK, _MAX_CHUNK = 2**12, 2**24


def padded(size: int, unit: int = PADDING) -> int:
    return size + -size % unit


class StorageBuffer:
    def __init__(self, raw: Any, size: int) -> None:
        self.raw = raw
        self.size = size
        #: Each bind group that has it, and so would keep its memory: what drops that, and its key.
        self.users: set[tuple[Callable[[Any], None], Any]] = set()


class AddressSpace:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        #: By number. The first stands for the null address of an empty array.
        self.buffers = {0: self._new(0)}
        self._unused: collections.deque[int] = collections.deque()
        self._numbers = itertools.count(1)

    def allocate(self, size: int) -> int:
        buffer = self._new(size)
        try:
            number = self._unused.popleft()
        except IndexError:
            number = next(self._numbers)
        self.buffers[number] = buffer
        return number << SHIFT

    def free(self, address: int) -> None:
        """wgpu keeps the memory for as long as queued work has it."""
        for forget, key in [*self.buffers.pop(address >> SHIFT).users]:
            forget(key)
        self._unused.append(address >> SHIFT)

    def locate(self, address: int) -> tuple[Any, int]:
        return self.buffers[address >> SHIFT].raw, address & OFFSET_MASK

    def can_copy(self, size: int, *addresses: int) -> bool:
        """Whole words, or up to the padding. wgpu does not copy within one buffer."""
        end = (addresses[0] & OFFSET_MASK) + size
        return (
            not any(address % WORD for address in addresses)
            and (size % WORD == 0 or end == self.buffers[addresses[0] >> SHIFT].size)
            and len({address >> SHIFT for address in addresses}) == len(addresses)
        )

    def upload_command(self, target: int, host: int, size: int) -> Command:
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
        request = (*self.locate(source), *self.locate(target), padded(size, WORD))
        return lambda encoder: encoder.copy(*request)

    def clear_command(self, target: int, size: int) -> Command:
        request = (*self.locate(target), padded(size, WORD))
        return lambda encoder: encoder.clear(*request)

    def download(self, host: int, raw: Any, offset: int, size: int, lease: PoolLease) -> None:
        """It follows all earlier work."""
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
