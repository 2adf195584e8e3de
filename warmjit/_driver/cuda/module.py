"""Loads a cubin or PTX, and launches its kernel."""

from __future__ import annotations

import ctypes
import functools
import math
import struct
from collections.abc import Sequence
from ctypes import c_int, c_uint64, c_void_p
from typing import TYPE_CHECKING

from warmjit._base.errors import Refusal
from warmjit._driver.cuda.context import MAX_SHARED_BYTES, MULTIPROCESSORS
from warmjit._driver.runtime.device import DeviceModule
from warmjit._driver.runtime.geometry import Geometry
from warmjit._driver.runtime.lifetimes import Handle
from warmjit._program.kernel_manifests import CudaManifest

if TYPE_CHECKING:
    from warmjit._driver.cuda.device import CudaDevice

# The markers in the `extra` argument of `cuLaunchKernel`.
_END, _BUFFER_POINTER, _BUFFER_SIZE = 0, 1, 2
# The driver's numbers for a function's attributes.
_MAX_THREADS, _STATIC_SHARED_BYTES, _MAX_DYNAMIC_SHARED_BYTES = 0, 1, 8
_RESOURCES = {"shared_bytes": 1, "constant_bytes": 2, "local_bytes": 3, "registers": 4}
#: The fixed part of native/launch.c's `LaunchDescriptor`, and the functions that it starts with.
_DESCRIPTOR = struct.Struct("6P5q")
_DESCRIPTOR_CALLS = (
    "cuCtxGetCurrent",
    "cuCtxPushCurrent_v2",
    "cuCtxPopCurrent_v2",
    "cuLaunchKernel",
)
#: An indirect kernel's last two parameters: the addresses of its counts and of the overflow flag.
_INDIRECT = struct.Struct("2P")


