"""Opens a Vulkan device. Unlike `wgpu_device`, this module can be imported without wgpu."""

from __future__ import annotations

from warmjit._driver.runtime.device import Device, missing_device_error
from warmjit._driver.vulkan import adapters


def open_device(index: int) -> Device:
    """Return the Vulkan device with this index, or raise `DeviceError`."""
    found = adapters.found()
    if index >= len(found.all):
        raise missing_device_error("vulkan", index, len(found.all))
    # This module imports wgpu. If that were missing, `adapters.found` would have said so.
    from warmjit._driver.vulkan.wgpu_device import VulkanDevice

    return VulkanDevice(index, found)
