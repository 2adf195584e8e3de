"""A wgpu device with its one queue. All use of wgpu's C interface is here."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import itertools
import os
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

import wgpu
from wgpu.backends.wgpu_native._api import GPUShaderModule, ffi, lib, libf

from warmjit._base.errors import DeviceError, message
from warmjit._driver.runtime.device import FIX_MEMORY, OutOfMemory

_P = ParamSpec("_P")
_R = TypeVar("_R")
TIMESTAMPS = "timestamp-query"
_WANTED_FEATURES = (
    TIMESTAMPS,
    "shader-f64",
    "shader-int64",
    "shader-int64-atomic-all-ops",
    "memory-decoration-coherent",
)
#: Each pending submission holds memory, so the host may get at most twice this many ahead.
_PACING_INTERVAL = 1024
_BOUNDS_CHECKS = 1


def translate_errors(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Wrap a function so that it raises wgpu's errors as `DeviceError`."""

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        try:
            return function(*args, **kwargs)
        except (wgpu.GPUError, RuntimeError) as error:
            if isinstance(error, DeviceError):
                raise
            text = " ".join(str(error).split()).rstrip(".")
            if isinstance(error, wgpu.GPUOutOfMemoryError) or "Not enough memory" in text:
                what = f"the GPU is out of memory ({text})."
                raise OutOfMemory(message("Vulkan", what, FIX_MEMORY)) from None
            fix = "check the driver with vulkaninfo."
            if "device is lost" in text:
                fix = "it was reset, or ran out of memory. Call gpu.shutdown(), and start afresh."
            raise DeviceError(message("Vulkan", f"wgpu failed: {text}.", fix)) from None

    return call


class Mark:
    """A point in the queue's work, which is what an event is on Vulkan."""

    #: The mark's place among all marks, and wgpu's number for the submission before it.
    serial = submission = 0
    #: For a timed mark, the query set that receives its time.
    query: Any = None


