"""The host's side of the GPU API."""

from __future__ import annotations

from typing import Any

import numpy as np

from warmjit import _decorator
from warmjit._cuda_driver import arguments, device
from warmjit._cuda_driver.memory import DeviceArray, as_host, empty_like
from warmjit._cuda_driver.resident import NotOnGpu, Resident
from warmjit._errors import DeviceError, Refusal, message


def jit(fn: Any = None, *, target: str = "gpu", **options: Any) -> Any:
    """`warmjit.jit`, for the GPU."""
    return _decorator.jit(fn, target=target, **options)


def is_available() -> bool:
    """Whether there is a GPU with a working driver."""
    try:
        device.at()
    except DeviceError:
        return False
    return True


def device_array(shape: Any, dtype: Any = np.float64, *, order: str = "C") -> DeviceArray:
    """A new, uninitialized array on the GPU."""
    return DeviceArray(shape, dtype, order)


def device_array_like(ary: Any) -> DeviceArray:
    """A new, uninitialized array with the shape, dtype, order and GPU of `ary`."""
    try:
        model = arguments.borrow(ary)
    except Refusal as refusal:
        if not isinstance(refusal, NotOnGpu):
            raise DeviceError(message("device array", refusal.what, refusal.fix)) from None
        model = None
    return empty_like(model if isinstance(model, Resident) else as_host(ary))
