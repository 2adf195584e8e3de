"""A CUDA device."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Mapping, Sequence
from ctypes import byref, c_float, c_int, c_size_t, c_uint32, c_void_p
from typing import Any

from warmjit._base.errors import DeviceError, Refusal
from warmjit._driver.cuda import graphs, library
from warmjit._driver.cuda.context import CAPABILITY, MAX_SHARED_BYTES, Context
from warmjit._driver.cuda.memory import Memory
from warmjit._driver.cuda.module import CudaModule
from warmjit._driver.runtime.device import Device, Module, missing
from warmjit._driver.runtime.geometry import MAX_GRID, Geometry
from warmjit._driver.runtime.lifetimes import Handle
from warmjit._driver.runtime.pool import Lease
from warmjit._program import architectures
from warmjit._program.architectures import CudaArch, GpuArch
from warmjit._program.kernel_manifests import CudaManifest, KernelManifest

_UNTIMED_EVENT, _UNORDERED_STREAM, _DEVICE_OF_POINTER = 2, 1, 9
#: A larger upload waits for its stream, so as not to pin as much of the host's memory.
_LEAST_STAGING, _MOST_STAGING = 2**12, 2**26
#: So does any, while this much is staged.
_MOST_STAGED = 2**28


class CudaDevice(Device):
    backend = "cuda"
    rereads_counts = True

    def __init__(self, driver: library.Driver, index: int) -> None:
        super().__init__(index)
        self.pid = driver.pid
        self.check()
        self._driver = driver
        if index >= self.count():
            raise missing(self.backend, index, self.count())
        self.context = Context(driver, index)
        major, minor = map(self.context.attribute, CAPABILITY)
        self.arch = CudaArch(10 * major + minor)
        self.total_bytes = driver.get(c_size_t, "cuDeviceTotalMem_v2", self.context.device)
        self._memory = Memory(self)
        self._troubles: list[Handle] = []
        self._staging_bytes = 0

    def wake(self) -> None:
        self.check()
        self.is_used = bool(self.context.handle)

    def count(self) -> int:
        return self._driver.get(c_int, "cuDeviceGetCount")

    def capabilities(self) -> Mapping[str, Any]:
        driver, name = self._driver, ctypes.create_string_buffer(256)
        driver.call("cuDeviceGetName", name, len(name), self.context.device)
        major, rest = divmod(driver.get(c_int, "cuDriverGetVersion"), 1000)
        return {
            "name": name.value.decode(errors="replace"),
            "arch": self.arch.sm,
            "driver": f"{major}.{rest // 10}",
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
        """Of the device that has this memory."""
        self.wake()
        try:
            return self.context.get(c_int, "cuPointerGetAttribute", _DEVICE_OF_POINTER, address)
        except DeviceError as error:
            what = f"its address, {address:#x}, is not in a GPU's memory."
            raise Refusal(what, "pass an array that is on the GPU.") from error

    def arch_for(self, geometry: Geometry) -> GpuArch:
        return self.arch._replace(is_indirect=geometry.is_indirect)

    def load(
        self, artifacts: Mapping[str, bytes], manifest: KernelManifest, bounds: Sequence[int]
    ) -> Module:
        self.wake()
        assert isinstance(manifest, CudaManifest)
        return CudaModule(self, artifacts["cubin"], manifest, bounds)

    @property
    def trouble(self) -> Handle:
        """A word on the host, which an indirect launch sets if its counts are too large."""
        if not self._troubles:
            word = self._memory.on_host(4)
            c_uint32.from_address(word.value).value = 0
            self._troubles.append(word)  # Of several threads', the first serves them all.
        return self._troubles[0]

    def allocate(self, size: int) -> Handle:
        self.wake()
        return self._memory.pooled(size)

    def prepare_to_share(self) -> None:
        self._memory.open_to_peers()

    def make(self, kind: str, size: int) -> Handle:
        if kind == "event":
            return self.new_event(is_timed=False)
        if kind != "staging":
            return self._memory.plain(size)
        made = self._memory.on_host(size)
        self._staging_bytes += size
        weakref.finalize(made, self._count_freed, size).atexit = False
        return made

    def pin(self, host: int, size: int, owner: object) -> Handle:
        self.wake()
        return self._memory.pin(host, size, owner)

    def upload(self, target: int, host: int, size: int, stream: int | None) -> None:
        if stream is None:
            self.context.call("cuMemcpyHtoD_v2", target, host, size)
        else:
            self.context.call("cuMemcpyHtoDAsync_v2", target, host, size, stream)

    def upload_now(self, target: int, host: int, size: int, stream: int, lease: Lease) -> None:
        room = max(1 << (size - 1).bit_length(), _LEAST_STAGING)
        if size > _MOST_STAGING or self._is_past_staging(room):
            self.upload(target, host, size, stream)
            self.context.call("cuStreamSynchronize", stream)
            return
        staging = lease.take("staging", room).value
        ctypes.memmove(staging, host, size)
        self.upload(target, staging, size, stream)

    def download(self, host: int, source: int, size: int, stream: int | None) -> None:
        if stream is None:
            self.context.call("cuMemcpyDtoH_v2", host, source, size)
        else:
            self.context.call("cuMemcpyDtoHAsync_v2", host, source, size, stream)

    def download_now(self, host: int, source: int, size: int) -> None:
        stream = self._aside.value
        self.download(host, source, size, stream)
        self.wait_for_stream(stream)

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        self.context.call("cuMemcpyDtoDAsync_v2", target, source, size, stream)

    def clear(self, target: int, size: int, stream: int) -> None:
        self.context.call("cuMemsetD8Async", target, 0, size, stream)

    def new_stream(self, is_ordered: bool) -> Handle:
        self.wake()
        self.has_streams |= is_ordered
        stream = self.context.get(
            c_void_p, "cuStreamCreate", 0 if is_ordered else _UNORDERED_STREAM
        )
        destroy = functools.partial(self.context.call, "cuStreamDestroy_v2")
        # An ordered one stays until its work is done, so that the default one can follow that.
        return Handle(self, stream, destroy, is_ordered=not is_ordered)

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._troubles.clear()
        if self.is_used:
            self.wait_for_all()  # Memory is freed in the order of the default stream.
            self._memory.trim()

    def wait_for_stream(self, stream: int) -> None:
        self.context.call("cuStreamSynchronize", stream)

    def wait_for_all(self) -> None:
        self.context.call("cuCtxSynchronize")

    def new_event(self, is_timed: bool) -> Handle:
        self.wake()
        event = self.context.get(c_void_p, "cuEventCreate", 0 if is_timed else _UNTIMED_EVENT)
        destroy = functools.partial(self.context.call, "cuEventDestroy_v2")
        return Handle(self, event, destroy, is_ordered=True)

    def record(self, event: int, stream: int) -> None:
        self.context.call("cuEventRecord", event, stream)

    def follow(self, event: int, stream: int) -> None:
        self.context.call("cuStreamWaitEvent", stream, event, 0)

    def is_done(self, event: int) -> bool:
        status = self.context.status("cuEventQuery", event)
        if status not in (0, library.NOT_READY):
            raise self._driver.error("cuEventQuery", status)
        return not status

    def wait_for(self, event: int) -> None:
        self.context.call("cuEventSynchronize", event)

    def milliseconds(self, start: int, end: int) -> float:
        result, name = c_float(), "cuEventElapsedTime"
        name += "_v2" * self._driver.has(f"{name}_v2")
        self.context.call(name, byref(result), start, end)
        return result.value

    def begin_recording(self, stream: int) -> None:
        graphs.begin(self.context, stream)

    def is_recording(self, stream: int) -> bool:
        return bool(stream) and graphs.is_capturing(self.context, stream)

    def end_recording(self, stream: int) -> Handle | None:
        return graphs.end(self, stream)

    def link(self, nodes: Sequence[tuple[Handle | None, Sequence[int]]]) -> Handle:
        self.wake()
        return graphs.link(self, nodes)

    def replay(self, graph: int, stream: int) -> None:
        self.context.call("cuGraphLaunch", graph, stream)

    @functools.cached_property
    def _aside(self) -> Handle:
        """A stream that waits for no other. Of several threads', the first serves them all."""
        first: Handle = vars(self).setdefault("_aside", self.new_stream(is_ordered=False))
        return first

    def _count_freed(self, size: int) -> None:
        self._staging_bytes -= size

    def _is_past_staging(self, more: int) -> bool:
        excess = self._staging_bytes + more - _MOST_STAGED
        return excess > 0 and excess > self.pool.idle_bytes("staging")

    def report(self) -> None:
        if self._troubles and (word := c_uint32.from_address(self._troubles[0].value)):
            word.value = 0
            raise self.past_limits(MAX_GRID)


def open_device(index: int) -> Device:
    return CudaDevice(library.driver(), index)
