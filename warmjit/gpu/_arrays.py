"""Device arrays, and the functions that make them."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex

import numpy as np
from numpy.lib.stride_tricks import as_strided

from warmjit._base.errors import Refusal, message
from warmjit._base.native import DeviceArrayBase
from warmjit._driver.runtime import arguments, bindings, devices, recordings, streams, views
from warmjit._driver.runtime.device import Device
from warmjit._driver.runtime.lifetimes import Handle
from warmjit._driver.runtime.streams import Stream
from warmjit._driver.runtime.views import (
    DEFAULT_STREAM,
    LEGACY_STREAM,
    OWN_READER,
    DeviceView,
    HostArray,
    NotOnGpu,
)
from warmjit._program.vocabulary import bfloat16
from warmjit.gpu import _copying
from warmjit.gpu._copying import error

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    #: What may stand between the commas of a subscript.
    Index = SupportsIndex | slice | EllipsisType | None

Shape = tuple[int, ...]
_PASS_HOST = "pass a NumPy array. One that is on the GPU already can go to a kernel as it is."


class DeviceArray(DeviceArrayBase):
    """An array in a GPU's memory. Make one with `gpu.to_device` or `gpu.device_array`.

    Kernels take it without a copy. On CUDA, so do other libraries, through DLPack or the CUDA array
    interface. Its memory is freed once the array and its views are dropped, and no queued work or
    graph uses it.
    """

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

    def __len__(self) -> int:
        """Return the number of items along the first axis."""
        return len(self._layout_only())

    def __getitem__(self, key: Index | tuple[Index, ...]) -> Any:
        """Return a view of the same memory, selected by integers, slices, `...` and `None`.

        An integer on every axis gives that item instead, as a NumPy scalar on the host.
        """
        part = self._sliced(key)
        is_item = not part.ndim and all(each is not ... for each in _items(key))
        return part.copy_to_host()[()] if is_item else part

    def __setitem__(self, key: Index | tuple[Index, ...], value: ArrayLike | DeviceArray) -> None:
        """Assign to the selected items, after earlier launches.

        `value` is a number or host array that broadcasts to the selection, or a device array of the
        same shape and dtype.
        """
        part, value = self._sliced(key), _substitute_bound(value, None)
        if isinstance(_borrowed(value), DeviceView):
            part.copy_to_device(value)
            return
        try:
            shape = np.shape(np.asarray(value, self.dtype) if self.dtype.names else value)
            host = np.empty(shape, self.dtype)
            host[...] = value
            whole = np.broadcast_to(host, part.shape)
        except (TypeError, ValueError, OverflowError):
            what = f"this {type(value).__name__} does not fit in {part.shape} {self.dtype}."
            raise error(what, "assign one item, or an array that broadcasts to that.") from None
        if host.size == 1:
            _copying.fill(part, whole)
        else:
            part.copy_to_device(whole)

    def __iter__(self) -> Iterator[Any]:
        """Iterate over views along the first axis or, with only one axis, over a host copy."""
        return iter(self.copy_to_host()) if self.ndim < 2 else (self[n] for n in range(len(self)))

    def copy_to_device(self, ary: ArrayLike | DeviceArray, stream: Stream | int | None = 0) -> None:
        """Overwrite this array with `ary`, after earlier work on `stream`.

        `ary` is a NumPy array, or an array on the same GPU, and must have the same shape and dtype.
        A NumPy array has been read when this returns, unless it is pinned and a stream is given. In
        that case, leave it unchanged until the stream has made the copy.
        """
        queue = streams.from_user(stream)
        given = _substitute_bound(ary, queue)
        source = _borrowed(given)
        if isinstance(source, DeviceView):
            self._check_like(source)
            _copying.copy_on_device(self, source, queue)
        else:
            self._check_like(as_host(given) if isinstance(given, np.ndarray) else given)
            _copying.upload(self, given, queue)

    def copy_to_host(
        self, ary: NDArray[Any] | None = None, stream: Stream | int | None = 0
    ) -> NDArray[Any]:
        """Return the contents as a NumPy array, after earlier work on `stream`.

        They are written to `ary` if that is given, and it must have the same shape and dtype. On
        CUDA, with a stream and a pinned `ary` of the same layout, this returns at once: synchronize
        the stream before you read `ary`.
        """
        queue = streams.from_user(stream)
        if ary is None:
            ary = np.empty(self.shape, self.dtype, self._order)
        self._check_like(ary)
        if not ary.flags.writeable:
            raise error("the host array is read-only.", "pass a writable one, or none.")
        if bindings.BOUND and bindings.overlapping(ary):
            what = "an arena holds the host array, and would overwrite it with its own copy."
            raise error(what, "copy to another array, or release this one first.")
        _copying.download(ary, self, queue)
        self._device.check_indirect_launches()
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
        if self._device.backend != "cuda":
            raise AttributeError("an array on Vulkan has no __cuda_array_interface__")
        self._share()
        self._device.wait_for_stream(DEFAULT_STREAM)  # PyTorch does not read "stream".
        return {
            "data": (self._address if self.size else 0, False),
            "shape": self.shape,
            "strides": None if self._device_view.is_contiguous else self.strides,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
            "stream": LEGACY_STREAM,
            "version": 3,
        }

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
        from warmjit._driver.runtime import dlpack

        fix = "move it with copy_to_host."
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if dl_device[0] == dlpack.CPU and copy is not False:
                return dlpack.export(self.copy_to_host(), max_version, is_copy=True)
            what = f"it is on DLPack's device {self.__dlpack_device__()}, not on {dl_device}."
            raise BufferError(message("device array", what, fix))
        if self._device.backend != "cuda":
            raise BufferError(message("device array", "Vulkan's memory cannot be shared.", fix))
        if stream is not None and (not isinstance(stream, int) or stream < -1):
            raise error(f"the stream cannot be {stream!r}.", "pass its handle, as an integer.")
        array = empty_like(self) if copy else self
        array._share()
        if copy:
            array.copy_to_device(self)
        if stream not in (None, -1, DEFAULT_STREAM, LEGACY_STREAM):
            self._device.order_streams(DEFAULT_STREAM, stream)
        return dlpack.export(array._device_view, max_version, bool(copy))

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy or a pickle gets the contents, and memory of its own.
        return to_device, (self.copy_to_host(),)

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
        return DeviceArray(self._device, self._memory, address, shape, strides, dtype)

    def _scratch(self, order: str = "C") -> DeviceArray:
        """Return a new, compact array with the same shape, dtype and device."""
        return new_array(self.shape, self.dtype, order, self._device)

    def _layout_only(self) -> HostArray:
        """Return a host array with this shape and these strides. It must never be read."""
        return as_strided(np.empty(1, np.uint8), self.shape, self.strides)

    def _sliced(self, key: Any) -> DeviceArray:
        """Return the view for a subscript. NumPy works out the layout."""
        items = _items(key)
        for item in items:
            is_integer = isinstance(item, (int, np.integer)) and not isinstance(item, bool)
            if not (is_integer or item is None or item is ... or isinstance(item, slice)):
                what = f"it cannot be indexed with this {type(item).__name__}."
                raise error(what, "use integers and slices, or index a copy on the host.")
        whole = self._layout_only()
        part = whole[items if any(item is ... for item in items) else (*items, ...)]
        offset = (part.ctypes.data - whole.ctypes.data + 2**63) % 2**64 - 2**63
        return self._subview(offset, part.shape, part.strides, self.dtype)

    def _share(self) -> None:
        """Prepare the memory for being handed to another library."""
        self._device.check()
        recordings.refuse_during(None, "hand an array to another library")
        self._device.prepare_to_share()
        self._memory.share()

    def _check_like(self, other: object) -> None:
        is_array = isinstance(other, (np.ndarray, DeviceView))
        found: Any = other
        if not is_array or (found.shape, found.dtype) != (self.shape, self.dtype):
            given = f"{found.shape} {found.dtype}" if is_array else type(other).__name__
            what = f"a copy needs a NumPy array that is {self.shape} {self.dtype}, but got {given}."
            raise error(what, "give both the same shape and dtype.")


def _items(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _substitute_bound(source: Any, stream: Stream | None) -> Any:
    """Return the device copy of `source` if an arena holds it, and otherwise `source`."""
    if not bindings.BOUND or isinstance(source, tuple):
        return source
    used: dict[str, bindings.Binding] = {}
    try:
        found = bindings.resident("ary", source, used)
    except Refusal as refusal:
        raise error(refusal.what, refusal.fix) from None
    if used and (recording := recordings.current(stream)):
        recording.contents.bindings.setdefault(used["ary"], False)
    return found


def _borrowed(value: Any) -> Any:
    """Return a `DeviceView` for an array on a GPU, and anything else as it is."""
    try:
        return arguments.borrow(value)
    except NotOnGpu:
        return value
    except Refusal as refusal:
        raise error(refusal.what, refusal.fix) from None


def checked_layout(shape: Any, dtype: Any, order: Any) -> tuple[Shape, np.dtype[Any]]:
    """Check the layout that a user has asked for, and return its shape and dtype."""
    if not isinstance(order, str) or order not in ("C", "F"):
        raise error(f"the order cannot be {order!r}.", 'pass "C" or "F".')
    try:
        extents = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
        kind = views.bfloat16_dtype() if dtype is bfloat16 else np.dtype(dtype)
    except Refusal as refusal:
        raise error(refusal.what, refusal.fix) from None
    except TypeError as reason:
        raise error(f"{reason}.", "pass a shape of integers, and a NumPy dtype.") from None
    if kind.hasobject or min(extents, default=0) < 0:
        what = f"there can be no device array of shape {extents} and dtype {kind}."
        raise error(what, "pass extents of 0 or more, and a dtype of numbers.")
    return extents, kind


def new_array(
    shape: Any, dtype: Any, order: str, device: Device | None, stream: Stream | None = None
) -> DeviceArray:
    """Allocate a compact array: on `device`, or else on the stream's, or else on the chosen one."""
    extents, kind = checked_layout(shape, dtype, order)
    if device is None:
        number = streams.device_of(stream)
        device = devices.current() if number is None else devices.numbered(number)
    size = math.prod(extents)
    # With one long axis or none, the two orders are the same.
    order = order if sum(n > 1 for n in extents) > 1 and size else "C"
    streams.check_device(stream, device)
    memory = device.allocate(size * kind.itemsize)
    strides = views.strides_of(extents, kind, order)
    return DeviceArray(device, memory, memory.value, extents, strides, kind)


