"""The functions that allocate device arrays, and the layouts that they give them."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, SupportsIndex

import numpy as np

from warmjit._base.errors import DeviceTypeError, DeviceValueError
from warmjit._driver.runtime import devices, streams, views
from warmjit._driver.runtime.device import Device
from warmjit._driver.runtime.streams import Stream
from warmjit._driver.runtime.views import DeviceView, HostArray
from warmjit.gpu import _copying
from warmjit.gpu._arrays import DeviceArray, Shape
from warmjit.gpu._copying import error

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    #: A shape or strides, as a user may give them.
    Integers = SupportsIndex | Iterable[SupportsIndex]


class Layout(NamedTuple):
    """The arrangement of an array that is to be allocated. Strides count bytes."""

    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]

    @property
    def offset(self) -> int:
        """The bytes that lie before the first item, because of negative strides."""
        return -sum(min(reach, 0) for reach in self._reaches())

    @property
    def size(self) -> int:
        """The bytes to allocate."""
        return 0 if 0 in self.shape else sum(map(abs, self._reaches())) + self.dtype.itemsize

    def _reaches(self) -> list[int]:
        pairs = zip(self.shape, self.strides, strict=True)
        return [] if 0 in self.shape else [(extent - 1) * stride for extent, stride in pairs]


def checked_layout(shape: Any, dtype: Any, strides: Any, order: Any) -> Layout:
    """Check the layout that a user has asked for. With no strides, it is compact in `order`."""
    if not isinstance(order, str) or order not in ("C", "F"):
        raise error(f"the order cannot be {order!r}.", 'pass "C" or "F".', DeviceValueError)
    extents, kind = _integers(shape, "shape"), _copying.checked_dtype(dtype)
    if min(extents, default=0) < 0:
        what = f"there can be no device array of shape {extents}."
        raise error(what, "pass extents of 0 or more.", DeviceValueError)
    steps = () if strides is None else _integers(strides, "strides")
    if not steps:
        # With one long axis or none, the two orders are the same.
        order = order if sum(n > 1 for n in extents) > 1 and 0 not in extents else "C"
        steps = views.strides_of(extents, kind, order)
    if len(steps) != len(extents):
        what = f"the strides {steps} do not suit the shape {extents}."
        raise error(what, "pass one stride for each axis, or none.", DeviceValueError)
    return Layout(extents + kind.shape, steps + views.strides_of(kind.shape, kind.base), kind.base)


def _integers(given: Any, role: str) -> Shape:
    try:
        return tuple(map(operator.index, given if np.iterable(given) else (given,)))
    except TypeError:
        fix = "pass an integer, or a tuple of integers."
        raise error(f"the {role} cannot be {given!r}.", fix, DeviceTypeError) from None


def described(model: Any) -> HostArray | DeviceView:
    """Return an object with the layout of an array, whether that is on the host or on a GPU."""
    found = _copying.borrowed(model)
    return found if isinstance(found, DeviceView) else _copying.as_host(model)


def layout_like(model: HostArray | DeviceView) -> Layout:
    """Return a compact layout whose axes nest as those of `model` do, as `np.empty_like` does."""
    shape, order = model.shape, views.order_of(model)
    if order or 0 in shape:
        return checked_layout(shape, model.dtype, None, order or "C")
    strides, step = [0] * len(shape), model.dtype.itemsize
    for axis in sorted(range(len(shape)), key=lambda axis: (abs(model.strides[axis]), -axis)):
        strides[axis], step = step, step * shape[axis]
    return checked_layout(shape, model.dtype, strides, "C")


def allocate(layout: Layout, device: Device | None, stream: Stream | None) -> DeviceArray:
    """Allocate an array: on `device`, or else on the stream's, or else on the chosen one."""
    device = device or device_for(stream)
    streams.check_device(stream, device)
    memory = device.allocate(layout.size)
    array = DeviceArray(device, memory, memory.value + layout.offset, *layout)
    array.stream = stream or 0
    return array


def device_for(stream: Stream | None) -> Device:
    """Return the device of a stream or of this thread's recording, or else the chosen one."""
    number = streams.device_of(stream)
    return devices.current() if number is None else devices.numbered(number)


def new_array(shape: Any, dtype: Any, order: str, device: Device) -> DeviceArray:
    """Allocate a compact array on a device."""
    return allocate(checked_layout(shape, dtype, None, order), device, None)


def _device_of(model: HostArray | DeviceView) -> Device | None:
    number = model.device if isinstance(model, DeviceView) else None
    return None if number is None else devices.numbered(number)


def device_array(
    shape: Integers,
    dtype: DTypeLike = np.float64,
    strides: Integers | None = None,
    order: Literal["C", "F"] = "C",
    stream: Stream | int | None = 0,
) -> DeviceArray:
    """Return a new, uninitialized array on the GPU.

    It has the given `strides`, in bytes. Without those it has no gaps, and `order` is "C" for
    row-major or "F" for column-major. The array is on the device of `stream`, or else on the one
    that `gpu.use` has chosen.
    """
    return allocate(checked_layout(shape, dtype, strides, order), None, streams.from_user(stream))


def device_array_like(ary: ArrayLike | DeviceArray, stream: Stream | int | None = 0) -> DeviceArray:
    """Return a new, uninitialized device array with the shape, dtype and order of `ary`.

    `ary` can be on the host or on a GPU, and can belong to another library. If it is on a GPU, the
    new array is on the same one.
    """
    model = described(ary)
    return allocate(layout_like(model), _device_of(model), streams.from_user(stream))


def to_device(
    obj: ArrayLike | DeviceArray,
    stream: Stream | int | None = 0,
    copy: bool = True,
    to: DeviceArray | None = None,
) -> DeviceArray:
    """Return a copy of a host array on the GPU. An array that is on a GPU already is not copied.

    `obj` is anything that `np.asarray` takes, except for a masked array. The copy is in Fortran
    order if `obj` is, and otherwise in C order. It is made on `stream`, as by
    `DeviceArray.copy_to_device`.

    With `to`, that array is overwritten and returned. With `copy=False`, no items are copied.
    """
    queue = streams.from_user(stream)
    if to is not None:
        if not isinstance(to, (DeviceArray, views.MappedBase)):
            fix = "pass a device array. gpu.as_cuda_array makes one of another library's."
            raise error(f"`to` cannot be this {type(to).__name__}.", fix, DeviceTypeError)
        if copy:
            to.copy_to_device(obj, queue)
        return to
    if (resident := _on_gpu(obj)) is not None:
        return resident
    bound = _copying.substitute_bound(obj, queue)
    source = _copying.as_host(obj) if bound is obj else bound._device_view
    order = "F" if views.is_column_major(source) else "C"
    layout = checked_layout(source.shape, source.dtype, None, order)
    array = allocate(layout, _device_of(source), queue)
    if copy:
        array.copy_to_device(source, queue)
    return array


def _on_gpu(obj: Any) -> DeviceArray | None:
    """Return an array that a GPU can use in place as a device array, and None for anything else."""
    if isinstance(obj, DeviceArray) or (isinstance(obj, views.MappedBase) and obj._is_mapped):
        return obj  # type: ignore[return-value]
    if isinstance(obj, (np.ndarray, np.generic, list, tuple, int, float)):
        return None
    from warmjit.gpu import _borrowing

    return _borrowing.wrap(obj, sync=True)
