"""Loads a cubin and launches its kernel."""

from __future__ import annotations

import ctypes
import math
import operator
import struct
from collections.abc import Mapping
from ctypes import c_void_p
from typing import Any, NamedTuple

from warmjit._cuda_driver import arguments
from warmjit._cuda_driver import device as devices
from warmjit._errors import DeviceError, Refusal, message

# The same on every GPU that CUDA 13 supports.
_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_THREADS = 1024
_END, _BUFFER_POINTER, _BUFFER_SIZE = 0, 1, 2


class Geometry(NamedTuple):
    grid: tuple[int, ...]
    block: tuple[int, ...]


def geometry_of(request: Any) -> Geometry:
    """Read what stands between the brackets of `kernel[grid, block]`."""
    usage = "write kernel[blocks, threads](...), each an integer or a tuple of up to three."
    if not isinstance(request, tuple) or not 2 <= len(request) <= 4:
        raise Refusal("a launch needs a grid and a block.", usage)
    if any(extra is not None and (type(extra) is not int or extra) for extra in request[2:]):
        raise Refusal("a launch cannot take a stream or dynamic shared memory.", usage)
    shapes = []
    for role, given, least, limits in zip(
        ("grid", "block"), request, (0, 1), (_MAX_GRID, _MAX_BLOCK), strict=False
    ):
        try:
            extents = [*map(operator.index, given if isinstance(given, (tuple, list)) else [given])]
        except TypeError:
            extents = []
        if not 1 <= len(extents) <= 3:
            raise Refusal(f"the {role} cannot be {given!r}.", usage)
        if not all(least <= n <= limit for n, limit in zip(extents, limits, strict=False)):
            raise Refusal(f"the {role} cannot be {given!r}.", f"keep it from {least} to {limits}.")
        shapes.append((*extents, 1, 1)[:3])
    if (threads := math.prod(shapes[1])) > _MAX_THREADS:
        what = f"a block has {threads} threads, and the limit is {_MAX_THREADS}."
        raise Refusal(what, "use smaller blocks, and more of them.")
    return Geometry(*shapes)


class Launcher:
    def __init__(self, where: str, cubin: bytes, manifest: Mapping[str, Any]) -> None:
        self._where = where
        self._parameters = struct.Struct(manifest["layout"])
        self._written: Mapping[str, int] = manifest["written"]
        with devices.current() as device:
            module = device.get(c_void_p, "cuModuleLoadData", cubin)
            symbol = manifest["symbol"].encode()
            self._function = device.get(c_void_p, "cuModuleGetFunction", module, symbol)

    def __call__(self, geometry: Geometry, *args: Any) -> None:
        """Returns at once if every array is on the device; otherwise when the kernel is done."""
        hosts = arguments.host_arrays(args)
        for name, position in self._written.items():
            if args[position] in hosts and not args[position].array.flags.writeable:
                what = f"the kernel writes to `{name}`, but that array is read-only."
                raise DeviceError(message(self._where, what, "pass a writable copy."))
        if 0 in geometry.grid:
            return
        copies = []
        try:
            copies += [arguments.DeviceCopy(host.group) for host in hosts if host is host.group[0]]
            self._launch(geometry, self._parameters.pack(*arguments.flatten(args)))
            if copies:
                synchronize()
            written = [args[position] for position in self._written.values()]
            for copy in copies:
                copy.write_back(written)
        finally:
            for copy in copies:
                copy.memory.free()

    def _launch(self, geometry: Geometry, packed: bytes) -> None:
        buffer, size = ctypes.create_string_buffer(packed), ctypes.c_size_t(len(packed))
        extra = (c_void_p * 5)(
            _BUFFER_POINTER, ctypes.addressof(buffer), _BUFFER_SIZE, ctypes.addressof(size), _END
        )
        with devices.current() as device:
            shape = (*geometry.grid, *geometry.block)
            device.call(
                "cuLaunchKernel", self._function, *shape, 0, None, None, extra if packed else None
            )


def synchronize() -> None:
    """Wait until the GPU has finished all that was launched."""
    with devices.current() as device:
        device.call("cuCtxSynchronize")
