"""Works out the views of a device array: its slices, fields, other shapes and other dtypes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided

from warmjit._base.errors import DeviceNotImplementedError, DeviceValueError
from warmjit._driver.runtime import views
from warmjit.gpu._copying import checked_dtype, error

if TYPE_CHECKING:
    from warmjit.gpu._arrays import DeviceArray, Shape


class Flags(dict[str, bool]):
    """An array's flags, which numba.cuda reads as keys and NumPy's users as attributes."""

    @property
    def c_contiguous(self) -> bool:
        """Whether the items lie in C order, without gaps."""
        return self["C_CONTIGUOUS"]

    @property
    def f_contiguous(self) -> bool:
        """Whether the items lie in Fortran order, without gaps."""
        return self["F_CONTIGUOUS"]


def has_ellipsis(key: Any) -> bool:
    """Whether a subscript has `...` in it."""
    return any(item is ... for item in _items(key))


def select(array: DeviceArray, key: Any) -> DeviceArray:
    """Return the view for a subscript. NumPy works out the layout."""
    if isinstance(key, str) and array.dtype.names:
        return _field(array, key)
    items = _items(key)
    for item in items:
        is_integer = isinstance(item, (int, np.integer)) and not isinstance(item, bool)
        if not (is_integer or item is None or item is ... or isinstance(item, slice)):
            what = f"it cannot be indexed with this {type(item).__name__}."
            raise error(what, "use integers and slices, or index a copy on the host.")
    whole = as_strided(np.empty(1, np.uint8), array.shape, array.strides)  # It is never read.
    part = whole[items if has_ellipsis(key) else (*items, ...)]
    offset = (part.ctypes.data - whole.ctypes.data + 2**63) % 2**64 - 2**63
    return array._subview(offset, part.shape, part.strides, array.dtype)


def _items(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _field(array: DeviceArray, name: str) -> DeviceArray:
    """Return one field of an array of records. A field that is an array adds its axes."""
    fields: Any = array.dtype.fields
    if name not in fields:
        fix = f"choose among: {', '.join(fields)}."
        raise error(f"its records have no field {name!r}.", fix, DeviceValueError)
    dtype, offset = fields[name][:2]
    inner = views.strides_of(dtype.shape, dtype.base)
    return array._subview(offset, array.shape + dtype.shape, array.strides + inner, dtype.base)


def reshape(array: DeviceArray, wanted: Any, order: Any) -> DeviceArray:
    """Return a view with another shape, whose items come in the same C or Fortran order."""
    if not isinstance(order, str) or order not in ("C", "F", "A"):
        raise error(f"the order cannot be {order!r}.", 'pass "C", "F" or "A".', DeviceValueError)
    order = array._order if order == "A" else order
    try:
        shape = np.broadcast_to(False, array.size).reshape(wanted).shape
    except (TypeError, ValueError):
        what = f"an array of shape {array.shape} cannot get the shape {wanted!r}."
        fix = f"pass integers whose product is {array.size}. One of them may be -1."
        raise error(what, fix, DeviceValueError) from None
    if not array.size:
        return array._subview(0, shape, views.strides_of(shape, array.dtype, order), array.dtype)
    strides = _strides_for(array, shape, -1 if order == "C" else 1)
    if strides is None:
        what = f"with its strides {array.strides}, the shape {shape} would need a copy."
        fix = f'assign it to a gpu.device_array with order="{order}", and reshape that.'
        raise error(what, fix, DeviceNotImplementedError)
    return array._subview(0, shape, strides, array.dtype)


def _strides_for(array: DeviceArray, shape: Shape, step: int) -> Shape | None:
    """Return the strides that give a non-empty array another shape, or None if there are none.

    Slicing a shape by `step` puts its innermost axis first. The old axes are merged into runs of
    evenly spaced items, and each new axis must lie within one run.
    """
    runs: list[tuple[int, int]] = []
    for extent, stride in zip(array.shape[::step], array.strides[::step], strict=True):
        if runs and runs[-1][0] * runs[-1][1] == stride:
            runs[-1] = runs[-1][0] * extent, runs[-1][1]
        elif extent != 1:
            runs.append((extent, stride))
    strides, left, stride = [], 1, array.dtype.itemsize
    for extent in shape[::step]:
        if left == 1 and extent != 1:
            left, stride = runs.pop(0)
        if left % extent:
            return None
        strides.append(stride)
        left, stride = left // extent, stride * extent
    return tuple(strides[::step])


def squeeze(array: DeviceArray, axis: Any) -> DeviceArray:
    """Return a view without some axes of extent 1 or, with None, without all of those."""
    units = {index for index, extent in enumerate(array.shape) if extent == 1}
    dropped = units if axis is None else {*_axes(array, axis)}
    if not dropped <= units:
        what = f"axis {min(dropped - units)} of the shape {array.shape} cannot be squeezed out."
        raise error(what, "name only axes of extent 1.", DeviceValueError)
    return _with_axes(array, [index for index in range(array.ndim) if index not in dropped])


def transpose(array: DeviceArray, axes: Any) -> DeviceArray:
    """Return a copy in C order with the axes rearranged, or the array itself if none moves."""
    unmoved = tuple(range(array.ndim))
    order = unmoved[::-1] if axes is None else _axes(array, axes)
    if len(order) != array.ndim:
        what = f"the axes {axes!r} do not suit the shape {array.shape}."
        raise error(what, "name each axis once.", DeviceValueError)
    if order == unmoved:
        return array
    view = _with_axes(array, order)
    result = view._scratch()
    result.copy_to_device(view)
    result.stream = array.stream
    return result


def _axes(array: DeviceArray, given: Any) -> Shape:
    """Return some distinct axes of an array, counted from the first."""
    try:
        return tuple(normalize_axis_tuple(given, array.ndim))
    except (TypeError, ValueError):
        what = f"the axes {given!r} do not suit the shape {array.shape}."
        raise error(what, "name only axes that it has, and none twice.", DeviceValueError) from None


def _with_axes(array: DeviceArray, axes: Sequence[int]) -> DeviceArray:
    shape, strides = (tuple(each[axis] for axis in axes) for each in (array.shape, array.strides))
    return array._subview(0, shape, strides, array.dtype)


def reinterpret(array: DeviceArray, given: Any) -> DeviceArray:
    """Return a view that reads an array's bytes as another dtype."""
    dtype, shape, strides = checked_dtype(given), array.shape, array.strides
    old, new = array.dtype.itemsize, dtype.itemsize
    if old != new:
        is_dense = shape and (strides[-1] == old or shape[-1] == 1 or not array.size)
        if not (is_dense and new) or shape[-1] * old % new:
            what = f"{shape} {array.dtype} with the strides {strides} cannot be read as {dtype}."
            fix = f"give it a last axis that has no gaps, and a multiple of {new} bytes."
            raise error(what, fix, DeviceValueError)
        shape, strides = (*shape[:-1], shape[-1] * old // new), (*strides[:-1], new)
    inner = views.strides_of(dtype.shape, dtype.base)
    return array._subview(0, shape + dtype.shape, strides + inner, dtype.base)


def sections(shape: Shape, section: Any) -> list[slice]:
    """Return the slices of `section` items each that a vector of this shape consists of."""
    if len(shape) != 1 or not isinstance(section, (int, np.integer)) or section < 1:
        what = f"an array of shape {shape} cannot be split into sections of {section!r}."
        raise error(what, "split an array with one axis, by a positive integer.", DeviceValueError)
    size = operator.index(section)
    return [slice(start, start + size) for start in range(0, shape[0], size)]
