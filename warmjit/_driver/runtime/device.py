"""What the runtime needs from each kind of GPU.

Memory is named by addresses, and streams by integers. Every stream that users can launch on is
ordered with the default one, in both directions, so work that is queued there follows all earlier.
"""

from __future__ import annotations

import _thread
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from warmjit._base.errors import DeviceError, message
from warmjit._driver.runtime.lifetimes import Handle, Lifetimes
from warmjit._driver.runtime.pool import Pool, PoolLease
from warmjit._program.architectures import GpuArch
from warmjit._program.kernel_manifests import KernelManifest

if TYPE_CHECKING:
    from warmjit._driver.runtime.geometry import Geometry

TITLES = {"cuda": "CUDA", "vulkan": "Vulkan"}
#: One number tells all devices apart. A CUDA device's is its index, as other libraries give it.
FIRST_NUMBERS = {"cuda": 0, "vulkan": 2**16}
FIX_MEMORY = "drop device arrays that you no longer need, or use smaller ones."
#: The seconds that a wait gives another thread to end its recording.
_RECORDING_TIMEOUT = 10


class DeviceModule(ABC):
    """An entry's code on one device."""

    #: The address of the report of its first fault, if it can have one.
    report: int

    @abstractmethod
    def launch(self, geometry: Geometry, packed: bytes, stream: int, counts: int) -> None:
        """Unless `counts` is 0, it is the address of the grid. Raises Refusal."""

    def launch_descriptor(self, geometry: Geometry) -> bytes | None:
        """The `Recipe` of native/launch.c, if a launch comes down to one call of the driver."""
        return None


