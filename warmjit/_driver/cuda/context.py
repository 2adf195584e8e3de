"""Calls the driver in a device's primary context, which PyTorch and CuPy share."""

from __future__ import annotations

import functools
from ctypes import byref, c_int, c_void_p
from typing import Any

from warmjit._driver.cuda.library import Driver

#: The driver's numbers for a device's attributes.
MULTIPROCESSORS, MAX_SHARED_BYTES, HAS_POOLS = 16, 97, 115
CAPABILITY = (75, 76)


class PrimaryContext:
    """The primary context of one device, which is made current for each call of the driver."""

    def __init__(self, driver: Driver, index: int) -> None:
        self.driver = driver
        self.index = index
        self.device = driver.get(c_int, "cuDeviceGet", index)

    @functools.cached_property
    def handle(self) -> int:
        """The `CUcontext`. The first use creates the context, which is slow."""
        driver = self.driver
        handle = driver.get(c_void_p, "cuDevicePrimaryCtxRetain", self.device)
        # Leave the first device's context current, as CUDA's runtime would. A launch then need not
        # switch contexts.
        if not self.index and not driver.get(c_void_p, "cuCtxGetCurrent"):
            driver.call("cuCtxSetCurrent", handle)
        return handle

    def attribute(self, number: int) -> int:
        """Return one of the device's attributes. This does not create the context."""
        return self.driver.get(c_int, "cuDeviceGetAttribute", number, self.device)

    def status(self, name: str, *args: Any) -> int:
        """Call a function of the driver in this context, and return its status."""
        driver, handle, current = self.driver, self.handle, c_void_p()
        driver.call("cuCtxGetCurrent", byref(current))
        if current.value == handle:
            return int(driver.functions[name](*args))
        driver.call("cuCtxPushCurrent_v2", handle)
        try:
            return int(driver.functions[name](*args))
        finally:
            driver.call("cuCtxPopCurrent_v2", byref(current))

    def call(self, name: str, *args: Any) -> None:
        """Call a function of the driver in this context, and raise `DeviceError` if it fails."""
        if status := self.status(name, *args):
            raise self.driver.error(name, status)

    def get(self, kind: Any, name: str, *args: Any) -> int:
        """Call a function whose first parameter receives a ctypes `kind`, and return that."""
        result = kind()
        self.call(name, byref(result), *args)
        return int(result.value or 0)
