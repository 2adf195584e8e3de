"""numba.cuda's devices and contexts, which stand for the chosen back end's GPUs."""

from __future__ import annotations

import contextlib
import functools
import operator
import threading
from collections.abc import Callable, Iterator
from ctypes import byref, c_int, c_void_p
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeVar, cast, overload

from warmjit._base.errors import DeviceError, Refusal, message
from warmjit._driver.runtime import device as runtime
from warmjit._driver.runtime import devices, lifetimes, recordings
from warmjit._driver.runtime.geometry import MAX_BLOCK, MAX_GRID
from warmjit.gpu import _host

if TYPE_CHECKING:
    from warmjit._driver.cuda.device import CudaDevice

P = ParamSpec("P")
R = TypeVar("R")

_thread_state = threading.local()
_ON_CUDA = 'gpu.capabilities() describes a device on Vulkan. For CUDA, call gpu.use("cuda").'


class Device:
    """One GPU, from `gpu.gpus` or `gpu.get_current_device`. A `with` block on it chooses it.

    It also has the CUDA driver's attributes, such as `MAX_THREADS_PER_BLOCK`, `WARP_SIZE` and
    `MULTIPROCESSOR_COUNT`. On Vulkan it has those that limit a launch.

    Attributes:
        id: The GPU's index within its back end.
        backend: "cuda" or "vulkan".
    """

    def __init__(self, backend: str, index: int) -> None:
        self.backend, self.id = backend, index

    @functools.cached_property
    def name(self) -> str:
        """The GPU's name, as its driver gives it."""
        return str(self._open().capabilities()["name"])

    @functools.cached_property
    def uuid(self) -> str | None:
        """The GPU's identifier, as nvidia-smi shows it. It is None on Vulkan."""
        from warmjit._driver.cuda import attributes

        return attributes.uuid_of(cuda.context) if (cuda := self._on_cuda()) else None

    @functools.cached_property
    def compute_capability(self) -> ComputeCapability:
        """The major and minor version. On Vulkan both are 0, so that tests for features fail."""
        cuda = self._on_cuda()
        return ComputeCapability(*divmod(cuda.arch.capability if cuda else 0, 10))

    @property
    def supports_float16(self) -> bool:
        """Whether kernels can compute with float16."""
        return self.backend != "cuda" or self.compute_capability >= (5, 3)

    @property
    def supports_bfloat16(self) -> bool:
        """Whether kernels can compute with bfloat16."""
        return self.backend != "cuda" or self.compute_capability >= (8, 0)

    @property
    def supports_fp8(self) -> bool:
        """False, since warmjit's kernels have no 8-bit floats."""
        return False

    def get_primary_context(self) -> Context:
        """Return the GPU's context, without choosing the GPU."""
        self._open().ensure_started()
        return Context(self)

    def reset(self) -> None:
        """Do what `gpu.shutdown` does, for this GPU alone. Other libraries' memory is kept."""
        _host.shut_down(self._open().number)

    def __enter__(self) -> Device:
        """Choose this GPU for the calling thread, until the block ends."""
        self.get_primary_context().push()
        return self

    def __exit__(self, *_: object) -> None:
        Context(self).pop()

    def __getattr__(self, name: str) -> int:
        if not name.isupper():
            raise AttributeError(f"a GPU has no attribute {name!r}")
        try:
            value = vars(self)[name] = self._attribute(name)
        except Refusal as refusal:
            raise AttributeError(message(repr(self), refusal.what, refusal.fix)) from None
        return value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and (other.backend, other.id) == (self.backend, self.id)

    def __hash__(self) -> int:
        return hash((self.backend, self.id))

    def __repr__(self) -> str:
        return f"<{runtime.TITLES[self.backend]} device {self.id} {self.name!r}>"

    def _open(self) -> runtime.Device:
        """Return the runtime's device. It is looked up each time, since a shutdown replaces it."""
        device = devices.at(self.backend, self.id)
        device.check()
        return device

    def _on_cuda(self) -> CudaDevice | None:
        return cast("CudaDevice", self._open()) if self.backend == "cuda" else None

    def _attribute(self, name: str) -> int:
        if cuda := self._on_cuda():
            from warmjit._driver.cuda import attributes

            return attributes.read(cuda.context, name)
        limits = self._open().capabilities()
        known: dict[str, int] = {
            "MAX_THREADS_PER_BLOCK": limits["max_threads"],
            "MAX_SHARED_MEMORY_PER_BLOCK": limits["max_shared_bytes"],
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": limits["max_shared_bytes"],
            "WARP_SIZE": 32,  # This is what `gpu.warpsize` gives.
            "ASYNC_ENGINE_COUNT": 1,  # All streams are one queue.
            "CONCURRENT_KERNELS": 0,
            "COOPERATIVE_LAUNCH": 0,
            "CAN_MAP_HOST_MEMORY": 0,
            "MANAGED_MEMORY": 0,
        }
        for axis, block, grid in zip("XYZ", MAX_BLOCK, MAX_GRID, strict=True):
            known[f"MAX_BLOCK_DIM_{axis}"] = min(block, limits["max_threads"])
            known[f"MAX_GRID_DIM_{axis}"] = grid
        if name not in known:
            raise Refusal(f"Vulkan does not tell a GPU's {name}.", _ON_CUDA)
        return known[name]