class Device(ABC):
    backend: str
    #: Whether an indirect launch goes on reading its grid while it runs.
    rereads_counts: bool

    def __init__(self, index: int) -> None:
        self.index = index
        self.number = FIRST_NUMBERS[self.backend] + index
        self.pid = os.getpid()
        self.is_open = True
        #: Whether it has had work, and whether of another library too.
        self.is_used = self.has_guests = False
        #: Whether it has had a stream besides the default one.
        self.has_streams = False
        #: How many graphs are being recorded. It changes only under `quiet`, which is also held
        #: for whatever would spoil a recording.
        self.recordings = 0
        self.recording_lock = _thread.allocate_lock()
        self.modules: list[DeviceModule] = []
        self.lifetimes = Lifetimes(self)
        self.pool = Pool(self)

    def check(self) -> None:
        if os.getpid() != self.pid:
            what = "this process was forked from one that had used the GPU, and cannot use it."
            raise self.error(what, 'start workers with the "spawn" method.')
        if not self.is_open:
            what = "this was made before gpu.shutdown(), which has freed it."
            raise self.error(what, "make it again.")

    def error(self, what: str, fix: str) -> DeviceError:
        return DeviceError(message(TITLES[self.backend], what, fix))

    def grid_limit_error(self, limits: Sequence[int]) -> DeviceError:
        what = f"an earlier indirect launch did not run: its counts were past {tuple(limits)}."
        return self.error(what, "clamp them in the kernel that writes them.")

    def synchronize(self) -> None:
        """Wait for all work, of other libraries too."""
        self.check()
        deadline = time.monotonic() + _RECORDING_TIMEOUT
        while not self._try_to_wait():
            if time.monotonic() > deadline:
                what = "the whole GPU cannot be waited for while a graph is being recorded."
                raise self.error(what, "wait for one stream, or do this after the recording.")
            time.sleep(0.001)
        self.lifetimes.free_dropped()

    def _try_to_wait(self) -> bool:
        """Waiting for the whole device would spoil a recording."""
        with self.recording_lock:
            if not self.recordings:
                self.wait_for_all()
            elif self.has_guests:
                return False
            else:
                self.wait_for_stream(0)
        return True

    def close(self) -> None:
        """Free all that is ours, once its work is done."""
        try:
            if self.is_used:
                self.synchronize()
        finally:
            self.pool.clear()
            self.lifetimes.free_all()
            self.modules.clear()
            self.is_open = False

    def free_idle_memory(self) -> None:
        """Free all that is idle, for an allocation that has failed."""
        self.pool.clear()
        if not self.recordings:
            self.synchronize()
            self.pool.clear()  # Finished jobs have returned theirs.
            self.synchronize()

    def prepare_to_share(self) -> None:  # noqa: B027
        """Another library is about to get one of its arrays."""

    def order_streams(self, first: int, then: int) -> None:
        """Later work on the stream `then` waits for all that the stream `first` has now."""
        lease = PoolLease(self.pool)
        event = lease.take("event").value
        self.record_event(event, first)
        self.stream_wait_event(event, then)
        lease.give_back()  # The wait is for what the event held just now.

    def new_pool_item(self, kind: str, size: int) -> Handle:
        """Something for the pool."""
        return self.allocate(size) if kind == "memory" else self.new_event(is_timed=False)

    def can_copy(self, size: int, *addresses: int) -> bool:
        """Whether `upload` can write to this one address, or `copy` work between these two."""
        return True

    def upload_now(self, target: int, host: int, size: int, stream: int, lease: PoolLease) -> None:
        """It reads the host's memory before it returns, and does not wait for the stream."""
        self.upload(target, host, size, stream)

    def download_now(self, host: int, source: int, size: int) -> None:
        """For memory whose work is known to be done. It need not wait for any other."""
        self.download(host, source, size, None)

    @abstractmethod
    def ensure_started(self) -> None:
        """Do what the first work on it would have to. It is then `is_used`."""

    @abstractmethod
    def check_indirect_launches(self) -> None:
        """Raise, once, for the finished indirect launches whose counts were too large.

        It is called once results are delivered, so that this loses none of them.
        """

    @abstractmethod
    def count(self) -> int:
        """Of all devices of this back end."""

    @abstractmethod
    def capabilities(self) -> Mapping[str, Any]:
        """The fields of `gpu.Capabilities` that depend on the device."""

    @abstractmethod
    def arch_for(self, geometry: Geometry) -> GpuArch: ...

    @abstractmethod
    def load(
        self, artifacts: Mapping[str, bytes], manifest: KernelManifest, bounds: Sequence[int]
    ) -> DeviceModule:
        """`bounds` are the kernel's `launch_bounds`. Raises Refusal."""

    @abstractmethod
    def allocate(self, size: int) -> Handle:
        """It is there for work that follows what the default stream has now."""

    @abstractmethod
    def pin(self, host: int, size: int, owner: object) -> Handle:
        """`owner` is kept until the memory is no longer pinned."""

    # With None for the stream, a copy follows all our work, and is done when it returns.
    @abstractmethod
    def upload(self, target: int, host: int, size: int, stream: int | None) -> None: ...

    @abstractmethod
    def download(self, host: int, source: int, size: int, stream: int | None) -> None: ...

    @abstractmethod
    def copy(self, target: int, source: int, size: int, stream: int) -> None: ...

    @abstractmethod
    def clear(self, target: int, size: int, stream: int) -> None: ...

    @abstractmethod
    def new_stream(self, is_ordered: bool) -> Handle:
        """One that is not ordered with the default stream serves only to record."""

    @abstractmethod
    def wait_for_stream(self, stream: int) -> None: ...

    @abstractmethod
    def wait_for_all(self) -> None: ...

    @abstractmethod
    def new_event(self, is_timed: bool) -> Handle: ...

    @abstractmethod
    def record_event(self, event: Any, stream: int) -> None: ...

    @abstractmethod
    def stream_wait_event(self, event: Any, stream: int) -> None:
        """Later work on the stream waits for the event."""

    @abstractmethod
    def is_event_done(self, event: Any) -> bool: ...

    @abstractmethod
    def wait_for_event(self, event: Any) -> None: ...

    @abstractmethod
    def elapsed_milliseconds(self, start: Any, end: Any) -> float: ...

    @abstractmethod
    def begin_recording(self, stream: int) -> None: ...

    @abstractmethod
    def is_recording(self, stream: int) -> bool:
        """Into a graph of ours or of another library. The default stream never is."""

    @abstractmethod
    def end_recording(self, stream: int) -> Handle | None:
        """What was recorded, if anything. The recording is over even if this raises."""

    @abstractmethod
    def instantiate_graph(self, nodes: Sequence[tuple[Handle | None, Sequence[int]]]) -> Handle:
        """An executable graph. Each node is a recording, and the earlier nodes that it follows."""

    @abstractmethod
    def replay(self, graph: Any, stream: int) -> None: ...


def missing_device_error(backend: str, index: object, count: int) -> DeviceError:
    what = f"there is no GPU {index!r} on {TITLES[backend]}, which has {count}."
    return DeviceError(message(TITLES[backend], what, f"choose one from 0 to {count - 1}."))


def label_of(number: int) -> str:
    first = FIRST_NUMBERS["vulkan"]
    return f"Vulkan GPU {number - first}" if number >= first else f"GPU {number}"
