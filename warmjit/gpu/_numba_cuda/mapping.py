"""Mapped and managed arrays: NumPy arrays that a kernel on CUDA uses in place."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

import numpy as np

from warmjit._driver.runtime import streams
from warmjit._driver.runtime.device import Device
from warmjit._driver.runtime.lifetimes import Handle
from warmjit._driver.runtime.streams import Stream
from warmjit._driver.runtime.views import HostArray, MappedBase, ViewFields
from warmjit.gpu import _copying, _pinned
from warmjit.gpu._arrays import DeviceArray
from warmjit.gpu._creation import Layout, checked_layout, described, device_for, layout_like

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    from warmjit._driver.cuda.device import CudaDevice
    from warmjit.gpu._creation import Integers


class _Mapping(NamedTuple):
    """A range of host memory, and where a GPU finds it."""

    start: int
    size: int
    #: What keeps the range mapped. It is None on Vulkan, where launches copy the memory.
    memory: Handle | None
    #: What to add to an address on the host, to get the address on the GPU.
    shift: int


class MappedArray(MappedBase):
    """A NumPy array from `gpu.mapped_array` or `gpu.managed_array`, or a view of one.

    On CUDA a kernel uses it in place, and the launch does not wait: synchronize before the host
    reads or writes it. On Vulkan, and after a shutdown, a launch copies it like any host array.

    Attributes:
        stream: The stream that the array was made with, or 0.
    """

    stream: Stream | int = 0
    _mapping: _Mapping | None = None

    def __array_finalize__(self, source: Any) -> None:
        mapping = getattr(source, "_mapping", None)
        if mapping and self.base is not None:
            if mapping.start <= self.ctypes.data < mapping.start + mapping.size:
                self._mapping, self._is_mapped, self.stream = mapping, True, source.stream

    def __array_wrap__(self, result: Any, context: Any = None, return_scalar: bool = False) -> Any:
        # The result of arithmetic is in ordinary memory, unless it was written in place.
        if isinstance(result, MappedArray) and result._is_mapped:
            return result
        return result[()] if return_scalar else np.asarray(result)

    def copy_to_host(
        self, ary: NDArray[Any] | None = None, stream: Stream | int | None = 0
    ) -> NDArray[Any]:
        """Return the contents in ordinary memory or in `ary`, as a device array's method does."""
        if self._view:
            return self._on_device().copy_to_host(ary, stream)
        streams.from_user(stream)
        if ary is None:
            return np.array(self)
        _copying.check_fit(self, ary)
        ary[...] = self.reshape(ary.shape)
        return ary

    def copy_to_device(self, ary: ArrayLike | DeviceArray, stream: Stream | int | None = 0) -> None:
        """Overwrite this array after earlier work. With no stream, it is done when this returns."""
        queue = streams.from_user(stream)
        if not self.flags.writeable:
            raise _copying.error("this mapped array is read-only.", "copy to a writable one.")
        if self._view:
            target = self._on_device()
            target.copy_to_device(ary, queue)
            if not (queue or target._device.recordings):
                target._device.wait_for_stream(0)
            return
        source = ary.copy_to_host() if isinstance(ary, DeviceArray) else ary
        _copying.check_fit(self, source)
        self[...] = np.reshape(source, self.shape)

    def split(self, section: int, stream: Stream | int | None = 0) -> Iterator[MappedArray]:
        """Iterate over a vector in views of `section` items. The last may have fewer."""
        from warmjit.gpu import _layouts

        bound = streams.from_user(stream) or self.stream
        for part in _layouts.sections(self.shape, section):
            view = cast(MappedArray, self[part])
            view.stream = bound
            yield view

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """The description by which other CUDA libraries share this memory."""
        if not self._view:
            raise AttributeError("this array is not in memory that is mapped on CUDA")
        return self._on_device().__cuda_array_interface__

    @property
    def _view(self) -> ViewFields | None:
        mapping = self._mapping
        if not (mapping and mapping.memory and mapping.memory.device.is_open):
            return None
        address, number = self.ctypes.data + mapping.shift, mapping.memory.device.number
        return address, self.shape, self.strides, self.dtype, number

    def _on_device(self) -> DeviceArray:
        """Return the device array over the same memory, which must be mapped on CUDA."""
        memory, view = self._mapping and self._mapping.memory, self._view
        assert memory and view
        array = DeviceArray(memory.device, memory, *view[:4])
        array.stream = self.stream
        return array


