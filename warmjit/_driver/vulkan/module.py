"""Makes a pipeline of an entry's SPIR-V, and dispatches it."""

from __future__ import annotations

import _thread
import math
import struct
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from wgpu import BufferUsage, ShaderStage

from warmjit._base.errors import Refusal
from warmjit._driver.runtime.device import DeviceModule
from warmjit._driver.runtime.faults import REPORT_BYTES
from warmjit._driver.runtime.geometry import Geometry
from warmjit._driver.vulkan.memory import OFFSET_MASK, SHIFT, STORAGE, StorageBuffer, padded
from warmjit._driver.vulkan.queue import Command, Encoder, translate_errors
from warmjit._program.kernel_manifests import VulkanManifest

if TYPE_CHECKING:
    from warmjit._driver.vulkan.wgpu_device import VulkanDevice

#: What precedes the parameters in the uniform buffer: the dispatch's first block along x, and the
#: grid's number of blocks along x. An indirect launch gives 0, for the dispatch's own number.
_HEADER = struct.Struct("2I8x")
#: What follows the parameters of a kernel that prints: the number of its first format.
_FIRST_FORMAT = struct.Struct("I")
_ADDRESS, _POINTER = struct.Struct("Q"), struct.Struct("2I")
#: The numbers of the bindings.
_PARAMETERS, _REPORT, _FIRST_ARRAY = 0, 1, 2
#: The most bind groups that a kernel caches, and the widest grid that runs block by block.
_MAX_GROUPS, _MAX_SINGLE_BLOCKS = 256, 4096
#: The key of a bind group: the numbers of a dispatch's buffers, and its first block.
_Key = tuple[tuple[int, ...], int]
_FEATURE_FIXES = {
    "shader-f64": 'use float32 arrays and floats="single", or another GPU.',
    "shader-int64-atomic-all-ops": "use atomics and fences with 32-bit arrays, or another GPU.",
}


class _BindGroup:
    """wgpu's bind group, its uniform buffer, and the parameters that were last written there."""

    def __init__(self, raw: Any, uniform: Any) -> None:
        self.raw = raw
        self.uniform = uniform
        self.contents = b""


