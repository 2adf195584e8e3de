"""Allocates a CUDA device's memory, and host memory that the device can reach."""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import functools
import struct
from collections.abc import Callable
from ctypes import byref, c_int, c_uint64, c_void_p
from typing import TYPE_CHECKING

from warmjit._base.errors import DeviceError
from warmjit._driver.cuda.context import HAS_POOLS
from warmjit._driver.cuda.library import OUT_OF_MEMORY
from warmjit._driver.runtime.device import FIX_MEMORY, OutOfMemory
from warmjit._driver.runtime.lifetimes import Handle

if TYPE_CHECKING:
    from warmjit._driver.cuda.device import CudaDevice

#: The start of `CUmemPoolProps`: the allocation type (pinned), the types of handle to export
#: (none), the location type (a device) and the device's index.
_POOL_PROPERTIES = struct.Struct("4i72x")
_RELEASE_THRESHOLD = 4
#: At each wait, the driver releases the pool's idle memory beyond this, for other libraries.
_KEPT_BYTES = 512 * 2**20
_PORTABLE, _MAPPED = 1, 2
_ATTACH_GLOBAL, _ATTACH_HOST = 1, 2
_ON_DEVICE, _READ_WRITE = 1, 3
_pools_lock = _thread.RLock()


class CudaAllocator:
    """The allocator of one CUDA device. A failed device allocation is tried once more."""

    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        self._context = device.context
        self.has_pools = bool(self._context.attribute(HAS_POOLS))
        self._pool = 0
        self._is_open_to_peers = False

    def pooled(self, size: int) -> Handle:
        """Allocate in the default stream's order, from a memory pool where that is possible."""
        device, context = self._device, self._context
        # A recorded allocation would belong to the graph, and exist only while that runs.
        if not self.has_pools or device.recordings:
            return self.plain(size)
        request = ("cuMemAllocFromPoolAsync", size or 1, self._pool or self._find_pool(), 0)
        address = self._allocate_or_retry(size, lambda: context.get(c_uint64, *request))
        return Handle(device, address, self._free_in_order, size, is_ordered=True)

    def plain(self, size: int) -> Handle:
        """Allocate outside the pool, so that every stream can use the memory at once."""
        context = self._context
        address = self._allocate_or_retry(
            size, lambda: context.get(c_uint64, "cuMemAlloc_v2", size or 1)
        )
        return Handle(self._device, address, functools.partial(context.call, "cuMemFree_v2"), size)

    def managed(self, size: int, is_global: bool) -> Handle:
        """Allocate memory that the driver moves between the host and the GPUs.

        It outlives a shutdown, since NumPy arrays point to it.
        """
        context, flags = self._context, _ATTACH_GLOBAL if is_global else _ATTACH_HOST
        address = context.get(c_uint64, "cuMemAllocManaged", size or 1, flags)
        made = Handle(self._device, address, functools.partial(context.call, "cuMemFree_v2"), size)
        made.is_shared = True
        return made

    def on_host(self, size: int) -> Handle:
        """Allocate pinned host memory, which kernels can reach by the same address."""
        context = self._context
        address = context.get(c_void_p, "cuMemHostAlloc", size, _PORTABLE | _MAPPED)
        return Handle(self._device, address, functools.partial(context.call, "cuMemFreeHost"), size)

    def pin(self, host: int, size: int, owner: object) -> Handle:
        """Pin existing host memory, and keep `owner` alive until it is unpinned."""
        context = self._context
        context.call("cuMemHostRegister_v2", host, size, _PORTABLE | _MAPPED)

        def unpin(address: int, kept: object = owner) -> None:
            context.call("cuMemHostUnregister", address)

        return Handle(self._device, host, unpin, size)

    def open_to_peers(self) -> None:
        """Let every GPU that can be a peer reach the pool's memory.

        The peer access that other libraries turn on does not apply to a memory pool.
        """
        context, driver = self._context, self._context.driver
        if self._is_open_to_peers or not self._pool:
            return
        self._is_open_to_peers = True
        for index in {*range(self._device.count())} - {context.index}:
            with contextlib.suppress(DeviceError):  # Not every two GPUs can be peers.
                peer = driver.get(c_int, "cuDeviceGet", index)
                if driver.get(c_int, "cuDeviceCanAccessPeer", peer, context.device):
                    access = (c_int * 3)(_ON_DEVICE, index, _READ_WRITE)
                    context.call("cuMemPoolSetAccess", self._pool, access, 1)

    def trim(self) -> None:
        """Return the pool's idle memory to the driver."""
        context = self._context
        if (pool := context.driver.pools.get(context.index)) and not self._device.recordings:
            context.call("cuMemPoolTrimTo", pool, 0)

    def _free_in_order(self, address: int) -> None:
        self._context.call("cuMemFreeAsync", address, 0)

    def _find_pool(self) -> int:
        """Return warmjit's own memory pool, creating it the first time.

        The default pool would not do, since other libraries share its settings. The pool outlives a
        shutdown, because driver 580 can crash if one is destroyed while its memory is in use.
        """
        context, pools = self._context, self._context.driver.pools
        with _pools_lock:
            if context.index not in pools:
                properties = _POOL_PROPERTIES.pack(1, 0, 1, context.index)
                pools[context.index] = context.get(
                    c_void_p, "cuMemPoolCreate", ctypes.create_string_buffer(properties)
                )
        pool, kept = pools[context.index], c_uint64(_KEPT_BYTES)
        context.call("cuMemPoolSetAttribute", pool, _RELEASE_THRESHOLD, byref(kept))
        self._pool = pool
        return pool

    def _allocate_or_retry(self, size: int, allocate: Callable[[], int]) -> int:
        device = self._device
        if size <= device.total_bytes:
            for is_last in (False, True):
                try:
                    return allocate()
                except OutOfMemory:
                    if not is_last:
                        self._free_idle_memory()
        what = f"the GPU is out of memory: {size:,} bytes do not fit (CUDA_ERROR_OUT_OF_MEMORY)."
        error = device.error(what, FIX_MEMORY)
        error.code = OUT_OF_MEMORY
        raise error

    def _free_idle_memory(self) -> None:
        self._device.free_idle_memory()
        self.trim()
