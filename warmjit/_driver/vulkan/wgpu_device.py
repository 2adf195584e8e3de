"""Implements the runtime's device interfaces with wgpu."""

from __future__ import annotations

import _thread
import ctypes
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from warmjit._base.imports import import_whole
from warmjit._driver.runtime.device import Device, DeviceModule, OutOfMemory
from warmjit._driver.runtime.geometry import Geometry
from warmjit._driver.runtime.lifetimes import Handle
from warmjit._driver.runtime.pool import PoolLease
from warmjit._driver.vulkan import lavapipe
from warmjit._driver.vulkan.indirect_grid import IndirectGrid
from warmjit._driver.vulkan.memory import READBACK, WORD, AddressSpace
from warmjit._driver.vulkan.module import VulkanModule
from warmjit._driver.vulkan.queue import (
    TIMESTAMPS,
    Command,
    Encoder,
    Mark,
    Queue,
    translate_errors,
)
from warmjit._program import architectures
from warmjit._program.architectures import GpuArch, VulkanArch
from warmjit._program.kernel_manifests import KernelManifest, VulkanManifest

if TYPE_CHECKING:
    from warmjit._driver.vulkan.adapters import Adapters
    from warmjit._driver.vulkan.print_log import PrintLog

#: A kernel's byte offsets have 32 bits.
_MAX_ARRAY_BYTES = 2**32 - 256
#: With this limit, every indirect launch passes the guard on the number of threads.
_MAX_BLOCKS = 65535
_start_lock = _thread.RLock()
#: The queue of each adapter. Queues and their indirect grids outlive a shutdown, so that the device
#: that is opened next can use them again.
_queues: dict[Any, Queue] = {}
_indirect_grid_of = functools.cache(IndirectGrid)


def _nothing(value: object) -> None:
    pass


