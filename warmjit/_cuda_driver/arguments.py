"""A kernel's arguments: their types, and the device copies that host arrays stand for."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from warmjit._cuda_driver.memory import Allocation, DeviceArray, Host
from warmjit._errors import Refusal
from warmjit._program import arguments, constants

_DTYPES = frozenset(map(np.dtype, "?bhiqBHIQfd"))
_ALIGNMENT = 16
# Past this much effort in telling two arrays apart, they are taken to overlap.
_OVERLAP_WORK = 10_000


class ArrayArgument:
    """An array as the kernel will see it."""

    def __init__(self, array: Host | DeviceArray) -> None:
        self.array = array
        self.shape = array.shape
        self.dtype = array.dtype
        #: The arguments, this one among them, that share host memory and so share a device copy.
        self.group = [self]
        self.address = 0

    @property
    def contiguous(self) -> bool:
        # An array by itself is made contiguous on its way to the device.
        return len(self.group) == 1 or (
            isinstance(self.array, np.ndarray) and self.array.flags.c_contiguous
        )


def stage(args: Sequence[Any], constant: Sequence[bool]) -> list[Any]:
    """`args`, with an ArrayArgument for each array that is not offered as a constant."""
    staged = [
        ArrayArgument(value) if isinstance(value, (np.ndarray, DeviceArray)) and not skip else value
        for value, skip in zip(args, constant, strict=True)
    ]
    for first, second in itertools.combinations(host_arrays(staged), 2):
        if first.group is not second.group and _overlap(first.array, second.array):
            merged = first.group + second.group
            for member in merged:
                member.group = merged
    return staged


def host_arrays(args: Sequence[Any]) -> list[ArrayArgument]:
    return [a for a in args if isinstance(a, ArrayArgument) and isinstance(a.array, np.ndarray)]


def _overlap(first: Any, second: Any) -> bool:
    try:
        return bool(np.shares_memory(first, second, _OVERLAP_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def token(value: Any) -> Hashable:
    if isinstance(value, ArrayArgument):
        _check_array(value)
        return value.dtype, len(value.shape), value.contiguous
    if value is not None:
        _check_numbers(value, constants.MAX_DEPTH)
    return arguments.token(value)


def describe(value: Any) -> tuple[Any, str]:
    if not isinstance(value, ArrayArgument):
        return arguments.describe(value)
    name = f"array({value.dtype}, {len(value.shape)}d, {'C' if value.contiguous else 'A'})"
    return name, name


def _check_array(argument: ArrayArgument) -> None:
    array = argument.array
    if argument.dtype not in _DTYPES:
        fix = "convert it with astype to bool, an integer type, float32 or float64."
        raise Refusal(f"a kernel cannot take an array of dtype {argument.dtype}.", fix)
    if not argument.shape:
        raise Refusal("a kernel cannot take a 0-dimensional array.", "pass array.reshape(1).")
    if hasattr(array, "mask"):
        raise Refusal("a kernel cannot take a masked array.", "pass its data and its mask.")
    if len(argument.group) > 1 and isinstance(array, np.ndarray) and not array.flags.aligned:
        raise Refusal("it overlaps another argument, and is not aligned.", "pass a copy.")


def _check_numbers(value: Any, depth: int) -> None:
    kind = type(value)
    if kind in (bool, int, float) or (isinstance(value, np.generic) and value.dtype in _DTYPES):
        return
    if (kind is tuple or constants.is_named_tuple_class(kind)) and value and depth:
        for item in value:
            _check_numbers(item, depth - 1)
        return
    fix = "pass NumPy arrays, device arrays, real numbers and tuples of numbers."
    if (
        kind is str
        or callable(value)
        or isinstance(value, (enum.Enum, np.dtype))
        or constants.field_names(kind)
    ):
        fix = "name it in `specialize`."
    raise Refusal(f"a kernel cannot take this {kind.__name__} at run time.", fix)


def flatten(value: Any) -> list[Any]:
    """The plain kernel parameters for one argument."""
    if isinstance(value, ArrayArgument):
        array = value.array
        if isinstance(array, DeviceArray):
            return [array._memory.address, *value.shape]
        strides = [] if value.contiguous else [step // array.itemsize for step in array.strides]
        return [value.address, *value.shape, *strides]
    if isinstance(value, tuple):
        return [number for item in value for number in flatten(item)]
    return [] if value is None else [value]


class DeviceCopy:
    """The device's copy of one host array, or of the memory under several that overlap."""

    def __init__(self, group: list[ArrayArgument]) -> None:
        self._group = group
        arrays = [np.asarray(member.array) for member in group]
        if len(group) == 1:
            arrays = [np.ascontiguousarray(arrays[0])]
        lows, highs = zip(*map(byte_bounds, arrays), strict=True)
        low, self._size = min(lows), max(highs) - min(lows)
        # Overlapping arrays keep their distances, and so must keep their alignment.
        self._padding = low % _ALIGNMENT if len(group) > 1 else 0
        self._layouts = [(array.ctypes.data - low, array.strides) for array in arrays]
        self._size = self._size if arrays[0].size else 0
        self.memory = Allocation(self._padding + self._size)
        self.memory.upload(low, self._size, self._padding)
        for member, (offset, _) in zip(group, self._layouts, strict=True):
            member.address = self.memory.address + self._padding + offset

    def write_back(self, written: list[ArrayArgument]) -> None:
        pairs = [
            (m, layout)
            for m, layout in zip(self._group, self._layouts, strict=True)
            if m in written
        ]
        if not pairs or not self._size:
            return
        first = np.asarray(self._group[0].array)
        if len(self._group) == 1 and first.flags.c_contiguous:
            self.memory.download(first.ctypes.data, self._size)
            return
        buffer = np.empty(self._size, np.uint8)
        self.memory.download(buffer.ctypes.data, self._size, self._padding)
        for member, (offset, strides) in pairs:
            view: Host = np.ndarray(member.shape, member.dtype, buffer, offset, strides)
            np.copyto(np.asarray(member.array), view)
