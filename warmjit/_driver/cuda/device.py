"""Implements the runtime's device interfaces with the CUDA driver."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from ctypes import byref, c_float, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

from warmjit._base.errors import DeviceError, Refusal
from warmjit._driver import nvrtc_wheels
from warmjit._driver.cuda import compatibility, graphs, library
from warmjit._driver.cuda.context import CAPABILITY, MAX_SHARED_BYTES, PrimaryContext
from warmjit._driver.cuda.memory import CudaAllocator
from warmjit._driver.cuda.module import CudaModule
from warmjit._driver.runtime.device import DefinedKernel, Device, DeviceModule, missing_device_error
from warmjit._driver.runtime.geometry import MAX_GRID, Geometry
from warmjit._driver.runtime.lifetimes import Handle
from warmjit._driver.runtime.pool import PoolLease
from warmjit._program import architectures
from warmjit._program.architectures import CudaArch, CudaVersion, GpuArch
from warmjit._program.kernel_manifests import CudaManifest, KernelManifest

_UNTIMED_EVENT, _UNORDERED_STREAM, _DEVICE_OF_POINTER = 2, 1, 9
#: The sizes of a staging buffer, which is pinned host memory that an upload passes through. A
#: larger upload waits for its stream instead, so as not to pin so much memory.
_MIN_STAGING_BYTES, _MAX_STAGING_BYTES = 2**12, 2**26
#: While this much is staged, every upload waits for its stream.
_MAX_TOTAL_STAGED_BYTES = 2**28
#: From this size, an upload to an idle stream skips the staging buffer. Below it, the extra copy
#: costs less than a wait for the stream.
_MIN_DIRECT_BYTES = 2**18


class CudaDevice(Device):
    """An NVIDIA GPU. Its streams, events and graphs are CUDA's own."""

    backend = "cuda"
    rereads_counts = True

    def __init__(self, driver: library.Driver, index: int) -> None:
        super().__init__(index)
        self.pid = driver.pid
        self.check()
        self._driver = driver
        if index >= self.count():
            raise missing_device_error(self.backend, index, self.count())
        self.context = PrimaryContext(driver, index)
        major, minor = map(self.context.attribute, CAPABILITY)
        self.arch = CudaArch(10 * major + minor)
        self.cuda_version: CudaVersion = driver.version
        self.total_bytes = driver.get(c_size_t, "cuDeviceTotalMem_v2", self.context.device)
        self._memory = CudaAllocator(self)
        self._overflow_flags: list[Handle] = []
        #: The size of each staging buffer. Finalizers change it, so it can have no lock.
        self._staging_sizes: list[int] = []

    def ensure_started(self) -> None:
        """Create the primary context, unless it exists."""
        self.check()
        self.is_used = bool(self.context.handle)

    def count(self) -> int:
        """Return the number of GPUs that the driver shows to this process."""
        return self._driver.get(c_int, "cuDeviceGetCount")

    def capabilities(self) -> Mapping[str, Any]:
        """Return the GPU's name and limits, without creating a context."""
        driver, name = self._driver, ctypes.create_string_buffer(256)
        driver.call("cuDeviceGetName", name, len(name), self.context.device)
        return {
            "name": name.value.decode(errors="replace"),
            "arch": self.arch.sm,
            "driver": "{}.{}".format(*self.cuda_version),
            "max_threads": architectures.MAX_THREADS,
            "max_shared_bytes": self.context.attribute(MAX_SHARED_BYTES),
            "max_array_bytes": self.total_bytes,
            "max_indirect_grid": MAX_GRID,
            "float64": True,
            "timed_events": True,
            "native_pools": self._memory.has_pools,
            "native_graphs": True,
            "native_indirect": False,
            "capture_query": graphs.query_version(driver),
        }

    def index_of(self, address: int) -> int:
        """Return the index of the GPU that an address belongs to, or raise `Refusal`."""
        self.ensure_started()
        try:
            return self.context.get(c_int, "cuPointerGetAttribute", _DEVICE_OF_POINTER, address)
        except DeviceError as error:
            what = f"its address, {address:#x}, is not in a GPU's memory."
            raise Refusal(what, "pass an array that is on the GPU.") from error

    def arch_for(self, geometry: Geometry) -> GpuArch:
        """Return the GPU's compute capability, marked if the launch is indirect."""
        return self.arch._replace(is_indirect=geometry.is_indirect)

    def load(
        self, artifacts: Mapping[str, bytes], manifest: KernelManifest, bounds: Sequence[int]
    ) -> DeviceModule:
        """Load an entry's cubin, or else have the driver compile its PTX."""
        self.ensure_started()
        assert isinstance(manifest, CudaManifest)
        if compatibility.runnable_artifact(manifest, self.arch, self.cuda_version) == "ptx":
            from warmjit._driver.cuda import ptx

            image = ptx.for_driver(artifacts["ptx"], manifest, self.arch, self.cuda_version)
        else:
            image = artifacts["cubin"]
        return CudaModule(self, image, manifest, bounds)

    def why_unusable(self, kernels: Sequence[DefinedKernel]) -> Refusal | None:
        """Return why NVRTC cannot serve this GPU and driver, unless stored entries do."""
        if nvrtc_wheels.can_serve(self.arch, self.cuda_version):
            return None
        from warmjit._driver.cuda import default_choice

        return default_choice.why_unusable(self.arch, self.cuda_version, kernels)

    @property
    def overflow_flag(self) -> Handle:
        """A word of pinned host memory that an indirect launch sets if its counts are too large."""
        if not self._overflow_flags:
            word = self._memory.on_host(4)
            c_uint32.from_address(word.value).value = 0
            # If several threads get here at once, all use the first word.
            self._overflow_flags.append(word)
        return self._overflow_flags[0]

    def allocate(self, size: int) -> Handle:
        """Allocate from the stream-ordered memory pool, where that is possible."""
        self.ensure_started()
        return self._memory.pooled(size)

    def allocate_managed(self, size: int, is_global: bool) -> Handle:
        """Allocate memory that the host and kernels use at the same address."""
        self.ensure_started()
        return self._memory.managed(size, is_global)

    def address_of_pinned(self, host: int) -> int:
        """Return the address at which kernels reach some pinned host memory."""
        return self.context.get(c_uint64, "cuMemHostGetDevicePointer_v2", host, 0)

    def free_bytes(self) -> int:
        """Return the GPU's free memory, after giving the pool's idle memory back to the driver."""
        self.ensure_started()
        self._memory.trim()
        return self.context.get(c_size_t, "cuMemGetInfo_v2", byref(c_size_t()))

    def prepare_to_share(self) -> None:
        """Let other GPUs reach this one's memory, as other libraries expect."""
        self._memory.open_to_peers()

    def new_pool_item(self, kind: str, size: int) -> Handle:
        """Make an "event", a "staging" buffer on the host, or "memory" for any stream."""
        if kind == "event":
            return self.new_event(is_timed=False)
        if kind != "staging":
            return self._memory.plain(size)
        made = self._memory.on_host(size)
        self._staging_sizes.append(size)
        weakref.finalize(made, self._staging_sizes.remove, size).atexit = False
        return made

    def pin(self, host: int, size: int, owner: object) -> Handle:
        """Register host memory with the driver."""
        self.ensure_started()
        return self._memory.pin(host, size, owner)

    def upload(self, target: int, host: int, size: int, stream: int | None) -> None:
        """Copy to the device: asynchronously on a stream, or else synchronously."""
        if stream is None:
            self.context.call("cuMemcpyHtoD_v2", target, host, size)
        else:
            self.context.call("cuMemcpyHtoDAsync_v2", target, host, size, stream)

    def upload_now(self, target: int, host: int, size: int, stream: int, lease: PoolLease) -> None:
        """Upload directly to an idle stream, and otherwise through a staging buffer.

        Past the limits on those buffers, wait for the stream.
        """
        capacity = max(1 << (size - 1).bit_length(), _MIN_STAGING_BYTES)
        if (
            size > _MAX_STAGING_BYTES
            or (size >= _MIN_DIRECT_BYTES and self._is_idle(stream))
            or self._exceeds_staging_limit(capacity)
        ):
            self.upload(target, host, size, stream)
            # The driver may still be reading, as it is if another library has pinned the memory.
            self.context.call("cuStreamSynchronize", stream)
            return
        staging = lease.take("staging", capacity).value
        ctypes.memmove(staging, host, size)
        self.upload(target, staging, size, stream)

    def download(self, host: int, source: int, size: int, stream: int | None) -> None:
        """Copy to the host: asynchronously on a stream, or else synchronously."""
        if stream is None:
            self.context.call("cuMemcpyDtoH_v2", host, source, size)
        else:
            self.context.call("cuMemcpyDtoHAsync_v2", host, source, size, stream)

    def download_now(self, host: int, source: int, size: int) -> None:
        """Download on a stream of its own, so as not to wait for unrelated work."""
        stream = self._download_stream.value
        self.download(host, source, size, stream)
        self.wait_for_stream(stream)

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        """Queue a copy within the device."""
        self.context.call("cuMemcpyDtoDAsync_v2", target, source, size, stream)

    def clear(self, target: int, size: int, stream: int) -> None:
        """Queue a memset of zero bytes."""
        self.context.call("cuMemsetD8Async", target, 0, size, stream)

    def new_stream(self, is_ordered: bool) -> Handle:
        """Create a blocking stream if it is to be ordered, and otherwise a non-blocking one."""
        self.ensure_started()
        self.has_streams |= is_ordered
        stream = self.context.get(
            c_void_p, "cuStreamCreate", 0 if is_ordered else _UNORDERED_STREAM
        )
        destroy = functools.partial(self.context.call, "cuStreamDestroy_v2")
        # An ordered stream is destroyed only once its work is done, so that the default stream can
        # go on following that work.
        return Handle(self, stream, destroy, is_ordered=not is_ordered)

    def close(self) -> None:
        """Free everything, and return the memory pool's idle memory to the driver."""
        try:
            super().close()
        finally:
            self._overflow_flags.clear()
        if self.is_used:
            self.wait_for_all()  # Memory is freed in the order of the default stream.
            self._memory.trim()

    def wait_for_stream(self, stream: int) -> None:
        """Block in `cuStreamSynchronize`."""
        self.context.call("cuStreamSynchronize", stream)

    def wait_for_all(self) -> None:
        """Block until the primary context is idle, which covers other libraries' work too."""
        self.context.call("cuCtxSynchronize")

    def call_after(self, stream: int, action: Callable[[int], object]) -> None:
        """Queue a call, which a thread of the driver makes."""
        from warmjit._driver.cuda import host_functions

        self.ensure_started()
        host_functions.queue(self.context, stream, action)

    def new_event(self, is_timed: bool) -> Handle:
        """Create a `CUevent`, with timing turned off unless it is asked for."""
        self.ensure_started()
        event = self.context.get(c_void_p, "cuEventCreate", 0 if is_timed else _UNTIMED_EVENT)
        destroy = functools.partial(self.context.call, "cuEventDestroy_v2")
        return Handle(self, event, destroy, is_ordered=True)

    def record_event(self, event: int, stream: int) -> None:
        """Capture a stream's queued work in a `CUevent`."""
        self.context.call("cuEventRecord", event, stream)

    def stream_wait_event(self, event: int, stream: int) -> None:
        """Queue a wait for a `CUevent` on a stream."""
        self.context.call("cuStreamWaitEvent", stream, event, 0)

    def is_event_done(self, event: int) -> bool:
        """Whether an event is done. An earlier kernel's fault raises `DeviceError`."""
        status = self.context.status("cuEventQuery", event)
        if status not in (0, library.NOT_READY):
            raise self._driver.error("cuEventQuery", status)
        return not status

    def wait_for_event(self, event: int) -> None:
        """Block in `cuEventSynchronize`."""
        self.context.call("cuEventSynchronize", event)

    def elapsed_milliseconds(self, start: int, end: int) -> float:
        """Return the time between two events, by the newest call that the driver has for that."""
        result, name = c_float(), "cuEventElapsedTime"
        if self._driver.has(f"{name}_v2"):
            name += "_v2"
        self.context.call(name, byref(result), start, end)
        return result.value

    def begin_recording(self, stream: int) -> None:
        """Begin a stream capture."""
        graphs.begin(self.context, stream)

    def is_recording(self, stream: int) -> bool:
        """Whether the driver says that a stream is being captured, by whichever library."""
        return bool(stream) and graphs.is_capturing(self.context, stream)

    def end_recording(self, stream: int) -> Handle | None:
        """End a stream capture, and return its `CUgraph` unless that is empty."""
        return graphs.end(self, stream)

    def instantiate_graph(self, nodes: Sequence[tuple[Handle | None, Sequence[int]]]) -> Handle:
        """Join the captured graphs into one `CUgraphExec`."""
        self.ensure_started()
        return graphs.instantiate_graph(self, nodes)

    def replay(self, graph: int, stream: int) -> None:
        """Queue a `CUgraphExec`, with one call of the driver."""
        self.context.call("cuGraphLaunch", graph, stream)

    @functools.cached_property
    def _download_stream(self) -> Handle:
        """A stream that waits for no other. If threads race to make it, all use the first."""
        first: Handle = vars(self).setdefault("_download_stream", self.new_stream(is_ordered=False))
        return first

    def _is_idle(self, stream: int) -> bool:
        """Whether new work on a stream would start at once. It follows the default stream's too."""
        # A query of the default stream could invalidate a recording.
        if not self.recording_lock.acquire(blocking=False):
            return False
        try:
            queries = (self.context.status("cuStreamQuery", each) for each in {stream, 0})
            return not self.recordings and not any(queries)
        finally:
            self.recording_lock.release()

    def _exceeds_staging_limit(self, more: int) -> bool:
        """Whether `more` bytes would take the staging buffers in use past their limit."""
        excess = sum(self._staging_sizes.copy()) + more - _MAX_TOTAL_STAGED_BYTES
        return excess > 0 and excess > self.pool.idle_bytes("staging")

    def check_indirect_launches(self) -> None:
        """Raise if a kernel has set `overflow_flag`, and reset the flag."""
        if self._overflow_flags and (word := c_uint32.from_address(self._overflow_flags[0].value)):
            word.value = 0
            raise self.grid_limit_error(MAX_GRID)


def open_device(index: int) -> Device:
    """Return the CUDA device with this index, or raise `DeviceError`."""
    return CudaDevice(library.driver(), index)
