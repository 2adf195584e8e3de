from collections.abc import Callable
from typing import Any

INTERFACE: int

class DispatcherBase:
    _memo: Any
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

class KernelBase:
    _memo: Any
    def __getitem__(self, request: Any, /) -> Callable[..., None]: ...

class DeviceArrayBase:
    _view: Any

def fingerprint(
    front: DispatcherBase | KernelBase, args: tuple[Any, ...], threads: int, form: int, /
) -> tuple[int, bytes, tuple[Any, ...]] | None: ...
def repack(
    front: KernelBase, args: tuple[Any, ...], threads: int, form: int, /
) -> tuple[Any, bytes, int] | None: ...
def launch_indirect(
    front: KernelBase,
    args: tuple[Any, ...],
    form: int,
    block: tuple[int, ...],
    shared_bytes: int,
    counts: int,
    device: int | None,
    /,
) -> bool: ...
def hash_contents(containers: tuple[Any, ...], functions: tuple[Any, ...], /) -> int: ...
def epoch() -> int: ...
def next_epoch() -> None: ...
def set_paused(flag: bool, /) -> None: ...
def unlink_on_success(path: bytes, /) -> None: ...  # Only with glibc.