class ComputeCapability(NamedTuple):
    """The version of a CUDA GPU's architecture."""

    major: int
    minor: int


class _DeviceList:
    """The GPUs of the chosen back end, as a sequence of `Device`. `current` is the chosen one."""

    @property
    def current(self) -> Device:
        """The chosen GPU."""
        return get_current_device()

    @property
    def lst(self) -> list[Device]:
        """The GPUs, as a list."""
        chosen = devices.current()
        return [_device(chosen.backend, index) for index in range(chosen.count())]

    @overload
    def __getitem__(self, index: int) -> Device: ...
    @overload
    def __getitem__(self, index: slice) -> list[Device]: ...
    def __getitem__(self, index: Any) -> Device | list[Device]:
        found = self.lst
        try:
            return found[index] if isinstance(index, slice) else found[operator.index(index)]
        except IndexError:
            error = runtime.missing_device_error(found[0].backend, index, len(found))
            raise IndexError(str(error)) from None

    def __iter__(self) -> Iterator[Device]:
        return iter(self.lst)

    def __len__(self) -> int:
        return len(self.lst)

    def __str__(self) -> str:
        return ", ".join(map(repr, self))


class MemoryInfo(NamedTuple):
    """The bytes of a GPU's memory that are free, and all its bytes."""

    free: int
    total: int


class _Deallocations:
    """The resources of one GPU that have been dropped, and are not freed yet."""

    def __init__(self, device: Device) -> None:
        self._device = device

    @property
    def is_disabled(self) -> bool:
        """Whether a block of `defer_cleanup` is open."""
        return lifetimes.is_deferred()

    def disable(self) -> contextlib.AbstractContextManager[None]:
        """Return what `defer_cleanup` does."""
        return defer_cleanup()

    def clear(self) -> None:
        """Wait for the GPU and free these resources, unless that has been disabled."""
        if not self.is_disabled:
            Context(self._device).synchronize()

    def __len__(self) -> int:
        return self._device._open().lifetimes.pending


