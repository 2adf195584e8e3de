"""`DeviceArray`, whose methods hand their work to one module for each job.

`_copying` moves items, `_layouts` makes views, and `_sharing` hands the memory to other libraries.
The last two load on first use. `_creation` and `_borrowing` make the arrays.
"""

# To a type checker, `DeviceArray` overrides NumPy's members with narrower ones. See `_Base`.
# mypy: disable-error-code="override, misc"

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex

import numpy as np

from warmjit._base.native import DeviceArrayBase
from warmjit._driver.runtime import devices, streams, views
from warmjit._driver.runtime.device import Device
from warmjit._driver.runtime.lifetimes import Handle
from warmjit._driver.runtime.streams import Stream
from warmjit._driver.runtime.views import OWN_READER, DeviceView, HostArray
from warmjit.gpu import _copying

if TYPE_CHECKING:
    from ctypes import c_void_p

    from numpy.typing import ArrayLike, DTypeLike, NDArray

    from warmjit.gpu._layouts import Flags
    from warmjit.gpu._sharing import DevicePointer

    #: What may stand between the commas of a subscript.
    Index = SupportsIndex | slice | EllipsisType | None

    # A kernel takes a device array for a parameter that is annotated as a NumPy array. A type
    # checker allows that only for a subclass.
    class _Base(DeviceArrayBase, np.ndarray[Any, np.dtype[Any]]):
        """The base of `DeviceArray` as type checkers see it."""

else:
    _Base = DeviceArrayBase

Shape = tuple[int, ...]


