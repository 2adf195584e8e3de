"""The interfaces that a back end's driver implements, and the part of a device that all share.

A back end subclasses `Device` and `DeviceModule`. The abstract methods of `Device` come from five
small interfaces, which can be written and tested in this order:

    DeviceMemory   allocate device memory, and copy to, from and within it
    DeviceKernels  describe the device, and load compiled code
    DeviceStreams  make queues of work, and wait for them
    DeviceEvents   mark points in a queue
    DeviceGraphs   record a queue's work, and replay it

Memory is named by integer addresses, and streams by integers, of which 0 is the default stream.
Every stream that users can launch on is ordered with the default stream in both directions. So
work that is queued on the default stream follows all earlier work.

Whatever must be freed is returned as a `Handle`. The other methods take that handle's `value`.
A failure of the driver raises `DeviceError`.
"""

from __future__ import annotations

import _thread
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from warmjit._base.errors import DeviceError, Refusal, message
from warmjit._driver.runtime.lifetimes import Handle, Lifetimes
from warmjit._driver.runtime.pool import Pool, PoolLease
from warmjit._program.architectures import CudaVersion, GpuArch
from warmjit._program.kernel_manifests import KernelManifest

if TYPE_CHECKING:
    from warmjit._driver.runtime.geometry import Geometry

#: The name of each back end, and how messages spell it.
TITLES = {"cuda": "CUDA", "vulkan": "Vulkan"}
#: A device's number is its index plus this, and is unique among all back ends. A CUDA device's
#: number equals its index, which is how other libraries name it.
FIRST_NUMBERS = {"cuda": 0, "vulkan": 2**16}
#: The advice in every error about a lack of device memory.
FIX_MEMORY = "drop device arrays that you no longer need, or use smaller ones."
#: The seconds that `synchronize` waits for another thread to end its recording.
_RECORDING_TIMEOUT = 10


class OutOfMemory(DeviceError):
    """A failed allocation, which a driver tries again after `Device.free_idle_memory`."""


class DefinedKernel(NamedTuple):
    """What is needed to find the entries of a kernel that the program has defined."""

    name: str
    #: The `__package__` and the `__file__` of its module, whose package may ship entries.
    package: str
    file: str


class DeviceModule(ABC):
    """The code of one entry, loaded into one device."""

    #: The device address at which the kernel reports its first fault, or 0 if it can have none.
    report: int

    @abstractmethod
    def launch(self, geometry: Geometry, packed: bytes, stream: int, counts: int) -> None:
        """Queue the kernel on a stream, with its parameters packed as its manifest lays them out.

        For an indirect launch, `counts` is the device address of the grid. Otherwise it is 0.
        A geometry that this kernel cannot have raises `Refusal`.
        """

    def launch_descriptor(self, geometry: Geometry) -> bytes | None:
        """Return the `LaunchDescriptor` of native/launch.c, by which C can repeat a launch.

        That needs a launch to be one call of the CUDA driver. With None, Python always launches.
        """
        return None


class DeviceMemory(ABC):
    """The methods of a device that allocate and copy. All sizes are in bytes."""

    @abstractmethod
    def allocate(self, size: int) -> Handle:
        """Allocate memory, for use by work that follows what the default stream has queued."""

    @abstractmethod
    def pin(self, host: int, size: int, owner: object) -> Handle:
        """Pin host memory so that streams can copy it, and keep `owner` alive while it is."""

    @abstractmethod
    def upload(self, target: int, host: int, size: int, stream: int | None) -> None:
        """Copy from the host to the device.

        With None for the stream, the copy follows all of warmjit's work, and is done on return.
        """

    @abstractmethod
    def download(self, host: int, source: int, size: int, stream: int | None) -> None:
        """Copy from the device to the host. `stream` is as for `upload`."""

    @abstractmethod
    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        """Queue a copy between two ranges of device memory that do not overlap."""

    @abstractmethod
    def clear(self, target: int, size: int, stream: int) -> None:
        """Queue the zeroing of device memory."""

    def can_copy(self, size: int, *addresses: int) -> bool:
        """Whether `upload` and `clear` can write to one address, or `copy` work between two.

        Where they cannot, a kernel does the work.
        """
        return True

    def upload_now(self, target: int, host: int, size: int, stream: int, lease: PoolLease) -> None:
        """Queue an upload that has read the host's memory by the time that this returns.

        It should not wait for the stream. It may take a staging buffer from `lease` instead.
        """
        self.upload(target, host, size, stream)

    def download_now(self, host: int, source: int, size: int) -> None:
        """Download memory whose writers are known to be done. It need not wait for other work."""
        self.download(host, source, size, None)

    def prepare_to_share(self) -> None:  # noqa: B027
        """Do whatever is needed before another library gets one of this device's arrays."""