def _as_mapped(host: HostArray, mapping: _Mapping, stream: Stream | None) -> MappedArray:
    array = host.view(MappedArray)
    array._mapping, array._is_mapped, array.stream = mapping, True, stream or 0
    return array


def _shift(device: Device, start: int) -> int:
    """Return what to add to an address in pinned memory, to get the address on a CUDA device."""
    return cast("CudaDevice", device).address_of_pinned(start) - start


def _new_mapped(layout: Layout, given: Stream | int | None) -> MappedArray:
    stream = streams.from_user(given)
    device = device_for(stream)
    streams.check_device(stream, device)
    host, pin = _pinned.allocate(layout, device)
    start, is_cuda = host.ctypes.data - layout.offset, device.backend == "cuda"
    shift = _shift(device, start) if is_cuda else 0
    return _as_mapped(host, _Mapping(start, pin.size, pin if is_cuda else None, shift), stream)


def mapped_array(
    shape: Integers,
    dtype: DTypeLike = np.float64,
    strides: Integers | None = None,
    order: Literal["C", "F"] = "C",
    stream: Stream | int | None = 0,
    portable: bool = False,
    wc: bool = False,
) -> MappedArray:
    """Return a new, uninitialized `MappedArray` in pinned host memory, which kernels can reach.

    The layout is as for `device_array`. `portable` and `wc` are accepted, and have no effect.
    """
    return _new_mapped(checked_layout(shape, dtype, strides, order), stream)


def mapped_array_like(
    ary: ArrayLike, stream: Stream | int | None = 0, portable: bool = False, wc: bool = False
) -> MappedArray:
    """Return a `mapped_array` with the shape, dtype and order of a host or device array."""
    return _new_mapped(layout_like(described(ary)), stream)


def managed_array(
    shape: Integers,
    dtype: DTypeLike = np.float64,
    strides: Integers | None = None,
    order: Literal["C", "F"] = "C",
    stream: Stream | int | None = 0,
    attach_global: bool = True,
) -> MappedArray:
    """Return a new, uninitialized `MappedArray` whose pages CUDA moves to whichever side uses them.

    With `attach_global=False`, only a GPU that can use managed memory while the host does may
    touch the array.
    """
    layout, queue = checked_layout(shape, dtype, strides, order), streams.from_user(stream)
    device = device_for(queue)
    if device.backend != "cuda":
        return _new_mapped(layout, queue)
    streams.check_device(queue, device)
    memory = cast("CudaDevice", device).allocate_managed(layout.size, bool(attach_global))
    host = _pinned.array_at(memory.value, layout, memory)
    return _as_mapped(host, _Mapping(memory.value, layout.size or 1, memory, 0), queue)


@contextlib.contextmanager
def mapped(*arylist: NDArray[Any], stream: Stream | int | None = 0) -> Iterator[Any]:
    """Return a context manager that gives a device array over each contiguous NumPy array.

    For several arrays it gives a list. The end of the block waits for the GPU. On Vulkan it gives
    a `MappedArray` for each, which launches copy.
    """
    queue = streams.from_user(stream)
    device = device_for(queue)
    streams.check_device(queue, device)
    for each in arylist:
        if isinstance(each, np.ndarray) and not each.flags.writeable:
            raise _copying.error("a read-only array cannot be mapped.", "copy it with to_device.")
    with _pinned.pinning_all(arylist, device) as pins:
        arrays = [_over(*pair, device, queue) for pair in zip(arylist, pins, strict=True)]
        yield arrays[0] if len(arrays) == 1 else arrays


def _over(
    given: HostArray, pin: Handle | None, device: Device, stream: Stream | None
) -> DeviceArray | MappedArray:
    """Return the array by which kernels use a pinned one."""
    host = _copying.as_host(given)
    start, dtype = host.ctypes.data, _copying.checked_dtype(host.dtype)
    if device.backend != "cuda":
        return _as_mapped(host, _Mapping(start, host.nbytes, None, 0), stream)
    memory = pin or device.allocate(0)
    address = start + _shift(device, start) if pin else memory.value
    return DeviceArray(device, memory, address, host.shape, host.strides, dtype)._bound_to(stream)
