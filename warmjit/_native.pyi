from collections.abc import Callable
from typing import Any

INTERFACE: int

class CallFront:
    _memo: Any
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

class LaunchFront:
    _memo: Any
    def __getitem__(self, request: Any, /) -> Callable[..., None]: ...

class ArrayFront:
    _view: Any

def fingerprint(
    front: CallFront | LaunchFront, args: tuple[Any, ...], threads: int, /
) -> tuple[int, bytes, tuple[Any, ...]] | None: ...