class Context:
    """The state that warmjit keeps on one GPU. Get it from `gpu.current_context`.

    On CUDA it is the primary context, which PyTorch and CuPy share.

    Attributes:
        device: The `Device`.
        deallocations: What has been dropped but not freed. Its `clear()` waits for the GPU, and
            frees that.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.deallocations = _Deallocations(device)

    @property
    def handle(self) -> int:
        """The `CUcontext`. A context on Vulkan has none, and raises `DeviceError`."""
        return self._cuda("has a handle").context.handle

    def get_memory_info(self) -> MemoryInfo:
        """Return the GPU's `free` and `total` bytes, after giving idle pooled memory back to CUDA.

        On Vulkan this raises `DeviceError`.
        """
        cuda = self._cuda("tells its free memory")
        return MemoryInfo(cuda.free_bytes(), cuda.total_bytes)

    def synchronize(self) -> None:
        """Wait for all work on this GPU."""
        recordings.refuse_during(None, "wait for the GPU")
        device = self.device._open()
        device.synchronize()
        device.check_indirect_launches()

    def reset(self) -> None:
        """Free all arrays, kernels, streams and graphs on this GPU, as `Device.reset` does."""
        self.device.reset()

    def push(self) -> None:
        """Choose this GPU for the calling thread, until `pop`. On CUDA, other libraries follow."""
        if cuda := self.device._on_cuda():
            cuda.ensure_started()
            cuda.context.driver.call("cuCtxPushCurrent_v2", cuda.context.handle)
        undo = devices.choose((self.device.backend, self.device.id), for_process=False)
        _pushed().append((self.device, undo))

    def pop(self) -> None:
        """Undo this thread's latest `push`, which must have been of this context."""
        pushed = _pushed()
        if not pushed or pushed[-1][0] != self.device:
            what = "this is not the context that this thread has pushed last."
            raise DeviceError(message("context", what, "pop contexts in the reverse order."))
        pushed.pop()[1]()
        if cuda := self.device._on_cuda():
            cuda.context.driver.call("cuCtxPopCurrent_v2", byref(c_void_p()))

    def can_access_peer(self, peer_device: int) -> bool:
        """Whether this GPU can reach the memory of the one with that index. None can on Vulkan."""
        cuda, peer = self.device._on_cuda(), _checked(self.device.backend, peer_device)._on_cuda()
        if not (cuda and peer):
            return False
        ours, theirs = cuda.context, peer.context
        return bool(ours.driver.get(c_int, "cuDeviceCanAccessPeer", ours.device, theirs.device))

    def defer_cleanup(self) -> contextlib.AbstractContextManager[None]:
        """Return what `gpu.defer_cleanup` does."""
        return defer_cleanup()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Context) and other.device == self.device

    def __hash__(self) -> int:
        return hash(self.device)

    def __repr__(self) -> str:
        return f"<context of {self.device!r}>"

    def _cuda(self, ability: str) -> CudaDevice:
        if not (cuda := self.device._on_cuda()):
            raise DeviceError(message("context", f"only a CUDA context {ability}.", _ON_CUDA))
        cuda.ensure_started()
        return cuda


gpus = _DeviceList()
#: Each GPU has one `Device`, which remembers the attributes that have been read.
_device = functools.cache(Device)


def _pushed() -> list[tuple[Device, Callable[[], None]]]:
    """Return the GPUs that this thread has pushed, each with a function that undoes its choice."""
    found: list[tuple[Device, Callable[[], None]]] = vars(_thread_state).setdefault("pushed", [])
    return found


def _checked(backend: str, index: Any) -> Device:
    return _device(backend, _host.checked_device(backend, index).index)


def get_current_device() -> Device:
    """Return the chosen GPU. If there is none, raise `CudaSupportError`."""
    chosen = devices.current()
    return _device(chosen.backend, chosen.index)


def list_devices() -> _DeviceList:
    """Return `gpu.gpus`."""
    return gpus


def select_device(device_id: int) -> Device:
    """Choose a GPU of the present back end by its index, as `gpu.use` does, and return it.

    On CUDA, its context also becomes the thread's current one, so that other libraries follow.
    """
    device = _checked(devices.current().backend, device_id)
    device.get_primary_context()
    if cuda := device._on_cuda():
        cuda.context.driver.call("cuCtxSetCurrent", cuda.context.handle)
    _host.use(device.backend, device.id)
    return device


def current_context(devnum: int | None = None) -> Context:
    """Return the context of the chosen GPU. With an index, first select that GPU."""
    return (get_current_device() if devnum is None else select_device(devnum)).get_primary_context()


def require_context(fn: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function, so that the chosen GPU's context is current during each call."""

    @functools.wraps(fn)
    def with_context(*args: P.args, **kwargs: P.kwargs) -> R:
        with get_current_device():
            return fn(*args, **kwargs)

    return with_context


def close() -> None:
    """Call `gpu.shutdown` in the main thread. In another, only forget that thread's choice."""
    if threading.current_thread() is threading.main_thread():
        _host.shutdown()
    else:
        devices.choose(None, for_process=False)


@contextlib.contextmanager
def defer_cleanup() -> Iterator[None]:
    """Return a context manager in whose block dropping an array or a stream does not free it.

    That is put off until the block ends, the whole GPU is waited for, or memory runs out.
    """
    try:
        with lifetimes.deferred():
            yield
    finally:
        for device in [] if lifetimes.is_deferred() else devices.opened():
            device.lifetimes.flush()