class CudaModule(DeviceModule):
    """A cubin or PTX that is loaded into one device."""

    def __init__(
        self, device: CudaDevice, image: bytes, manifest: CudaManifest, bounds: Sequence[int]
    ) -> None:
        self._device, self._manifest = device, manifest
        self._context = context = device.context
        module = context.get(c_void_p, "cuModuleLoadData", image)
        self._owned = Handle(device, module, functools.partial(context.call, "cuModuleUnload"))
        symbol = manifest.symbol.encode()
        self._function = context.get(c_void_p, "cuModuleGetFunction", module, symbol)
        most = context.get(c_int, "cuFuncGetAttribute", _MAX_THREADS, self._function)
        self._max_threads = min([most, *bounds[:1]])
        self._shared_limit: int | None = None
        #: How many blocks fit on the GPU at once, by a block's threads and bytes of shared memory.
        self._resident_limits: dict[tuple[int, int], int] = {}
        self.report = 0
        if manifest.faults:
            self.report = context.get(
                c_uint64, "cuModuleGetGlobal_v2", None, module, b"first_fault"
            )

    def launch_descriptor(self, geometry: Geometry) -> bytes:
        """Return the functions, limits and parameter formats that C needs to launch this kernel."""
        manifest, context = self._manifest, self._context
        if geometry.shared_bytes or manifest.reserved_bytes:
            self._allow_shared(0)
        calls = map(context.driver.address_of, _DESCRIPTOR_CALLS)
        limits = (self._max_threads, manifest.reserved_bytes, self._shared_limit or 0)
        blocks = overflow_flag = 0
        if geometry.is_indirect:
            blocks, overflow_flag = (
                self._indirect_blocks(geometry),
                self._device.overflow_flag.value,
            )
        header = _DESCRIPTOR.pack(
            *calls, context.handle, self._function, *limits, blocks, overflow_flag
        )
        return header + "".join(manifest.layout).encode()

    def launch(self, geometry: Geometry, packed: bytes, stream: int, counts: int) -> None:
        """Check the geometry against the kernel's limits, and queue the kernel."""
        grid, threads = geometry.grid, math.prod(geometry.block)
        if threads > self._max_threads:
            what = f"a block has {threads} threads, but this kernel can have {self._max_threads}."
            raise Refusal(what, f"use smaller blocks, or compile it with launch_bounds={threads}.")
        shared = geometry.shared_bytes + self._manifest.reserved_bytes
        if shared:
            self._allow_shared(shared)
        if counts:
            grid = (self._indirect_blocks(geometry), 1, 1)
            packed += bytes(-len(packed) % 8) + _INDIRECT.pack(
                counts, self._device.overflow_flag.value
            )
        buffer, size = ctypes.create_string_buffer(packed), ctypes.c_size_t(len(packed))
        start = (self._function, *grid, *geometry.block, shared, stream)
        if self._manifest.is_cooperative:
            self._check_resident(math.prod(grid), threads, shared)
            addresses = [ctypes.addressof(buffer) + offset for offset in self._offsets]
            pointers = (c_void_p * len(addresses))(*addresses)
            self._context.call("cuLaunchCooperativeKernel", *start, pointers)
            return
        extra = (c_void_p * 5)(
            _BUFFER_POINTER, ctypes.addressof(buffer), _BUFFER_SIZE, ctypes.addressof(size), _END
        )
        self._context.call("cuLaunchKernel", *start, None, extra if packed else None)

    def resource(self, name: str) -> int:
        """Return "max_threads", or how much the kernel uses of one of `_RESOURCES`."""
        if name == "max_threads":
            return self._max_threads
        used = self._context.get(c_int, "cuFuncGetAttribute", _RESOURCES[name], self._function)
        return used + (self._manifest.reserved_bytes if name == "shared_bytes" else 0)

    def max_blocks(self, threads: int, dynamic_bytes: int) -> int:
        """Return how many blocks can run at once, given each one's threads and shared memory."""
        self._allow_shared(0)
        return self._max_resident_blocks(threads, dynamic_bytes + self._manifest.reserved_bytes)

    @functools.cached_property
    def _offsets(self) -> list[int]:
        """The offset of each parameter within the packed bytes."""
        layout = self._manifest.layout
        ends = [struct.calcsize("".join(layout[: index + 1])) for index in range(len(layout))]
        return [end - struct.calcsize(part) for end, part in zip(ends, layout, strict=True)]

    def _allow_shared(self, size: int) -> None:
        """Raise the kernel's limit on dynamic shared memory, and refuse a `size` past even that."""
        context, function = self._context, self._function
        if self._shared_limit is None:  # More than 48 KiB has to be asked for.
            static = context.get(c_int, "cuFuncGetAttribute", _STATIC_SHARED_BYTES, function)
            limit = context.attribute(MAX_SHARED_BYTES) - static
            context.call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED_BYTES, limit)
            self._shared_limit = limit
        if size > self._shared_limit:
            what = f"this needs {size} bytes of shared memory, and {self._shared_limit} are free."
            raise Refusal(what, "ask for less, or use smaller shared arrays.")

    def _max_resident_blocks(self, threads: int, shared: int) -> int:
        if (threads, shared) not in self._resident_limits:
            context, query = self._context, "cuOccupancyMaxActiveBlocksPerMultiprocessor"
            each = context.get(c_int, query, self._function, threads, shared)
            self._resident_limits[threads, shared] = each * context.attribute(MULTIPROCESSORS)
        return self._resident_limits[threads, shared]

    def _indirect_blocks(self, geometry: Geometry) -> int:
        """Return the number of blocks to launch for an indirect launch.

        CUDA cannot read a grid from memory. So as many blocks as fit on the GPU are launched, and
        they loop over the blocks that the counts ask for.
        """
        threads = math.prod(geometry.block)
        shared = geometry.shared_bytes + self._manifest.reserved_bytes
        is_valid = threads <= self._max_threads and shared <= (self._shared_limit or 0)
        return max(self._max_resident_blocks(threads, shared), 1) if is_valid else 1

    def _check_resident(self, blocks: int, threads: int, shared: int) -> None:
        if blocks > (most := self._max_resident_blocks(threads, shared)):
            what = (
                f"a grid that synchronizes must fit on the GPU at once, and {blocks} blocks do not."
            )
            raise Refusal(what, f"launch at most {most}, and loop with gpu.gridsize.")
