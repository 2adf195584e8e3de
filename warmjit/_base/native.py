"""Loads the C extension, and provides plain base classes where it was not built."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

#: The version of the data that Python and C share. It must equal `INTERFACE` in native/module.c.
_INTERFACE = 8


def _load() -> Any:
    """Import the C extension, or return None if it cannot be used."""
    if os.environ.get("_WARMJIT_NO_NATIVE"):  # The tests run both ways.
        return None
    try:
        import warmjit._base._native as native
    except ImportError:
        return None
    # An editable install keeps the build that it was given, whatever happens to the checkout.
    return native if native.INTERFACE == _INTERFACE else None


#: The compiled module, or None if it is missing or out of date.
extension = _load()

if TYPE_CHECKING or extension:
    from warmjit._base._native import DeviceArrayBase as DeviceArrayBase
    from warmjit._base._native import DispatcherBase as DispatcherBase
    from warmjit._base._native import KernelBase as KernelBase
else:

    class DeviceArrayBase:
        """The base class of device arrays, in plain Python."""

        _view: Any

    class DispatcherBase:
        """The base class of CPU functions, in plain Python: every call takes the slow path."""

        def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
            return self._call(*args, **kwargs)

    class KernelBase:
        """The base class of kernels, in plain Python: every launch takes the slow path."""

        def __getitem__(self, request: Any) -> Callable[..., None]:
            return self._configure(request)