class DeviceKernels(ABC):
    """The methods of a device that describe it, start it and load code into it."""

    #: Whether an indirect launch goes on reading its counts while it runs. If so, the runtime
    #: copies the counts first for a kernel that may overwrite them.
    rereads_counts: bool
    #: The newest version of CUDA that the device's driver runs. None for another back end.
    cuda_version: CudaVersion | None = None

    @abstractmethod
    def count(self) -> int:
        """Return the number of devices that this back end has."""

    @abstractmethod
    def capabilities(self) -> Mapping[str, Any]:
        """Return the fields of `gpu.Capabilities`, except for `backend` and `number`."""

    @abstractmethod
    def ensure_started(self) -> None:
        """Do the slow setup that the first work needs, such as making a context. Set `is_used`.

        Opening a device leaves this out, so that a program can list devices cheaply. The driver's
        own methods call this before they make anything on the device.
        """

    @abstractmethod
    def arch_for(self, geometry: Geometry) -> GpuArch:
        """Return the architecture to compile for, for a launch with this geometry."""

    @abstractmethod
    def load(
        self, artifacts: Mapping[str, bytes], manifest: KernelManifest, bounds: Sequence[int]
    ) -> DeviceModule:
        """Load an entry's code, or raise `Refusal` if this device cannot run it.

        `bounds` is the kernel's option `launch_bounds`.
        """

    def why_unusable(self, kernels: Sequence[DefinedKernel]) -> Refusal | None:
        """Return why these kernels can be neither compiled nor loaded for this device, if so."""
        return None

    @abstractmethod
    def check_indirect_launches(self) -> None:
        """Raise `grid_limit_error`, once, if a finished indirect launch had too large a grid.

        The runtime calls this only after it has delivered results, so that none of them is lost.
        """


class DeviceStreams(ABC):
    """The methods of a device that make queues of work and wait for them."""

    @abstractmethod
    def new_stream(self, is_ordered: bool) -> Handle:
        """Make a stream. One that is not ordered with the default stream is for recording."""

    @abstractmethod
    def wait_for_stream(self, stream: int) -> None:
        """Block until a stream's work is done."""

    @abstractmethod
    def wait_for_all(self) -> None:
        """Block until all work on the device is done, that of other libraries too."""

    def call_after(self, stream: int, action: Callable[[int], object]) -> None:
        """Call `action` with the driver's status, after a stream's work and before its later work.

        A driver may make the call from a thread of its own, and return at once.
        """
        self.wait_for_stream(stream)
        action(0)


class DeviceEvents(ABC):
    """The methods of a device that mark points in a stream. An event can be any object."""

    @abstractmethod
    def new_event(self, is_timed: bool) -> Handle:
        """Make an event. Only a timed one is passed to `elapsed_milliseconds`."""

    @abstractmethod
    def record_event(self, event: Any, stream: int) -> None:
        """Make an event stand for the work that a stream has queued so far."""

    @abstractmethod
    def stream_wait_event(self, event: Any, stream: int) -> None:
        """Make a stream's later work wait for an event, without blocking the host."""

    @abstractmethod
    def is_event_done(self, event: Any) -> bool:
        """Whether the work that an event stands for is done."""

    @abstractmethod
    def wait_for_event(self, event: Any) -> None:
        """Block until the work that an event stands for is done."""

    @abstractmethod
    def elapsed_milliseconds(self, start: Any, end: Any) -> float:
        """Return the time between two timed events that are done."""


class DeviceGraphs(ABC):
    """The methods of a device that record work and replay it."""

    @abstractmethod
    def begin_recording(self, stream: int) -> None:
        """Make a stream collect its launches, uploads, copies and clears, and run none of them."""

    @abstractmethod
    def is_recording(self, stream: int) -> bool:
        """Whether warmjit or another library is recording a stream. The default stream never is."""

    @abstractmethod
    def end_recording(self, stream: int) -> Handle | None:
        """Return what a stream has collected, if anything. The recording ends even on an error."""

    @abstractmethod
    def instantiate_graph(self, nodes: Sequence[tuple[Handle | None, Sequence[int]]]) -> Handle:
        """Return an executable graph.

        Each node is a result of `end_recording`, with the indices of earlier nodes that it follows.
        """

    @abstractmethod
    def replay(self, graph: Any, stream: int) -> None:
        """Queue an executable graph."""


