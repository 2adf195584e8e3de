"""Memory that knows whether work may touch it, and the copies."""

import bisect
import ctypes

import numpy as np

from support.emulator.streams import Status, put

_GUARD = 256
INVALID_VALUE, OUT_OF_MEMORY, ALREADY_REGISTERED = 1, 2, 712


class Block:
    def __init__(self, kind, start, size, device=None, data=None):
        self.kind, self.start, self.size, self.device, self.data = kind, start, size, device, data
        self.is_usable = True

    def check(self):
        assert self.is_usable, f"work uses {self.kind} that is freed, or not yet allocated"

    def check_guards(self):
        if self.data is not None:
            assert (self.data[:_GUARD] == 0xAB).all() and (self.data[-_GUARD:] == 0xAB).all()


class Memory:
    """A part of the emulator."""

    def block_at(self, address, size=0):
        index = bisect.bisect_right(self.starts, address) - 1
        block = self.blocks[self.starts[index]] if index >= 0 else None
        return block if block and address + size <= block.start + block.size else None

    def add_block(self, block):
        self.blocks[block.start] = block
        bisect.insort(self.starts, block.start)
        return block

    def remove_block(self, address, *kinds):
        block = self.blocks.pop(address)
        self.starts.pop(bisect.bisect_left(self.starts, address))
        assert block.kind in kinds
        return block

    def used_bytes(self):
        return sum(block.size for block in self.blocks.values() if block.device)

    def check_guards(self):
        for block in self.blocks.values():
            block.check_guards()

    def allocate(self, result, size, kind, device):
        assert size
        if device and self.used_bytes() + size > self.total_bytes:
            raise Status(OUT_OF_MEMORY)
        data = np.full(size + 2 * _GUARD, 0xAB, np.uint8)
        put(result, data.ctypes.data + _GUARD)
        return self.add_block(Block(kind, data.ctypes.data + _GUARD, size, device, data))

    def free(self, address, *kinds):
        block = self.remove_block(address, *kinds)
        block.check_guards()
        block.is_usable = False

    def cuMemAlloc_v2(self, result, size):
        self.allocate(result, size, "memory", self.device)

    def cuMemAllocManaged(self, result, size, flags):
        assert flags in (1, 2)
        self.allocate(result, size, "memory", self.device)

    def cuMemGetInfo_v2(self, free, total):
        put(free, self.total_bytes - self.used_bytes(), ctypes.c_size_t)
        put(total, self.total_bytes, ctypes.c_size_t)

    def cuMemFree_v2(self, address):
        self.free(address, "memory")

    def cuMemPoolCreate(self, result, properties):
        assert [*(ctypes.c_int * 22).from_address(properties)] == [
            *(1, 0, 1, self.device.index),
            *[0] * 18,
        ]
        self.new(result, "pool", None)

    def cuMemPoolSetAttribute(self, pool, number, value):
        self.find(pool, "pool")

    def cuMemPoolSetAccess(self, pool, descriptions, count):
        self.find(pool, "pool")
        kind, index, flags = (ctypes.c_int * 3).from_address(descriptions)
        assert (kind, flags, count) == (1, 3, 1)
        self.peers.append(index)

    def cuMemPoolTrimTo(self, pool, size):
        self.find(pool, "pool")

    def cuMemAllocFromPoolAsync(self, result, size, pool, stream):
        self.find(pool, "pool")
        assert self.stream(stream).captured is None
        block = self.allocate(result, size, "memory", self.device)
        block.is_usable = False
        work = self.queue(stream, lambda: setattr(block, "is_usable", True), is_barrier=False)
        work.takes_time = False

    def cuMemFreeAsync(self, address, stream):
        self.queue(stream, lambda: self.free(address, "memory"), is_barrier=False)

    def cuMemHostAlloc(self, result, size, flags):
        self.allocate(result, size, "host memory", None)

    def cuMemFreeHost(self, address):
        self.free(address, "host memory")

    def cuMemHostRegister_v2(self, address, size, flags):
        if self.block_at(address, 1) or self.block_at(address + size - 1, 1):
            raise Status(ALREADY_REGISTERED)
        self.add_block(Block("pinned memory", address, size))

    def cuMemHostGetDevicePointer_v2(self, result, address, flags):
        assert self.block_at(address).kind == "pinned memory"
        put(result, address)

    def cuMemHostUnregister(self, address):
        self.free(address, "pinned memory")

    def cuPointerGetAttribute(self, result, number, address):
        if not (block := self.block_at(address)):
            raise Status(INVALID_VALUE)
        put(result, (block.device or self.device).index, ctypes.c_int)

    def touching(self, action, size, *addresses):
        blocks = [self.block_at(each, size) for each in addresses if each not in self.variables]
        assert all(blocks), "work uses an address that is in no allocation"

        def checked():
            for block in blocks:
                block.check()
            action()

        return checked

    def cuMemcpyDtoDAsync_v2(self, target, source, size, stream):
        copy = self.touching(lambda: ctypes.memmove(target, source, size), size, target, source)
        return self.queue(stream, copy)

    def cuMemcpyHtoDAsync_v2(self, target, source, size, stream):
        if self.block_at(source, size):
            self.uploads += 1
            self.cuMemcpyDtoDAsync_v2(target, source, size, stream)
        else:
            assert self.stream(stream).captured is None
            self.cuMemcpyHtoD_v2(target, source, size, stream)

    def cuMemcpyHtoD_v2(self, target, source, size, stream=0):
        self.uploads += 1
        data = ctypes.string_at(source, size)
        self.queue(stream, self.touching(lambda: ctypes.memmove(target, data, size), size, target))

    def cuMemcpyDtoHAsync_v2(self, target, source, size, stream):
        if self.block_at(target, size):
            self.downloads += 1
            self.cuMemcpyDtoDAsync_v2(target, source, size, stream)
        else:
            self.cuMemcpyDtoH_v2(target, source, size, stream)

    def cuMemcpyDtoH_v2(self, target, source, size, stream=0):
        self.downloads += 1
        copy = self.touching(lambda: ctypes.memmove(target, source, size), size, source)
        self.queue(stream, copy).finish()

    def cuMemsetD8Async(self, target, byte, size, stream):
        self.queue(stream, self.touching(lambda: ctypes.memset(target, byte, size), size, target))
