"""Hands a device array to other libraries: by DLPack, the CUDA array interface or its address."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any, NamedTuple

from warmjit._base.errors import message
from warmjit._driver.runtime import dlpack, recordings
from warmjit._driver.runtime.lifetimes import Handle
from warmjit._driver.runtime.streams import Stream
from warmjit._driver.runtime.views import DEFAULT_STREAM, LEGACY_STREAM
from warmjit.gpu._copying import error

if TYPE_CHECKING:
    from warmjit.gpu._arrays import DeviceArray


class DevicePointer(NamedTuple):
    """An address in a GPU's memory, which stays valid as long as this object lives."""

    device_pointer: int
    owner: Handle

    @property
    def device_ctypes_pointer(self) -> ctypes.c_void_p:
        """The address, for a function that is called through ctypes."""
        return ctypes.c_void_p(self.device_pointer)


def share(array: DeviceArray) -> None:
    """Prepare an array's memory for being handed to another library."""
    array._device.check()
    recordings.refuse_during(None, "hand an array to another library")
    array._device.prepare_to_share()
    array._memory.share()


def pointer_to(array: DeviceArray) -> DevicePointer:
    """Share an array on CUDA, and return the address of its first item."""
    if array._device.backend != "cuda":
        raise error("an array on Vulkan has no address.", 'make it under gpu.use("cuda").')
    share(array)
    return DevicePointer(array._address if array.size else 0, array._memory)


def interface_of(array: DeviceArray) -> dict[str, Any]:
    """Share an array, wait for earlier launches, and return its CUDA array interface."""
    if array._device.backend != "cuda":
        raise AttributeError("an array on Vulkan has no __cuda_array_interface__")
    share(array)
    array._device.wait_for_stream(DEFAULT_STREAM)  # PyTorch does not read "stream".
    stream = array.stream
    has_stream = isinstance(stream, Stream) and not stream._only_records
    return {
        "data": (array._address if array.size else 0, False),
        "shape": array.shape,
        "strides": None if array.is_c_contiguous() else array.strides,
        "typestr": array.dtype.str,
        "descr": array.dtype.descr,
        "stream": (has_stream and int(stream)) or LEGACY_STREAM,
        "version": 3,
    }


def capsule_of(
    array: DeviceArray,
    stream: int | None,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> Any:
    """Share an array or a copy, and return its DLPack capsule. The options are DLPack's."""
    fix = "move it with copy_to_host."
    if dl_device is not None and tuple(dl_device) != array.__dlpack_device__():
        if dl_device[0] == dlpack.CPU and copy is not False:
            return dlpack.export(array.copy_to_host(), max_version, is_copy=True)
        what = f"it is on DLPack's device {array.__dlpack_device__()}, not on {dl_device}."
        raise BufferError(message("device array", what, fix))
    if array._device.backend != "cuda":
        raise BufferError(message("device array", "Vulkan's memory cannot be shared.", fix))
    if stream is not None and (not isinstance(stream, int) or stream < -1):
        raise error(f"the stream cannot be {stream!r}.", "pass its handle, as an integer.")
    shared = array._scratch(array._order) if copy else array
    share(shared)
    if copy:
        shared.copy_to_device(array)
    if stream not in (None, -1, DEFAULT_STREAM, LEGACY_STREAM):
        array._device.order_streams(DEFAULT_STREAM, stream)
    return dlpack.export(shared._device_view, max_version, bool(copy))