class VulkanModule(DeviceModule):
    """A compute pipeline on one device, with the bind groups of its recent launches."""

    def __init__(
        self,
        device: VulkanDevice,
        artifacts: Mapping[str, bytes],
        manifest: VulkanManifest,
        bounds: Sequence[int],
    ) -> None:
        self._device = device
        layout, raw = manifest.layout, device.queue.device
        packed_bytes = struct.calcsize("".join(layout))
        self._print_log = log = device.open_print_log() if manifest.print_log else None
        #: What follows the packed parameters in the uniform buffer, before the padding.
        self._trailer = b""
        if log:
            first_format = _FIRST_FORMAT.pack(log.register(manifest.print_formats))
            self._trailer = bytes(-packed_bytes % _FIRST_FORMAT.size) + first_format
        self._size = _HEADER.size + padded(packed_bytes + len(self._trailer))
        self._pointers = [
            struct.calcsize("".join(layout[:index]) + "0P")
            for index, part in enumerate(layout)
            if part == "P"
        ]
        self._declared = manifest.bindings
        _check_limits(device, manifest, bounds, self._size)
        #: The buffers that every launch uses, by binding: fault report, locks, tables, print log.
        self._fixed_buffers: dict[int, Any] = {}
        self.report = 0
        if _has_report(device, manifest):
            self._report = device.allocate(REPORT_BYTES)
            self.report = self._report.value
            self._fixed_buffers[_REPORT] = device.memory.locate(self.report)[0]
        if locks := manifest.locks:
            binding, size = locks
            self._fixed_buffers[binding] = raw.create_buffer(size=size, usage=STORAGE)
        if tables := manifest.tables:
            self._fixed_buffers[tables] = raw.create_buffer_with_data(
                data=artifacts["tables"], usage=STORAGE
            )
        if log and manifest.print_log:
            self._fixed_buffers[manifest.print_log] = log.buffer
        spirv, entry = artifacts["spirv"], "cpu" if _is_cpu(device) else "main"
        storage = [*self._fixed_buffers, *(_FIRST_ARRAY + ordinal for ordinal in self._declared)]
        kinds = {_PARAMETERS: "uniform", **dict.fromkeys(storage, "storage")}
        self._layout = raw.create_bind_group_layout(
            entries=[
                {"binding": number, "visibility": ShaderStage.COMPUTE, "buffer": {"type": kind}}
                for number, kind in kinds.items()
            ]
        )
        self._pipeline = raw.create_compute_pipeline(
            layout=raw.create_pipeline_layout(bind_group_layouts=[self._layout]),
            compute={"module": device.queue.shader(spirv), "entry_point": entry},
        )
        self._groups: dict[_Key, _BindGroup] = {}
        self._lock = _thread.RLock()
        self._runs_blocks_singly = bool(locks) and _is_cpu(device)
        #: The last launch's packed parameters, and what `_translate` made of them.
        self._last: tuple[bytes | None, tuple[int, ...], bytes] = (None, (), b"")

    @translate_errors
    def launch(self, geometry: Geometry, packed: bytes, stream: int, counts: int) -> None:
        """Submit the kernel's dispatches, or add them to the stream's recording."""
        device, (x, y, z) = self._device, geometry.grid
        limit, recorded = device.max_blocks, device.recorded.get(stream)
        if y > limit or z > limit:
            what = f"the grid cannot be {geometry.grid}: y and z are at most {limit} on this GPU."
            raise Refusal(what, "launch fewer blocks along them, and loop with gpu.gridsize.")
        last_packed, numbers, parameters = self._last
        if last_packed != packed:
            numbers, parameters = self._translate(packed)
            self._last = (packed, numbers, parameters)
        # lavapipe ends a long loop early, even one that waits for a lock. So a kernel that takes
        # locks runs there one block at a time.
        width = 1 if self._runs_blocks_singly and x <= _MAX_SINGLE_BLOCKS and y == z == 1 else limit
        commands = []
        with self._lock:
            for first in range(0, x, width):  # A wide grid takes several dispatches.
                contents = _HEADER.pack(first, 0 if counts else x) + parameters
                group = (
                    self._cached_group((numbers, first))
                    if recorded is None
                    else self._bind(numbers)
                )
                if group.contents != contents:
                    device.queue.write(group.uniform, 0, contents, len(contents))
                    group.contents = contents
                commands.append(
                    self._dispatch_command(group, (min(x - first, width), y, z), counts)
                )
            if recorded is None:
                device.queue.run(commands)
            else:
                recorded += commands

    def _translate(self, packed: bytes) -> tuple[tuple[int, ...], bytes]:
        """Return the numbers of the buffers to bind, and the parameters as the shader takes them.

        Each address becomes an offset, and the ordinal of the first array in the same buffer.
        """
        result = bytearray((packed + self._trailer).ljust(self._size - _HEADER.size, b"\0"))
        numbers: list[int] = []
        for place in self._pointers:
            (address,) = _ADDRESS.unpack_from(packed, place)
            numbers.append(address >> SHIFT)
            _POINTER.pack_into(result, place, address & OFFSET_MASK, numbers.index(numbers[-1]))
        return tuple(numbers[ordinal] for ordinal in self._declared), bytes(result)

    def _cached_group(self, key: _Key) -> _BindGroup:
        """Return the bind group for a key, and cache it until it is evicted or a buffer freed."""
        groups = self._groups
        if found := groups.get(key):
            return found
        if len(groups) >= _MAX_GROUPS:
            for oldest in [*groups][:1]:  # A finalizer may have just emptied `groups`.
                self._forget(oldest)
        group = groups[key] = self._bind(key[0])
        for buffer in self._buffers(key[0]):
            buffer.users.add((self._forget, key))
        return group

    def _forget(self, key: _Key) -> None:
        self._groups.pop(key, None)
        for buffer in filter(None, map(self._device.memory.buffers.get, key[0])):
            buffer.users.discard((self._forget, key))

    def _buffers(self, numbers: Sequence[int]) -> list[StorageBuffer]:
        return [self._device.memory.buffers[number] for number in numbers]

    def _bind(self, numbers: Sequence[int]) -> _BindGroup:
        raw = self._device.queue.device
        uniform = raw.create_buffer(
            size=self._size, usage=BufferUsage.UNIFORM | BufferUsage.COPY_DST
        )
        arrays = zip(self._declared, self._buffers(numbers), strict=True)
        bound = {
            _PARAMETERS: uniform,
            **self._fixed_buffers,
            **{_FIRST_ARRAY + n: b.raw for n, b in arrays},
        }
        entries = [{"binding": n, "resource": {"buffer": buffer}} for n, buffer in bound.items()]
        return _BindGroup(raw.create_bind_group(layout=self._layout, entries=entries), uniform)

    def _dispatch_command(self, group: _BindGroup, grid: Sequence[int], counts: int) -> Command:
        pipeline, device = self._pipeline, self._device
        source = device.memory.locate(counts) if counts else None

        def command(encoder: Encoder) -> None:
            if source:
                device.indirect_grid.fetch(encoder, *source)
                encoder.dispatch_indirect(pipeline, group.raw, device.indirect_grid.grid)
            else:
                encoder.dispatch(pipeline, group.raw, *grid)

        return self._print_log.tracked(command) if self._print_log else command