class VulkanDevice(Device):
    """A GPU, or a driver for the CPU, that wgpu reaches through Vulkan.

    All its streams are one queue, so any order between them holds without further work.
    """

    backend = "vulkan"
    rereads_counts = False
    queue: Queue
    memory: AddressSpace

    def __init__(self, index: int, adapters: Adapters) -> None:
        super().__init__(index)
        self.pid, self._count = adapters.pid, len(adapters.all)
        self.adapter, self._may_be_uncapped = adapters.all[index], adapters.may_be_uncapped
        self.name, limits = self.adapter.info["device"], self.adapter.limits
        self.max_blocks: int = min(limits["max-compute-workgroups-per-dimension"], _MAX_BLOCKS)
        sizes = limits["max-storage-buffer-binding-size"], limits["max-buffer-size"]
        self._max_bytes = min(*sizes, _MAX_ARRAY_BYTES) // 16 * 16
        #: The commands of each recording in progress, by its stream.
        self.recorded: dict[int, list[Command]] = {}
        self._streams = itertools.count(2)
        self._indirect_grid: IndirectGrid | None = None
        #: The log that kernels print to, once such a kernel is loaded. Every wait delivers it.
        self._print_log: PrintLog | None = None

    @translate_errors
    def ensure_started(self) -> None:
        """Create the adapter's queue, or take the one that an earlier device has left."""
        self.check()
        if not self.is_used:
            if self._may_be_uncapped:
                lavapipe.check_uncapped(self.name)
            with _start_lock:
                if not self.is_used:
                    self.queue = _queues.get(self.adapter) or Queue(self.adapter)
                    _queues[self.adapter] = self.queue
                    self.memory = AddressSpace(self.queue)
                    self.is_used = True

    def close(self) -> None:
        """Free everything. Forget the queue if its device is lost, so that a new one is made."""
        try:
            super().close()
        finally:
            if self.is_used and self.queue.is_lost():
                del _queues[self.adapter]

    @property
    def indirect_grid(self) -> IndirectGrid:
        """The buffers for indirect launches, which are made at the first such launch."""
        if self._indirect_grid is None:
            with _start_lock:
                self._indirect_grid = _indirect_grid_of(self.queue, self.max_blocks)
        return self._indirect_grid

    def open_print_log(self) -> PrintLog:
        """Return the log that kernels print to, and deliver its lines at each wait from now on."""
        module = import_whole("warmjit._driver.vulkan.print_log")
        with _start_lock:
            log: PrintLog = module.log_of(self.queue)
            self._print_log = log
        return log

    def count(self) -> int:
        """Return the number of Vulkan adapters."""
        return self._count

    def capabilities(self) -> Mapping[str, Any]:
        """Return the adapter's name and limits, without starting the device."""
        limits, features = self.adapter.limits, self.adapter.features
        return {
            "name": self.name,
            "arch": "vulkan",
            "driver": self.adapter.info["description"],
            "max_threads": min(
                limits["max-compute-invocations-per-workgroup"], architectures.MAX_THREADS
            ),
            "max_shared_bytes": limits["max-compute-workgroup-storage-size"],
            "max_array_bytes": self._max_bytes,
            "max_indirect_grid": (self.max_blocks,) * 3,
            "float64": "shader-f64" in features,
            "timed_events": TIMESTAMPS in features,
            "native_pools": False,
            "native_graphs": False,
            "native_indirect": True,
            "capture_query": None,
        }

    def arch_for(self, geometry: Geometry) -> GpuArch:
        """Return an architecture with the block and shared memory, which are fixed in SPIR-V."""
        return VulkanArch(geometry.block, geometry.shared_bytes)

    @translate_errors
    def load(
        self, artifacts: Mapping[str, bytes], manifest: KernelManifest, bounds: Sequence[int]
    ) -> DeviceModule:
        """Make a compute pipeline of an entry's SPIR-V."""
        self.ensure_started()
        assert isinstance(manifest, VulkanManifest)
        return VulkanModule(self, artifacts, manifest, bounds)

    def allocate(self, size: int) -> Handle:
        """Create a buffer. If memory is short, free what is idle and try once more."""
        if size > self._max_bytes:
            what = f"an array of {size:,} bytes is past the {self._max_bytes:,} of {self.name}."
            raise self.error(what, "split it, and launch once for each part.")
        self.ensure_started()
        allocate = translate_errors(self.memory.allocate)
        try:
            address = allocate(size)
        except OutOfMemory:
            self.free_idle_memory()
            address = allocate(size)
        return Handle(self, address, self.memory.free, size, is_ordered=True)

    @translate_errors
    def new_pool_item(self, kind: str, size: int) -> Handle:
        """Make a "readback" buffer that the host can map, or one of the usual kinds."""
        if kind != "readback":
            return super().new_pool_item(kind, size)
        return self._holding([self.queue.device.create_buffer(size=size, usage=READBACK)], size)

    def pin(self, host: int, size: int, owner: object) -> Handle:
        """Only keep `owner` alive: wgpu copies through its own memory, so nothing is pinned."""
        self.ensure_started()
        return self._holding([owner], size)

    def can_copy(self, size: int, *addresses: int) -> bool:
        """Whether the range is whole words, and not copied within one buffer."""
        return self.memory.can_copy(size, *addresses)

    def upload(self, target: int, host: int, size: int, stream: int | None) -> None:
        """Submit or record an upload. Outside a recording, the host's memory is read at once."""
        self._run_or_record(self.memory.upload_command(target, host, size), stream or 0)

    @translate_errors
    def download(self, host: int, source: int, size: int, stream: int | None) -> None:
        """Wait for all earlier work and copy to the host, whatever the stream."""
        self.memory.download(host, *self.memory.locate(source), size, PoolLease(self.pool))
        if self._print_log:
            self._print_log.deliver()

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        """Submit or record a copy between two buffers."""
        self._run_or_record(self.memory.copy_command(target, source, size), stream)

    def clear(self, target: int, size: int, stream: int) -> None:
        """Submit or record the zeroing of a range."""
        self._run_or_record(self.memory.clear_command(target, size), stream)

    def new_stream(self, is_ordered: bool) -> Handle:
        """Return a new number, which serves only to tell recordings apart."""
        self.ensure_started()
        return Handle(self, next(self._streams), _nothing, is_ordered=True)

    def order_streams(self, first: int, then: int) -> None:
        """Do nothing, since all streams are one queue."""

    def wait_for_stream(self, stream: int) -> None:
        """Wait for the one queue, which has the work of all streams."""
        self.wait_for_all()

    @translate_errors
    def wait_for_all(self) -> None:
        """Wait for the queue, if the device has been started."""
        if self.is_used:
            self.queue.wait_for_all()
        if self._print_log:
            self._print_log.deliver()

    @translate_errors
    def new_event(self, is_timed: bool) -> Handle:
        """Make a mark, with a timestamp query if it is timed and the device has those."""
        self.ensure_started()
        mark = Mark()
        if is_timed and TIMESTAMPS in self.queue.device.features:
            mark.query = self.queue.device.create_query_set(type="timestamp", count=1)
        return Handle(self, mark, lambda mark: vars(mark).clear(), is_ordered=True)

    @translate_errors
    def record_event(self, event: Mark, stream: int) -> None:
        """Place a mark after all submitted work, and write its timestamp if it has one."""
        if event.query:
            encoder = Encoder(self.queue)
            encoder.write_time(event.query)
            encoder.submit()
        self.queue.mark(event)

    def stream_wait_event(self, event: Mark, stream: int) -> None:
        """Do nothing, since later work follows every event on the one queue."""

    @translate_errors
    def is_event_done(self, event: Mark) -> bool:
        """Whether the queue has reached a mark."""
        return self.queue.has_reached(event)

    @translate_errors
    def wait_for_event(self, event: Mark) -> None:
        """Block until the queue has reached a mark."""
        self.queue.wait_for(event)
        if self._print_log:
            self._print_log.deliver()

    @translate_errors
    def elapsed_milliseconds(self, start: Mark, end: Mark) -> float:
        """Return the time between two marks, or raise if the device has no timestamps."""
        if not start.query:
            fix = "time the host around gpu.synchronize()."
            raise self.error(f"{self.name} cannot time events.", fix)
        return (self._ticks(end) - self._ticks(start)) * self.queue.nanoseconds_per_tick() / 1e6

    def begin_recording(self, stream: int) -> None:
        """Start a list that collects the stream's commands."""
        self.recorded[stream] = []

    def is_recording(self, stream: int) -> bool:
        """Whether a stream's commands are being collected. No other library can do that."""
        return stream in self.recorded

    @translate_errors
    def end_recording(self, stream: int) -> Handle | None:
        """Return the commands that a stream has collected, if there are any."""
        commands = self.recorded.pop(stream)
        # The pending writes of the launches' parameters hold memory until they are submitted.
        self.queue.submit()
        return self._holding(commands) if commands else None

    def instantiate_graph(self, nodes: Sequence[tuple[Handle | None, Sequence[int]]]) -> Handle:
        """Return the commands of all nodes, in the nodes' order.

        A node follows only earlier nodes, so that order keeps every dependency.
        """
        self.ensure_started()
        return self._holding([command for node, _ in nodes if node for command in node.value])

    @translate_errors
    def replay(self, graph: Sequence[Command], stream: int) -> None:
        """Encode a graph's commands again, and submit them."""
        self.queue.run(graph)

    def _ticks(self, event: Mark) -> int:
        ticks, encoder = ctypes.c_uint64(), Encoder(self.queue)
        buffer = self.queue.device.create_buffer(size=8, usage="QUERY_RESOLVE|COPY_SRC")
        encoder.read_time(event.query, buffer)
        encoder.submit()
        self.memory.download(ctypes.addressof(ticks), buffer, 0, 8, PoolLease(self.pool))
        return ticks.value

    def _holding(self, objects: list[Any], size: int = 0) -> Handle:
        """Return a handle that keeps some Python objects alive until it is freed."""
        return Handle(self, objects, list.clear, size, is_ordered=True)

    @translate_errors
    def _run_or_record(self, command: Command, stream: int) -> None:
        if stream in self.recorded:
            self.recorded[stream].append(command)
        else:
            self.queue.run((command,))

    @translate_errors
    def check_indirect_launches(self) -> None:
        """Download the overflow flag if there have been new indirect launches, and raise if set."""
        counts = self._indirect_grid
        if counts and counts.checked != (launched := counts.launched):
            overflow_flag = ctypes.c_uint32()
            self.memory.download(
                ctypes.addressof(overflow_flag), counts.overflow_flag, 0, WORD, PoolLease(self.pool)
            )
            counts.checked = launched
            if overflow_flag:
                self.queue.run([lambda encoder: encoder.clear(counts.overflow_flag, 0, WORD)])
                raise self.grid_limit_error((self.max_blocks,) * 3)
