"""Keeps what launches borrow (events, staging buffers, device copies) for the next ones."""

from __future__ import annotations

import collections
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from warmjit._driver.runtime.device import Device
    from warmjit._driver.runtime.lifetimes import Handle

#: What it is, and its size.
PoolKey = tuple[str, int]
EVENT: PoolKey = ("event", 0)
#: Past either, the sizes that have gone unused for longest are freed.
_MAX_IDLE_BYTES, _MAX_IDLE_SIZES = 512 * 2**20, 256
_MAX_IDLE_OF_A_SIZE = 1024


class Pool:
    """Finalizers use it, so it has no lock: each step is atomic, and a lost item is just freed."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._idle: collections.OrderedDict[PoolKey, list[Handle]] = collections.OrderedDict()

    def take(self, key: PoolKey) -> Handle:
        for may_poll in (True, False):
            try:
                return self._idle[key].pop()
            except LookupError:
                if may_poll:
                    self._device.lifetimes.poll()
        kind, size = key
        made = self._device.new_pool_item(kind, size)
        self._trim(size)
        return made

    def give_back(self, key: PoolKey, item: Handle) -> None:
        """No queued work may still use it."""
        _, size = key
        idle = self._idle.pop(key, [])
        self._idle[key] = idle
        if len(idle) < _MAX_IDLE_OF_A_SIZE and size <= _MAX_IDLE_BYTES // 2:
            idle.append(item)
            if size and len(idle) > 1:
                self._trim(0)

    def idle_bytes(self, kind: str) -> int:
        lists = self._idle.copy().items()
        return sum(size * len(idle) for (each, size), idle in lists if each == kind)

    def clear(self) -> None:
        self._idle = collections.OrderedDict()

    def _trim(self, coming: int) -> None:
        sizes = [(key, key[1] * len(idle)) for key, idle in self._idle.copy().items() if key[1]]
        total, count = coming + sum(size for _, size in sizes), len(sizes)
        for key, size in sizes:
            if total <= _MAX_IDLE_BYTES and count <= _MAX_IDLE_SIZES:
                break
            self._idle.pop(key, None)
            total, count = total - size, count - 1


class PoolLease:
    """What one launch has taken. Whatever is not given back is freed with it."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._taken: list[tuple[PoolKey, Handle]] = []

    def take(self, kind: str, size: int = 0) -> Handle:
        item = self._pool.take((kind, size))
        self._taken.append(((kind, size), item))
        return item

    def give_back(self) -> None:
        while self._taken:
            self._pool.give_back(*self._taken.pop())