def _is_cpu(device: VulkanDevice) -> bool:
    return bool(device.adapter.info["adapter_type"] == "CPU")


def _has_report(device: VulkanDevice, manifest: VulkanManifest) -> bool:
    """Whether a kernel can report a fault. On a CPU, a loop that the driver cuts short is one."""
    return bool(manifest.faults or (manifest.has_loops and _is_cpu(device)))


def _check_limits(
    device: VulkanDevice, manifest: VulkanManifest, bounds: Sequence[int], uniform: int
) -> None:
    """Raise `Refusal` if a kernel needs a feature or a size that the device does not have."""
    limits, block = device.adapter.limits, manifest.block
    if absent := {*manifest.features} - device.queue.device.features:
        feature = min(absent)
        fix = _FEATURE_FIXES.get(feature, "update the driver, or use another GPU.")
        raise Refusal(f"the kernel needs {feature}, which {device.name} does not have.", fix)
    threads, most = math.prod(block), limits["max-compute-invocations-per-workgroup"]
    if bounds and threads > bounds[0]:
        what = f"a block has {threads} threads, but this kernel can have {bounds[0]}."
        raise Refusal(what, f"use smaller blocks, or compile it with launch_bounds={threads}.")
    own = _has_report(device, manifest), manifest.locks, manifest.tables, manifest.print_log
    arrays = len(manifest.bindings) + sum(map(bool, own))
    smaller = "use smaller blocks, and more of them."
    needs = [
        (threads, most, "threads in a block", smaller),
        *(
            (extent, limits[f"max-compute-workgroup-size-{axis}"], f"threads along {axis}", smaller)
            for extent, axis in zip(block, "xyz", strict=True)
        ),
        (
            manifest.shared_bytes,
            limits["max-compute-workgroup-storage-size"],
            "bytes of shared memory",
            "ask for less, or use smaller shared arrays.",
        ),
        (
            arrays,
            limits["max-storage-buffers-per-shader-stage"],
            "buffers",
            "pass fewer arrays, such as the rows of one.",
        ),
        (
            uniform,
            limits["max-uniform-buffer-binding-size"],
            "bytes of arguments",
            "pass the numbers in an array.",
        ),
    ]
    for needed, limit, what, fix in needs:
        if needed > limit:
            raise Refusal(f"this needs {needed} {what}, and {device.name} allows {limit}.", fix)