class Device(DeviceMemory, DeviceKernels, DeviceStreams, DeviceEvents, DeviceGraphs):
    """One GPU: a back end's five interfaces, and the state that the runtime keeps for it."""

    #: The back end's key in `TITLES`, which is also the name of its package.
    backend: str

    def __init__(self, index: int) -> None:
        self.index = index
        self.number = FIRST_NUMBERS[self.backend] + index
        #: The only process that can use the device.
        self.pid = os.getpid()
        self.is_open = True
        #: Whether the device has been started, and whether it has shared arrays with another
        #: library.
        self.is_used = self.has_foreign_arrays = False
        #: Whether the device has ever had a stream that can run beside the default one.
        self.has_streams = False
        #: How many recordings are in progress. It changes only under `recording_lock`. That lock is
        #: also held around every call that would invalidate a recording.
        self.recordings = 0
        self.recording_lock = _thread.allocate_lock()
        #: All loaded code, which stays until the device is closed.
        self.modules: list[DeviceModule] = []
        self.lifetimes = Lifetimes(self)
        self.pool = Pool(self)

    def check(self) -> None:
        """Raise `DeviceError` if the device is closed, or if this process is a forked child."""
        if os.getpid() != self.pid:
            what = "this process was forked from one that had used the GPU, and cannot use it."
            raise self.error(what, 'start workers with the "spawn" method.')
        if not self.is_open:
            what = "this was made before gpu.shutdown(), which has freed it."
            raise self.error(what, "make it again.")

    def error(self, what: str, fix: str) -> DeviceError:
        """Return a `DeviceError` whose message names the back end."""
        return DeviceError(message(TITLES[self.backend], what, fix))

    def grid_limit_error(self, limits: Sequence[int]) -> DeviceError:
        """Return the error for an indirect launch whose counts exceeded `limits`."""
        what = f"an earlier indirect launch did not run: its counts were past {tuple(limits)}."
        return self.error(what, "clamp them in the kernel that writes them.")

    def synchronize(self) -> None:
        """Wait for all work, that of other libraries too, and free what has been dropped."""
        self.check()
        deadline = time.monotonic() + _RECORDING_TIMEOUT
        while not self._try_to_wait():
            if time.monotonic() > deadline:
                what = "the whole GPU cannot be waited for while a graph is being recorded."
                raise self.error(what, "wait for one stream, or do this after the recording.")
            time.sleep(0.001)
        self.lifetimes.free_dropped()

    def _try_to_wait(self) -> bool:
        """Wait for all work and return True, unless that must be put off until a recording ends.

        Waiting for the whole device would invalidate a recording. Waiting for the default stream
        does not, and covers all work as long as no other library is involved.
        """
        with self.recording_lock:
            if not self.recordings:
                self.wait_for_all()
            elif self.has_foreign_arrays:
                return False
            else:
                self.wait_for_stream(0)
        return True

    def close(self) -> None:
        """Wait for all work, and then free everything that is not shared with another library."""
        try:
            if self.is_used:
                self.synchronize()
        finally:
            self.pool.clear()
            self.lifetimes.free_all()
            self.modules.clear()
            self.is_open = False

    def free_idle_memory(self) -> None:
        """Free all memory that nothing uses, so that a failed allocation can be tried again."""
        self.pool.clear()
        if not self.recordings:
            self.synchronize()
            # Jobs that have just finished have returned their memory to the pool.
            self.pool.clear()
            self.synchronize()

    def order_streams(self, first: int, then: int) -> None:
        """Make later work on the stream `then` wait for all that `first` has queued so far."""
        lease = PoolLease(self.pool)
        event = lease.take("event").value
        self.record_event(event, first)
        self.stream_wait_event(event, then)
        lease.give_back()  # The queued wait is not affected if the event is recorded again.

    def new_pool_item(self, kind: str, size: int) -> Handle:
        """Make a "memory" or "event" item for the pool. A driver may add kinds of its own."""
        return self.allocate(size) if kind == "memory" else self.new_event(is_timed=False)


def missing_device_error(backend: str, index: object, count: int) -> DeviceError:
    """Return the error for an index that none of a back end's `count` devices has."""
    what = f"there is no GPU {index!r} on {TITLES[backend]}, which has {count}."
    return DeviceError(message(TITLES[backend], what, f"choose one from 0 to {count - 1}."))


def label_of(number: int) -> str:
    """Return how messages name the device with this number."""
    first = FIRST_NUMBERS["vulkan"]
    return f"Vulkan GPU {number - first}" if number >= first else f"GPU {number}"
