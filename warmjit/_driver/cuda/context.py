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
    def __init__(self, driver: Driver, index: int) -> None:
        self.driver = driver
        self.index = index
        self.device = driver.get(c_int, "cuDeviceGet", index)

    @functools.cached_property
    def handle(self) -> int:
        driver = self.driver
        handle = driver.get(c_void_p, "cuDevicePrimaryCtxRetain", self.device)
        # CUDA's runtime would leave it there too, and a launch then has nothing to switch.
        if not self.index and not driver.get(c_void_p, "cuCtxGetCurrent"):
            driver.call("cuCtxSetCurrent", handle)
        return handle

    def attribute(self, number: int) -> int:
        return self.driver.get(c_int, "cuDeviceGetAttribute", number, self.device)

    def status(self, name: str, *args: Any) -> int:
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
        if status := self.status(name, *args):
            raise self.driver.error(name, status)

    def get(self, kind: Any, name: str, *args: Any) -> int:
        """Call a function whose first parameter receives the result."""
        result = kind()
        self.call(name, byref(result), *args)
        return int(result.value or 0)
