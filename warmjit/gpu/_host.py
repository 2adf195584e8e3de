"""The host's side of the GPU API."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from warmjit import _decorator
from warmjit._cuda_driver import device
from warmjit._cuda_driver.memory import DeviceArray
from warmjit._errors import DeviceError


def jit(fn: Callable[..., Any] | None = None, *, target: str = "gpu", **options: Any) -> Any:
    """`warmjit.jit`, for the GPU."""
    return _decorator.jit(fn, target=target, **options)


def is_available() -> bool:
    """Whether there is a GPU with a working driver."""
    try:
        device.current()
    except DeviceError:
        return False
    return True


def device_array(shape: Any, dtype: Any = np.float64) -> DeviceArray:
    """A new, uninitialized array on the GPU."""
    return DeviceArray(shape, dtype)


def device_array_like(ary: Any) -> DeviceArray:
    """A new, uninitialized array on the GPU with the shape and dtype of `ary`."""
    return DeviceArray(ary.shape, ary.dtype)


def to_device(obj: Any) -> DeviceArray:
    """A C-contiguous copy of a host array on the GPU."""
    host = np.asarray(obj)
    array = device_array_like(host)
    array.copy_to_device(host)
    return array
