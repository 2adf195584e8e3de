"""Loads a cubin and launches its kernel."""

from __future__ import annotations

import _thread
import ctypes
import functools
import math
import struct
from collections.abc import Mapping
from ctypes import c_int, c_void_p
from typing import Any

import numpy as np

from warmjit._cuda_driver import arguments
from warmjit._cuda_driver import device as devices
from warmjit._cuda_driver.copies import DeviceCopy
from warmjit._cuda_driver.faults import Faults
from warmjit._cuda_driver.geometry import Geometry
from warmjit._errors import DeviceError, message
from warmjit._program.program import Program

_END, _BUFFER_POINTER, _BUFFER_SIZE = 0, 1, 2
# The driver's numbers for attributes of a function, and of a device.
_MAX_THREADS, _STATIC_SHARED_BYTES, _MAX_DYNAMIC_SHARED_BYTES = 0, 1, 8
_MULTIPROCESSORS, _MAX_SHARED_BYTES = 16, 97


class Launcher:
    def __init__(self, program: Program, cubin: bytes, manifest: Mapping[str, Any]) -> None:
        self._where = program.root.function.where
        self._manifest = manifest
        self._parameters = struct.Struct("".join(manifest["layout"]))
        self._shared_limit: int | None = None
        self._lock = _thread.allocate_lock()
        with devices.current() as device:
            module = device.get(c_void_p, "cuModuleLoadData", cubin)
            symbol = manifest["symbol"].encode()
            self._function = device.get(c_void_p, "cuModuleGetFunction", module, symbol)
            most = device.get(c_int, "cuFuncGetAttribute", _MAX_THREADS, self._function)
            bounds = program.root.function.options["launch_bounds"] or ()
            self._max_threads = min([most, *bounds[:1]])
            sites = manifest["faults"]
            self._faults = Faults(device, module, program, sites) if sites else None

    def __call__(self, geometry: Geometry, *args: Any) -> None:
        """Waits for the kernel only if it has host arrays, prints, or can raise."""
        hosts = {
            name: value
            for name, value in arguments.members(
                zip(self._manifest["parameters"], args, strict=True)
            )
            if isinstance(value, arguments.ArrayArgument) and isinstance(value.array, np.ndarray)
        }
        written = {name: hosts[name] for name in self._manifest["written"] if name in hosts}
        for name, host in written.items():
            if not np.asarray(host.array).flags.writeable:
                what = f"the kernel writes to `{name}`, but that array is read-only."
                raise self._error(what, "pass a writable copy.")
        if 0 in geometry.grid:
            return
        copies = []
        try:
            copies += [DeviceCopy(host.group) for host in hosts.values() if host is host.group[0]]
            packed = self._parameters.pack(*arguments.flatten(args))
            with devices.current() as device:
                self._run(device, geometry, packed, wait=bool(copies))
            for copy in copies:
                copy.write_back(list(written.values()))
        finally:
            for copy in copies:
                copy.memory.free()

    def _run(self, device: devices.Device, geometry: Geometry, packed: bytes, wait: bool) -> None:
        if self._faults:
            with self._lock:  # Its launches share one report.
                self._launch(device, geometry, packed)
                device.call("cuCtxSynchronize")
                self._faults.check(device)
            return
        self._launch(device, geometry, packed)
        if wait or self._manifest["prints"]:  # Text appears only once something waits.
            device.call("cuCtxSynchronize")

    def _launch(self, device: devices.Device, geometry: Geometry, packed: bytes) -> None:
        threads = math.prod(geometry.block)
        if threads > self._max_threads:
            what = f"a block has {threads} threads, but this kernel can have {self._max_threads}."
            raise self._error(
                what, f"use smaller blocks, or compile it with launch_bounds={threads}."
            )
        shared = geometry.shared_bytes + self._manifest["reserved_bytes"]
        if shared:
            self._allow_shared(device, shared)
        buffer, size = ctypes.create_string_buffer(packed), ctypes.c_size_t(len(packed))
        start = (self._function, *geometry.grid, *geometry.block, shared, None)
        if self._manifest["cooperative"]:
            self._check_resident(device, math.prod(geometry.grid), threads, shared)
            addresses = [ctypes.addressof(buffer) + offset for offset in self._offsets]
            device.call(
                "cuLaunchCooperativeKernel", *start, (c_void_p * len(addresses))(*addresses)
            )
            return
        extra = (c_void_p * 5)(
            _BUFFER_POINTER, ctypes.addressof(buffer), _BUFFER_SIZE, ctypes.addressof(size), _END
        )
        device.call("cuLaunchKernel", *start, None, extra if packed else None)

    @functools.cached_property
    def _offsets(self) -> list[int]:
        layout = self._manifest["layout"]
        ends = [struct.calcsize("".join(layout[: index + 1])) for index in range(len(layout))]
        return [end - struct.calcsize(part) for end, part in zip(ends, layout, strict=True)]

    def _allow_shared(self, device: devices.Device, size: int) -> None:
        if self._shared_limit is None:  # More than 48 KiB has to be asked for.
            static = device.get(c_int, "cuFuncGetAttribute", _STATIC_SHARED_BYTES, self._function)
            limit = device.attribute(_MAX_SHARED_BYTES) - static
            device.call("cuFuncSetAttribute", self._function, _MAX_DYNAMIC_SHARED_BYTES, limit)
            self._shared_limit = limit
        if size > self._shared_limit:
            what = f"this needs {size} bytes of shared memory, and {self._shared_limit} are free."
            raise self._error(what, "ask for less, or use smaller shared arrays.")

    def _check_resident(self, device: devices.Device, blocks: int, *block: int) -> None:
        query = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
        most = device.get(c_int, query, self._function, *block) * device.attribute(_MULTIPROCESSORS)
        if blocks > most:
            what = (
                f"a grid that synchronizes must fit on the GPU at once, and {blocks} blocks do not."
            )
            raise self._error(what, f"launch at most {most}, and loop with gpu.gridsize.")

    def _error(self, what: str, fix: str) -> DeviceError:
        return DeviceError(message(self._where, what, fix))


def synchronize() -> None:
    """Wait until the GPU has finished all that was launched."""
    with devices.current() as device:
        device.call("cuCtxSynchronize")