class DeviceArray(_Base):
    """An array in a GPU's memory. Make one with `gpu.to_device` or `gpu.device_array`.

    Kernels take it without a copy. On CUDA, so do other libraries, through DLPack or the CUDA array
    interface. Its memory is freed once the array and its views are dropped, and no queued work or
    graph uses it.

    Type checkers take it for a NumPy array, so that it fits a kernel's annotations. It is not one,
    and has only the members that are listed here.

    Attributes:
        stream: The stream that the array was made or bound with, or 0. Work that names no stream
            goes to the default one, which follows that stream too.
    """

    stream: Stream | int = 0

    def __init__(
        self, device: Device, memory: Handle, address: int, shape: Shape, strides: Shape, dtype: Any
    ) -> None:
        self._device = device
        self._memory = memory
        # A `ViewFields` tuple, which the C extension reads too. It can be set only once.
        self._view = (address, shape, strides, dtype, device.number)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of items along each axis."""
        shape: Shape = self._view[1]
        return shape

    @property
    def strides(self) -> tuple[int, ...]:
        """The distance in bytes between neighbouring items along each axis."""
        strides: Shape = self._view[2]
        return strides

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of the items."""
        dtype: np.dtype[Any] = self._view[3]
        return dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of items."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the items take, not counting any gaps between them."""
        return self.size * self.dtype.itemsize

    @property
    def alloc_size(self) -> int:
        """The bytes from the lowest item to the end of the highest, gaps included."""
        view = self._device_view
        return view.high - view.low if view.size else 0

    @property
    def flags(self) -> Flags:
        """The keys "C_CONTIGUOUS" and "F_CONTIGUOUS", which are lower-case attributes too."""
        from warmjit.gpu._layouts import Flags

        return Flags(C_CONTIGUOUS=self.is_c_contiguous(), F_CONTIGUOUS=self.is_f_contiguous())

    def is_c_contiguous(self) -> bool:
        """Whether the items lie in C order, without gaps."""
        return not self.size or views.is_compact(self, "C")

    def is_f_contiguous(self) -> bool:
        """Whether the items lie in Fortran order, without gaps."""
        return not self.size or views.is_compact(self, "F")

    def __len__(self) -> int:
        """Return the number of items along the first axis."""
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __getitem__(self, key: Index | tuple[Index, ...] | str) -> Any:
        """Return a view, selected by integers, slices, `...` and `None`, or by a field's name.

        An integer on every axis gives a number as a NumPy scalar on the host, and a record as a
        view with no axes.
        """
        from warmjit.gpu import _layouts

        part = _layouts.select(self, key)
        keeps_view = part.ndim or part.dtype.names or _layouts.has_ellipsis(key)
        return part if keeps_view else part.copy_to_host()[()]

    def __setitem__(
        self, key: Index | tuple[Index, ...] | str, value: ArrayLike | DeviceArray
    ) -> None:
        """Assign to the selected items, after earlier launches.

        `value` is a number, a host array or a device array, and broadcasts to the selection.
        """
        from warmjit.gpu import _layouts

        _copying.assign(_layouts.select(self, key), value)

    def __iter__(self) -> Iterator[Any]:
        """Iterate over views along the first axis or, for a vector of numbers, over a host copy."""
        has_views = self.ndim > 1 or self.dtype.names
        return (self[n] for n in range(len(self))) if has_views else iter(self.copy_to_host())

    def reshape(self, *newshape: Any, order: Literal["C", "F", "A"] = "C") -> DeviceArray:
        """Return a view with another shape, as in NumPy. One that would need a copy is refused."""
        from warmjit.gpu import _layouts

        return _layouts.reshape(self, newshape[0] if len(newshape) == 1 else newshape, order)

    def ravel(
        self, order: Literal["C", "F", "A"] = "C", stream: Stream | int | None = 0
    ) -> DeviceArray:
        """Return a view with one axis, as `reshape(-1)` does, and bound to `stream` if given."""
        return self.reshape(self.size, order=order)._bound_to(stream)

    def squeeze(
        self, axis: int | Sequence[int] | None = None, stream: Stream | int | None = 0
    ) -> DeviceArray:
        """Return a view without the given axes of extent 1, or without all of those."""
        from warmjit.gpu import _layouts

        return _layouts.squeeze(self, axis)._bound_to(stream)

    def view(self, dtype: DTypeLike) -> DeviceArray:
        """Return a view that reads the same bytes as another dtype.

        For items of another size, the last axis must have no gaps, and its extent changes.
        """
        from warmjit.gpu import _layouts

        return _layouts.reinterpret(self, dtype)

    def split(self, section: int, stream: Stream | int | None = 0) -> Iterator[DeviceArray]:
        """Iterate over a vector in views of `section` items. The last may have fewer."""
        from warmjit.gpu import _layouts

        return (self[part]._bound_to(stream) for part in _layouts.sections(self.shape, section))

    def transpose(self, axes: Sequence[int] | None = None) -> DeviceArray:
        """Return a copy in C order, with the axes reversed or in the order of `axes`.

        This is numba.cuda's meaning, and not NumPy's. If no axis moves, it gives the array itself.
        """
        from warmjit.gpu import _layouts

        return _layouts.transpose(self, axes)

    @property
    def T(self) -> DeviceArray:
        """The result of `transpose()`, which is a copy."""
        return self.transpose()

    def bind(self, stream: Stream | int | None = 0) -> DeviceArray:
        """Return a view of the whole array, whose attribute `stream` is the given one."""
        whole = self._subview(0, self.shape, self.strides, self.dtype)
        whole.stream = 0
        return whole._bound_to(stream)

    def copy_to_device(self, ary: ArrayLike | DeviceArray, stream: Stream | int | None = 0) -> None:
        """Overwrite this array with `ary`, after earlier work on `stream`.

        `ary` is a NumPy array, or an array on the same GPU. It must have the same dtype, and the
        same shape apart from axes of extent 1. A NumPy array has been read when this returns,
        unless it is pinned and a stream is given. In that case, leave it unchanged until the stream
        has made the copy.
        """
        _copying.copy_in(self, ary, streams.from_user(stream))

    def copy_to_host(
        self, ary: NDArray[Any] | None = None, stream: Stream | int | None = 0
    ) -> NDArray[Any]:
        """Return the contents as a NumPy array, after earlier work on `stream`.

        They are written to `ary` if that is given, which must fit as for `copy_to_device`. On CUDA,
        with a stream and a pinned `ary` of the same layout, this returns at once: synchronize the
        stream before you read `ary`.
        """
        queue = streams.from_user(stream)
        if ary is None:
            ary = np.empty(self.shape, self.dtype, self._order)
        _copying.copy_out(ary, self, queue)
        return ary

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        """Return a copy on the host, as `np.asarray` asks for."""
        if copy is False:
            raise ValueError("a device array cannot become a host array without a copy")
        return self.copy_to_host().astype(dtype or self.dtype, copy=False)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """The description by which other CUDA libraries share this memory.

        Reading it waits for earlier launches. An array on Vulkan has no such attribute.
        """
        from warmjit.gpu import _sharing

        return _sharing.interface_of(self)

    @property
    def gpu_data(self) -> DevicePointer:
        """The address of the first item on CUDA, as `device_pointer` and `device_ctypes_pointer`.

        The memory then counts as shared with another library.
        """
        from warmjit.gpu import _sharing

        return _sharing.pointer_to(self)

    @property
    def device_ctypes_pointer(self) -> c_void_p:
        """The address of `gpu_data`, for a function that is called through ctypes."""
        return self.gpu_data.device_ctypes_pointer

    def __dlpack_device__(self) -> tuple[int, int]:
        """Return DLPack's number for the kind of device, and the device's index."""
        from warmjit._driver.runtime import dlpack

        return dlpack.CUDA if self._device.backend == "cuda" else dlpack.VULKAN, self._device.index

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Return a DLPack capsule that shares this memory, as another library's `from_dlpack` asks.

        Work that is then queued on `stream` sees the results of all earlier launches. An array on
        Vulkan can only be copied to the CPU, and otherwise raises `BufferError`.
        """
        from warmjit.gpu import _sharing

        return _sharing.capsule_of(self, stream, max_version, dl_device, copy)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy or a pickle gets the contents, and memory of its own.
        return _unpickle, (self.copy_to_host(),)

    def __repr__(self) -> str:
        return f"<device array of shape {self.shape} and dtype {self.dtype}>"

    @property
    def _address(self) -> int:
        address: int = self._view[0]
        return address

    @property
    def _device_view(self) -> DeviceView:
        return views.read(self, OWN_READER)

    @property
    def _order(self) -> Literal["C", "F"]:
        return "F" if views.is_column_major(self) else "C"

    def _subview(self, offset: int, shape: Shape, strides: Shape, dtype: Any) -> DeviceArray:
        """Return another array over the same memory, which starts `offset` bytes after this one."""
        self._device.check()
        address = self._address + (offset if 0 not in shape else 0)
        part = DeviceArray(self._device, self._memory, address, shape, strides, dtype)
        part.stream = self.stream
        return part

    def _bound_to(self, stream: Stream | int | None) -> DeviceArray:
        """Give a new array its `stream`, if one is named, and return the array."""
        if given := streams.from_user(stream):
            streams.check_device(given, self._device)
            self.stream = given
        return self

    def _scratch(self, order: str = "C") -> DeviceArray:
        """Return a new, compact array with the same shape, dtype and device."""
        strides = views.strides_of(self.shape, self.dtype, order)
        memory = self._device.allocate(self.nbytes)
        return DeviceArray(self._device, memory, memory.value, self.shape, strides, self.dtype)


def _unpickle(host: HostArray) -> DeviceArray:
    """Return a copy of a compact host array, on the chosen device."""
    device = devices.current()
    memory = device.allocate(host.nbytes)
    strides = views.strides_of(host.shape, host.dtype, "F" if host.flags.fnc else "C")
    array = DeviceArray(device, memory, memory.value, host.shape, strides, host.dtype)
    array.copy_to_device(host)
    return array