class Encoder:
    """The commands of one submission. Consecutive dispatches share a compute pass.

    This class calls wgpu's C interface, since wgpu's own classes would make a launch slower. For
    the same reason it does not check each call within a pass: their errors come up again when the
    encoder is finished.
    """

    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self._encoder: Any = None
        self._pass: Any = None

    def dispatch(self, pipeline: Any, group: Any, x: int, y: int = 1, z: int = 1) -> None:
        """Encode a dispatch of `x` by `y` by `z` blocks."""
        lib.wgpuComputePassEncoderDispatchWorkgroups(self._compute(pipeline, group), x, y, z)

    def dispatch_indirect(self, pipeline: Any, group: Any, grid: Any) -> None:
        """Encode a dispatch whose numbers of blocks are at the start of the buffer `grid`."""
        compute = self._compute(pipeline, group)
        libf.wgpuComputePassEncoderDispatchWorkgroupsIndirect(compute, grid._internal, 0)

    def copy(self, source: Any, start: int, target: Any, offset: int, size: int) -> None:
        """Encode a copy from byte `start` of `source` to byte `offset` of `target`."""
        request = source._internal, start, target._internal, offset, size
        libf.wgpuCommandEncoderCopyBufferToBuffer(self._outside_pass(), *request)

    def clear(self, target: Any, offset: int, size: int) -> None:
        """Encode the zeroing of a range of a buffer."""
        libf.wgpuCommandEncoderClearBuffer(self._outside_pass(), target._internal, offset, size)

    def write_time(self, query: Any) -> None:
        """Encode an empty pass that writes its timestamp to a query set."""
        writes = {
            "querySet": query._internal,
            "beginningOfPassWriteIndex": lib.WGPU_QUERY_SET_INDEX_UNDEFINED,
            "endOfPassWriteIndex": 0,
        }
        kept = ffi.new("WGPUPassTimestampWrites *", writes)
        self._begin_pass(ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": kept}))
        self._outside_pass()

    def read_time(self, query: Any, target: Any) -> None:
        """Encode the copy of a query set's timestamp to the start of a buffer."""
        request = query._internal, 0, 1, target._internal, 0
        libf.wgpuCommandEncoderResolveQuerySet(self._outside_pass(), *request)

    def submit(self) -> None:
        """Submit the commands so far, if there are any. The encoder can then take more."""
        if self._encoder is not None:
            encoder, self._encoder = self._outside_pass(), None
            commands = libf.wgpuCommandEncoderFinish(encoder, ffi.NULL)
            self.queue.submit(ffi.gc(commands, lib.wgpuCommandBufferRelease))

    def _compute(self, pipeline: Any, group: Any) -> Any:
        if self._pass is None:
            self._begin_pass(ffi.NULL)
        lib.wgpuComputePassEncoderSetPipeline(self._pass, pipeline._internal)
        lib.wgpuComputePassEncoderSetBindGroup(self._pass, 0, group._internal, 0, ffi.NULL)
        return self._pass

    def _begin_pass(self, description: Any) -> None:
        begun = libf.wgpuCommandEncoderBeginComputePass(self._outside_pass(), description)
        self._pass = ffi.gc(begun, lib.wgpuComputePassEncoderRelease)

    def _outside_pass(self) -> Any:
        """End the open pass, if any, and return wgpu's command encoder."""
        if self._pass is not None:
            ended, self._pass = self._pass, None
            libf.wgpuComputePassEncoderEnd(ended)
        elif self._encoder is None:
            made = libf.wgpuDeviceCreateCommandEncoder(self.queue.device._internal, ffi.NULL)
            self._encoder = ffi.gc(made, lib.wgpuCommandEncoderRelease)
        return self._encoder


#: A piece of work, which can be encoded any number of times. A graph is a list of these.
Command = Callable[[Encoder], None]


class Queue:
    """A wgpu device and its one queue.

    It lives as long as the process, because releasing a device would hang a forked child.
    """

    def __init__(self, adapter: Any) -> None:
        features = [name for name in _WANTED_FEATURES if name in adapter.features]
        self.device = adapter.request_device_sync(required_features=features)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        self._device, self._queue = self.device._internal, self.device.queue._internal
        self._pid = os.getpid()
        self._serials, self._submissions = itertools.count(1), itertools.count(1)
        #: The serial number up to which all marks have been reached.
        self._reached = 0
        self._latest = 0
        self._pacer = Mark()
        self._callback = ffi.callback("WGPUQueueWorkDoneCallback", self._on_done)
        atexit.register(self._finish)

    def shader(self, spirv: bytes) -> Any:
        """Return a shader module with index checks, but without wgpu's counter in every loop."""
        words = ffi.from_buffer("uint32_t[]", spirv)
        chain = {"sType": lib.WGPUSType_ShaderSourceSPIRV}
        source = ffi.new("WGPUShaderSourceSPIRV *", [chain, len(words), words])
        request = {"nextInChain": ffi.cast("WGPUChainedStruct *", source)}
        description = ffi.new("WGPUShaderModuleDescriptor *", request)
        made = libf.wgpuDeviceCreateShaderModuleTrusted(self._device, description, _BOUNDS_CHECKS)
        return GPUShaderModule("", made, self.device)

    def run(self, commands: Iterable[Command]) -> None:
        """Encode some commands, and submit them."""
        encoder = Encoder(self)
        for command in commands:
            command(encoder)
        encoder.submit()

    def submit(self, *finished: Any) -> None:
        """Submit the pending writes, and then any finished command buffers."""
        handles = finished or ffi.NULL
        self._latest = libf.wgpuQueueSubmitForIndex(self._queue, len(finished), handles)
        if next(self._submissions) % _PACING_INTERVAL == 0:
            self.wait_for(self._pacer)
            self.mark(self._pacer)

    def write(self, buffer: Any, offset: int, data: bytes | int, size: int) -> None:
        """Write bytes, or the host memory at an address, to a buffer with the next submission.

        The data is read before this returns.
        """
        source = ffi.cast("void *", data) if isinstance(data, int) else data
        libf.wgpuQueueWriteBuffer(self._queue, buffer._internal, offset, source, size)

    def mark(self, mark: Mark) -> None:
        """Make a mark stand for all that has been submitted so far."""
        serial = next(self._serials)
        mark.serial, mark.submission = serial, self._latest
        request = {
            "mode": lib.WGPUCallbackMode_AllowSpontaneous,
            "callback": self._callback,
            "userdata1": ffi.cast("void *", serial),
        }
        libf.wgpuQueueOnSubmittedWorkDone(self._queue, request)

    def has_reached(self, mark: Mark) -> bool:
        """Whether the work before a mark is done. This never blocks."""
        if mark.serial <= self._reached:
            return True
        is_idle = libf.wgpuDevicePoll(self._device, False, ffi.NULL)
        return bool(is_idle) or mark.serial <= self._reached

    def wait_for(self, mark: Mark) -> None:
        """Block until the work before a mark is done."""
        if mark.serial > self._reached and mark.submission:
            libf.wgpuDevicePoll(self._device, True, [mark.submission])
        if mark.serial > self._reached:  # Another thread's submission came between.
            self.wait_for_all()

    def wait_for_all(self) -> None:
        """Block until all submitted work is done."""
        libf.wgpuDevicePoll(self._device, True, ffi.NULL)

    def is_lost(self) -> bool:
        """Whether the device has been lost, which is found out by trying to create a buffer."""
        try:
            self.device.create_buffer(size=4, usage=wgpu.BufferUsage.COPY_DST)
        except wgpu.GPUError:
            return True
        return False

    def nanoseconds_per_tick(self) -> float:
        """Return the unit of timestamps."""
        return float(libf.wgpuQueueGetTimestampPeriod(self._queue))

    def _on_done(self, status: int, text: Any, serial: Any, unused: Any) -> None:
        number = int(ffi.cast("uintptr_t", serial))
        if number > self._reached:
            self._reached = number

    def _finish(self) -> None:
        """Wait for all work at exit, since unloading a busy driver can crash the process."""
        if os.getpid() == self._pid:
            with contextlib.suppress(wgpu.GPUError):
                self.wait_for_all()
