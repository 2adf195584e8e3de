"""Has the installed warmjit run a launch that a frozen package has no code for.

The two copies of warmjit do not know each other's streams, so such a launch waits for the GPU both
before and after the kernel.
"""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from warmjit._base.errors import DeviceError, message
from warmjit._driver.runtime import recordings
from warmjit._driver.runtime.arguments import ArrayArgument
from warmjit._driver.runtime.device import Device
from warmjit._driver.runtime.launch import Launch
from warmjit._driver.runtime.views import DeviceView
from warmjit._freeze.runtime import fallback
from warmjit._program import constants
from warmjit._program.function import Function


class ThawedLauncher:
    """Stands in for a `Launcher`, and for its `LoadedKernel`."""

    manifest = SimpleNamespace(written=())

    def __init__(self, function: Function, twin: Any, device: Device | None = None) -> None:
        self._function, self._twin, self._device = function, twin, device

    def stage(self, launch: Launch, args: Sequence[Any]) -> None:
        """Keep the arguments, and keep the C extension from repeating the launch."""
        launch.staged, launch.is_ordered = args, False

    def on(self, device: Device) -> ThawedLauncher:
        """Return the launcher for a device."""
        return ThawedLauncher(self._function, self._twin, device)

    def start(self, launch: Launch) -> None:
        """Run the kernel, and wait for it."""
        device, geometry = self._device, launch.geometry
        assert device is not None
        is_special = geometry.is_indirect or launch.bindings or recordings.is_any()
        if is_special:
            what = "it has no code for this launch, and only a plain launch can compile."
            fix = "ask the package's authors to add such a launch to its warm-up."
            raise DeviceError(message(self._function.where, what, fix))
        gpu = importlib.import_module(fallback.WARMJIT).gpu
        device.synchronize()
        with gpu.use("cuda", device.index):
            run = self._twin[geometry.grid, geometry.block, 0, geometry.shared_bytes]
            fallback.call(self._function, run, *map(_unstaged, launch.staged))
            gpu.synchronize()


def _unstaged(value: Any) -> Any:
    """Return a staged argument in a form that any warmjit takes."""
    if constants.is_tuple_class(type(value)):
        return constants.map_items(value, _unstaged)
    array = value.array if isinstance(value, ArrayArgument) else value
    if not isinstance(array, DeviceView):
        return array
    interface = {"shape": array.shape, "strides": array.strides, "version": 3}
    interface |= {"typestr": array.dtype.str, "data": (array.address, not array.writable)}
    fields = {"descr": array.dtype.descr} if array.dtype.names else {}
    return SimpleNamespace(__cuda_array_interface__=interface | fields)
