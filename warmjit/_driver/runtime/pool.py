"""Keeps the events, staging buffers and device memory of finished launches for the next ones."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from warmjit._driver.runtime.device import Device
    from warmjit._driver.runtime.lifetimes import Handle

#: The kind of an item, as `Device.new_pool_item` takes it, and its size in bytes.
PoolKey = tuple[str, int]
#: The key of untimed events.
EVENT: PoolKey = ("event", 0)
#: Past either limit, the items of the sizes that have gone unused for longest are freed.
_MAX_IDLE_BYTES, _MAX_IDLE_SIZES = 512 * 2**20, 256
_MAX_IDLE_OF_A_SIZE = 1024


class Pool:
    """One device's idle resources, by kind and size.

    Finalizers use the pool, so it has no lock. Each step is atomic, and an item that a race loses
    is simply freed.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self._idle: dict[PoolKey, list[Handle]] = {}

    def take(self, key: PoolKey) -> Handle:
        """Return an idle item, or one that finished work gives back, or else a new one."""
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
        """Keep an item for reuse, if the limits allow. No queued work may still use it."""
        _, size = key
        idle = self._idle.pop(key, [])
        self._idle[key] = idle
        if len(idle) < _MAX_IDLE_OF_A_SIZE and size <= _MAX_IDLE_BYTES // 2:
            idle.append(item)
            if size and len(idle) > 1:
                self._trim(0)

    def idle_bytes(self, kind: str) -> int:
        """Return the total size of the idle items of one kind."""
        lists = self._idle.copy().items()
        return sum(size * len(idle) for (each, size), idle in lists if each == kind)

    def clear(self) -> None:
        """Drop all idle items, which frees them."""
        self._idle = {}

    def _trim(self, coming: int) -> None:
        """Drop the least recently used sizes until `coming` more bytes fit within the limits."""
        sizes = [(key, key[1] * len(idle)) for key, idle in self._idle.copy().items() if key[1]]
        total, count = coming + sum(size for _, size in sizes), len(sizes)
        for key, size in sizes:
            if total <= _MAX_IDLE_BYTES and count <= _MAX_IDLE_SIZES:
                break
            self._idle.pop(key, None)
            total, count = total - size, count - 1


class PoolLease:
    """The items that one launch or copy has taken from a pool. Dropping the lease frees them."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._taken: list[tuple[PoolKey, Handle]] = []

    @property
    def is_empty(self) -> bool:
        """Whether the lease holds no item."""
        return not self._taken

    def take(self, kind: str, size: int = 0) -> Handle:
        """Take an item from the pool, and hold it until `give_back`."""
        item = self._pool.take((kind, size))
        self._taken.append(((kind, size), item))
        return item

    def give_back(self) -> None:
        """Return all items to the pool. No queued work may still use them."""
        while self._taken:
            self._pool.give_back(*self._taken.pop())
