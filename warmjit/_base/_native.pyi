"""The C extension, which repeats known calls and launches. native/native.h explains how."""

from collections.abc import Callable
from typing import Any

#: The version of the data that Python and C share.
INTERFACE: int

class DispatcherBase:
    """The base of CPU dispatchers. A call that has no entry in `_memo` goes to `_call`."""

    _memo: Any
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

class KernelBase:
    """The base of kernels. A launch that has no entry in `_memo` goes to `_configure`."""

    _memo: Any
    def __getitem__(self, request: Any, /) -> Callable[..., None]: ...

class DeviceArrayBase:
    """The base of device arrays. It reads `_view` once, when that is set."""

    _view: Any

def fingerprint(
    jitted: DispatcherBase | KernelBase, args: tuple[Any, ...], threads: int, form: int, /
) -> tuple[int, bytes, tuple[Any, ...]] | None:
    """Return the hash, words and objects that identify a call, or None if C cannot read it."""

def repack(
    kernel: KernelBase, args: tuple[Any, ...], threads: int, form: int, /
) -> tuple[Any, bytes, int] | None:
    """Return the loaded kernel, packed parameters and stream of a known launch, or else None."""

def launch_indirect(
    kernel: KernelBase,
    args: tuple[Any, ...],
    form: int,
    block: tuple[int, ...],
    shared_bytes: int,
    counts: int,
    device: int | None,
    /,
) -> bool:
    """Repeat a known indirect launch on the default stream, and return whether that was done."""

def hash_contents(containers: tuple[Any, ...], functions: tuple[Any, ...], /) -> int:
    """Hash the addresses of the containers' items, and of the functions' code and defaults."""

def guard_workqueue(
    parallel_for: int, get_thread_id: int, get_num_threads: int, set_num_threads: int, /
) -> tuple[int, int, int, int]:
    """Return the addresses of guards for these functions of numba's `workqueue` layer.

    One copy of the extension guards one copy of the layer, and raises ValueError for a second.
    """

def epoch() -> int:
    """Return how often `next_epoch` has been called."""

def next_epoch() -> None:
    """Stop using all earlier launch entries, arrays and streams, after a shutdown or a fork."""

def set_paused(flag: bool, /) -> None:
    """Leave all launches to Python, or stop doing so."""

def unlink_on_success(path: bytes, /) -> None:
    """Remove a file if this process exits with status 0. Only a build with glibc has this."""
