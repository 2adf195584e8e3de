"""Opens a Vulkan device."""

from __future__ import annotations

from warmjit._driver.runtime.device import Device, missing_device_error
from warmjit._driver.vulkan import adapters


def open_device(index: int) -> Device:
    found = adapters.found()
    if index >= len(found.all):
        raise missing_device_error("vulkan", index, len(found.all))
    # It imports wgpu, whose absence has been explained by now.
    from warmjit._driver.vulkan.wgpu_device import VulkanDevice

    return VulkanDevice(index, found)