def empty_like(model: Any, stream: Stream | None = None) -> DeviceArray:
    """Allocate an array with the shape, dtype and order of `model`, and on its GPU if any."""
    found = _borrowed(model)
    found = found if isinstance(found, DeviceView) else as_host(model)
    number = found.device if isinstance(found, DeviceView) else None
    device = None if number is None else devices.numbered(number)
    order = "F" if views.is_column_major(found) else "C"
    return new_array(found.shape, found.dtype, order, device, stream)


def device_array(
    shape: SupportsIndex | Iterable[SupportsIndex],
    dtype: DTypeLike = np.float64,
    *,
    order: Literal["C", "F"] = "C",
    stream: Stream | int | None = 0,
) -> DeviceArray:
    """Return a new, uninitialized array on the GPU.

    `order` is "C" for row-major or "F" for column-major. The array is on the device of `stream`, or
    else on the one that `gpu.use` has chosen.
    """
    return new_array(shape, dtype, order, None, streams.from_user(stream))


def device_array_like(ary: ArrayLike | DeviceArray, stream: Stream | int | None = 0) -> DeviceArray:
    """Return a new, uninitialized device array with the shape, dtype and order of `ary`.

    `ary` can be on the host or on a GPU, and can belong to another library. If it is on a GPU, the
    new array is on the same one.
    """
    return empty_like(ary, streams.from_user(stream))


def to_device(obj: ArrayLike | DeviceArray, stream: Stream | int | None = 0) -> DeviceArray:
    """Return a copy of a host array on the GPU.

    `obj` is anything that `np.asarray` takes, except for a masked array. The copy is in Fortran
    order if `obj` is, and otherwise in C order. It is made on `stream`, as by
    `DeviceArray.copy_to_device`.
    """
    queue = streams.from_user(stream)
    bound = _substitute_bound(obj, queue)
    source = as_host(obj) if bound is obj else bound
    array = empty_like(source, queue)
    array.copy_to_device(source, stream)
    return array


def as_host(value: Any) -> HostArray:
    """Return a value as a NumPy array, or raise `DeviceError`."""
    if hasattr(type(value), "mask") and isinstance(value, np.ndarray):
        raise error("a masked array would lose its mask.", "pass its data and its mask.")
    try:
        host = np.asarray(value)
    except (TypeError, ValueError) as reason:
        raise error(f"this is not an array on the host: {reason}", _PASS_HOST) from None
    if host.dtype == object and not host.ndim:
        raise error(f"this {type(value).__name__} is not an array on the host.", _PASS_HOST)
    return host
