"""Finds the GPUs that wgpu reaches through Vulkan."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

from warmjit._base.errors import DeviceError, message
from warmjit._driver.vulkan import lavapipe

_PREFERENCE = {"DiscreteGPU": 0, "IntegratedGPU": 1, "CPU": 3}
#: This variable turns off Mesa's layer that puts the display's GPU first. With no display, that
#: layer prints errors.
_NO_LAYER = "NODEVICE_SELECT"
_WITHOUT_DRIVER = (
    "install your GPU's Vulkan driver and the loader (on Debian, libvulkan1). "
    "mesa-vulkan-drivers has one that needs no GPU."
)


class Adapters:
    """wgpu's adapters for the machine's Vulkan devices. There is at least one."""

    def __init__(self) -> None:
        #: The process that found the adapters. A forked child cannot use them.
        self.pid = os.getpid()
        #: Whether other code had loaded lavapipe already, and may have left AVX-512 on.
        self.may_be_uncapped = lavapipe.may_be_uncapped()
        #: The adapters, with the fastest kind of device first.
        self.all = sorted(_on_vulkan(), key=lambda a: _PREFERENCE.get(a.info["adapter_type"], 2))
        if not self.all:
            raise DeviceError(message("Vulkan", "no Vulkan device was found.", _WITHOUT_DRIVER))


@functools.cache
def found() -> Adapters:
    """Return the adapters, searching for them the first time, or raise `DeviceError`."""
    return Adapters()


def _on_vulkan() -> list[Any]:
    try:
        import wgpu
        from wgpu.backends.wgpu_native.extras import set_instance_extras
    except (ImportError, OSError, RuntimeError) as error:
        from warmjit._base import installing

        what = f"wgpu, which runs Vulkan kernels, cannot be imported ({error})."
        raise DeviceError(message("Vulkan", what, installing.extra("vulkan"))) from None
    with _settings_for_mesa():
        # Starting OpenGL too is slow and noisy. If the program has started wgpu, its choice stands.
        with contextlib.suppress(RuntimeError):
            set_instance_extras(backends=["Primary"])
        adapters = wgpu.gpu.enumerate_adapters_sync()
    return [adapter for adapter in adapters if adapter.info["backend_type"] == "Vulkan"]


@contextlib.contextmanager
def _settings_for_mesa() -> Iterator[None]:
    """Set Mesa's environment variables for a block, so that child processes do not get them."""
    wanted = {lavapipe.CAP: lavapipe.level()}
    if not {"XDG_RUNTIME_DIR", _NO_LAYER} & os.environ.keys():
        wanted[_NO_LAYER] = "1"
    before = {name: os.environ[name] for name in wanted if name in os.environ}
    os.environ.update(wanted)
    try:
        yield
    finally:
        for name in wanted.keys() - before.keys():
            os.environ.pop(name, None)
        os.environ.update(before)
