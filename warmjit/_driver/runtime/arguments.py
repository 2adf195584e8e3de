"""Works out the types of a kernel's arguments, the guards that they fail, and their packed form.

A launch applies `borrow`, `stage`, `token` and `flatten` to its arguments, in that order.
"""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np
from numpy.lib.array_utils import byte_bounds

from warmjit._base.errors import Refusal
from warmjit._base.native import DeviceArrayBase
from warmjit._driver.runtime import views
from warmjit._driver.runtime.device import label_of
from warmjit._driver.runtime.views import OWN_READER, ArrayReader, DeviceView, HostArray
from warmjit._program import arguments, assumptions, constants, signatures
from warmjit._program.assumptions import ALIGNMENT, HUGE, SMALL

_DTYPES = frozenset(map(np.dtype, "?bhiqBHIQefdFD"))
_ON_HOST = (int, float, complex, list, np.ndarray, np.generic, type)
# NumPy's limit on the work of telling two arrays apart. Past it, they are taken to overlap.
_OVERLAP_WORK: Any = 10_000


class ArrayArgument:
    """An array argument, on the host or on a device, with the layout that the kernel will see."""

    def __init__(self, array: HostArray | DeviceView) -> None:
        self.array = array
        self.shape = array.shape
        self.dtype = array.dtype
        #: The arrays that share memory with this one, and this one itself. Their arguments all
        #: share this list. A list of the arguments would be a cycle, and keep the arrays alive
        #: after the launch.
        self.group = [array]
        #: The address on the device. For a host array it is 0 until the array has been uploaded.
        self.address = array.address if isinstance(array, DeviceView) else 0
        #: Whether this is a host array that the kernel writes, and whose items may overlap.
        self.aliases_itself = False

    @property
    def keeps_layout(self) -> bool:
        """Whether the kernel sees the array's own strides, and not a compact copy's."""
        return len(self.group) > 1 or self.aliases_itself or isinstance(self.array, DeviceView)

    @property
    def loses_aliases(self) -> bool:
        """Whether the array is writable, and a compact copy could separate items that overlap."""
        array = self.array
        if not isinstance(array, np.ndarray) or array.flags.forc or self.keeps_layout:
            return False
        return views.interleaves(array) and array.flags.writeable

    @property
    def contiguous(self) -> bool:
        """Whether the kernel sees the array in C order."""
        array = self.array
        if isinstance(array, DeviceView):
            return array.is_contiguous
        return array.flags.c_contiguous if self.keeps_layout else not array.flags.fnc

    @property
    def strides(self) -> list[int]:
        """The strides that the kernel sees, counted in items."""
        if self.contiguous:
            return [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        return [step // self.dtype.itemsize for step in self.array.strides]

    @property
    def aligned(self) -> bool:
        """Whether the address that the kernel sees is a multiple of `ALIGNMENT`."""
        if not self.keeps_layout or isinstance(self.array, DeviceView):
            return self.address % ALIGNMENT == 0
        return (self.array.ctypes.data - origin(self.group)) % ALIGNMENT == 0


class Example(ArrayArgument):
    """An array argument that has a type but no memory, for compiling without a launch."""

    def __init__(self, dtype: np.dtype[Any], ndim: int, contiguous: bool) -> None:
        super().__init__(np.empty((0,) * ndim, dtype))
        self._contiguous = contiguous

    @property
    def contiguous(self) -> bool:
        """Whether the type is that of an array in C order."""
        return self._contiguous


def origin(group: Sequence[Any]) -> int:
    """Return the host address at which the device copy of some overlapping arrays starts.

    It is rounded down, so that the items of every array stay aligned on the device.
    """
    low = min(byte_bounds(array)[0] for array in group)
    return low - low % max(map(_item_alignment, group))


def _item_alignment(array: HostArray | DeviceView) -> int:
    """Return the number that the address of each item must be a multiple of."""
    return math.gcd(array.dtype.itemsize, 8)


def source_of(kind: type) -> ArrayReader | None:
    """Return the reader for a foreign class of GPU arrays, if it has one. See `ArrayReader`."""
    if issubclass(kind, views.MappedBase):
        return _writable_view, None, True
    from warmjit._driver.runtime import foreign

    return foreign.source_of(kind)


def _writable_view(array: views.MappedBase) -> Any:
    """Return the fields of a mapped array, or None to leave its launch to Python."""
    return array._view if array.flags.writeable else None


def borrow(value: Any, depth: int = constants.MAX_DEPTH) -> Any:
    """Return `value` with a `DeviceView` in place of each array in it that is on a GPU."""
    if isinstance(value, DeviceArrayBase):
        cast(Any, value)._device.check()
        return views.read(value, OWN_READER)
    if isinstance(value, views.MappedBase) and (fields := value._view):
        return DeviceView(fields, value, views.DEFAULT_STREAM, value.flags.writeable)
    if value is None or isinstance(value, (*_ON_HOST, DeviceView)):
        return value
    if constants.is_tuple_class(type(value)):
        return constants.map_items(value, lambda item: borrow(item, depth - 1)) if depth else value
    from warmjit._driver.runtime import foreign

    return foreign.borrow(value) or value


def device_of(named: Iterable[tuple[str, Any]]) -> int | None:
    """Return the number of the GPU that the arrays are on, if any. Refuse two different GPUs."""
    found: dict[int, str] = {}
    for name, value in members(named):
        if isinstance(value, DeviceView) and value.device is not None:
            found.setdefault(value.device, name)
    if len(found) > 1:
        places = " and ".join(f"`{name}` is on {label_of(n)}" for n, name in found.items())
        raise Refusal(f"{places}.", "move them to one GPU.")
    return next(iter(found), None)


def as_declared(declared: Sequence[signatures.Signature], args: Sequence[Any]) -> list[Any]:
    """Return `args` with each number converted to its type in the best declared signature."""
    given: list[signatures.Declared] = []
    for value in args:
        if isinstance(value, (np.ndarray, DeviceView)):
            given.append((value.dtype.name, len(value.shape)))
        elif isinstance(value, (int, float, complex, np.number)) or constants.is_numpy_scalar(
            value
        ):
            given.append((np.asarray(value).dtype.name, -1))
        else:
            given.append(None)
    pairs = zip(args, signatures.choose(declared, given)[1:], strict=True)
    try:
        with np.errstate(all="ignore"):
            return [np.asarray(v).astype(to[0])[()] if to and to[1] < 0 else v for v, to in pairs]
    except (OverflowError, TypeError) as error:
        raise Refusal(f"a number does not suit the signature ({error}).", "pass another.") from None


def stage(args: Sequence[Any], constant: Sequence[bool], single: bool) -> list[Any]:
    """Return `args` with an `ArrayArgument` for each array, and with overlapping arrays grouped.

    `constant` marks the arguments that are specialized by value, whose arrays stay as they are.
    `single` stands for the option `floats="single"`, which narrows Python's floats.
    """
    arrays: list[ArrayArgument] = []
    result = [
        (_single_constant(value) if single else value) if skip else _staged(value, single, arrays)
        for value, skip in zip(args, constant, strict=True)
    ]
    for first, second in itertools.combinations(arrays, 2):
        if views.InputOnly in (type(first.array), type(second.array)):
            continue
        if first.group is not second.group and overlap(first.array, second.array):
            absorbed = second.group
            first.group += absorbed
            for member in arrays:
                if member.group is absorbed:
                    member.group = first.group
    return result


def _staged(
    value: Any, single: bool, found: list[ArrayArgument], depth: int = constants.MAX_DEPTH
) -> Any:
    if isinstance(value, (np.ndarray, DeviceView, np.void)):
        found.append(ArrayArgument(np.asarray(value) if isinstance(value, np.void) else value))
        return found[-1]
    if constants.is_tuple_class(type(value)):
        if not depth:
            return value  # It is refused later, by its name.
        return constants.map_items(value, lambda item: _staged(item, single, found, depth - 1))
    return constants.to_single(value) if single else value


def _single_constant(value: Any) -> Any:
    try:
        constants.identity(value)
    except Refusal:
        return value  # It is refused later, by its name.
    return constants.to_single(constants.freeze(value))


def keep_aliases(named: Iterable[tuple[str, Any]], written: Collection[str]) -> bool:
    """Mark each written host array whose items overlap, and return whether there was one.

    A marked array keeps its strides on the device, so that a write to one item reaches the others.
    """
    found = False
    for name, value in members(named):
        if name in written and isinstance(value, ArrayArgument) and value.loses_aliases:
            value.aliases_itself = found = True
    return found


def overlap(first: Any, second: Any) -> bool:
    """Whether two arrays may share memory. On a device, only their address ranges are compared."""
    if isinstance(first, DeviceView) or isinstance(second, DeviceView):
        return type(first) is type(second) and first.could_overlap(second)
    try:
        return bool(np.shares_memory(first, second, _OVERLAP_WORK))
    except np.exceptions.TooHardError:
        return True


def members(
    named: Iterable[tuple[str, Any]], depth: int = constants.MAX_DEPTH
) -> Iterator[tuple[str, Any]]:
    """Yield each argument with its name, and a tuple's items under names such as `pair[0]`."""
    for name, value in named:
        if not isinstance(value, (tuple, list)):
            yield name, value
        elif depth and len(value) <= constants.MAX_ITEMS:
            yield from members(((f"{name}[{n}]", item) for n, item in enumerate(value)), depth - 1)


def failed_guards(named: Iterable[tuple[str, Any]], threads: int) -> frozenset[str]:
    """Return the guards that these staged arguments fail, as texts from `assumptions`.

    `threads` is the number of threads along the grid's longest axis.
    """
    found = [assumptions.SIZES_ARE_SMALL] if threads >= SMALL else []
    shared: list[tuple[str, ArrayArgument]] = []
    for name, value in members(named):
        if isinstance(value, (int, np.integer)):
            if not 0 <= value < SMALL:
                found.append(assumptions.counts(name))
        elif isinstance(value, ArrayArgument) and value.dtype.itemsize:
            pairs = zip(value.shape, value.strides, strict=True)
            span = sum(abs(stride) * max(extent - 1, 1) for extent, stride in pairs)
            if max((span, *value.shape)) >= SMALL:
                found.append(assumptions.SIZES_ARE_SMALL)
            if not value.aligned:
                found.append(assumptions.aligned(name))
            if not value.contiguous and views.interleaves(value.array):
                found.append(assumptions.nested(name))
            if len(value.group) > 1:
                found += [assumptions.apart(n, name) for n, a in shared if a.group is value.group]
                shared.append((name, value))
    return frozenset(found)


def token(value: Any, depth: int = constants.MAX_DEPTH) -> Hashable:
    """Return a cheap, hashable stand-in for a staged argument's type, or raise `Refusal`."""
    if isinstance(value, ArrayArgument):
        _check_array(value)
        return value.dtype, len(value.shape), value.contiguous
    kind = type(value)
    if (value is None and depth == constants.MAX_DEPTH) or kind in (bool, int, float, complex):
        return arguments.type_name(value)
    if isinstance(value, np.generic) and _is_number(value.dtype):
        return value.dtype.name
    if constants.is_tuple_class(kind):
        return arguments.tuple_token(value, depth, token)
    fix = "pass NumPy arrays, lists, arrays on the GPU, numbers, and tuples of these."
    static = kind is str or callable(value) or isinstance(value, (enum.Enum, np.dtype))
    if static or constants.field_names(kind):
        fix = "name it in `specialize`."
    elif isinstance(value, tuple):  # Such as the shape of a PyTorch tensor.
        fix = "convert it with tuple(...)."
    raise Refusal(f"a kernel cannot take this {kind.__name__} at run time.", fix)


def describe(value: Any) -> tuple[Any, str]:
    """Return a staged argument's type twice: as its identity for the key, and as a name to show."""
    if isinstance(value, tuple):
        return arguments.describe_tuple(value, describe)
    name = str(token(value))
    if isinstance(value, ArrayArgument):
        name = f"array({value.dtype}, {len(value.shape)}d, {'C' if value.contiguous else 'A'})"
    return name, name


def stand_in(value: Any) -> Any:
    """Return a value of the same type as a staged argument, which keeps no array alive."""
    if isinstance(value, tuple):
        return constants.map_items(value, stand_in)
    is_array = isinstance(value, ArrayArgument)
    return Example(value.dtype, len(value.shape), value.contiguous) if is_array else value


def _is_number(dtype: np.dtype[Any]) -> bool:
    return dtype in _DTYPES or (dtype.name == "bfloat16" and dtype.isnative)


def _check_array(argument: ArrayArgument) -> None:
    """Raise `Refusal` if no kernel can take this array."""
    array, dtype = argument.array, argument.dtype
    if not (_is_number(dtype) or (dtype.names and dtype.itemsize and not dtype.hasobject)):
        fix = (
            "convert it with astype to bool, an integer, float or complex type, or records of them."
        )
        raise Refusal(f"a kernel cannot take an array of dtype {dtype}.", fix)
    if type(array) is not np.ndarray and hasattr(type(array), "mask"):
        raise Refusal("a kernel cannot take a masked array.", "pass its data and its mask.")
    if max(array.shape, default=0) >= HUGE:
        raise Refusal(
            f"a kernel cannot take an array of shape {array.shape}.", "pass a part of it."
        )
    if isinstance(array, DeviceView):
        if array.size and not array.address:
            raise Refusal("it has a shape, but no memory.", "pass a dense array.")
        if array.size and _is_misaligned(argument, array.address):
            raise Refusal("its address or strides do not suit its dtype.", "pass a copy.")
    elif argument.keeps_layout and _is_misaligned(argument, array.ctypes.data):
        other = "itself" if argument.aliases_itself else "another argument"
        raise Refusal(f"it overlaps {other}, and is not aligned.", "pass a copy.")


def _is_misaligned(argument: ArrayArgument, address: int) -> bool:
    itemsize = argument.dtype.itemsize
    return bool(address % _item_alignment(argument.array)) or any(
        s % itemsize for s in argument.array.strides
    )


def is_half(value: Any) -> bool:
    """Whether a value is a float16 or bfloat16 scalar, which a kernel takes as its bits."""
    return isinstance(value, np.generic) and value.itemsize == 2 and value.dtype.kind not in "iu"


def flatten(value: Any) -> list[Any]:
    """Return the numbers that the compiled kernel takes for a staged argument, or a list of them.

    An array gives its address, extents and strides, without the last stride if it is in C order.
    """
    if isinstance(value, ArrayArgument):
        return [value.address, *value.shape, *value.strides[: -1 if value.contiguous else None]]
    if isinstance(value, (tuple, list)):
        return [number for item in value for number in flatten(item)]
    if isinstance(value, (complex, np.complexfloating)):
        return [value.real, value.imag]
    if is_half(value):
        return [int.from_bytes(value.tobytes(), "little")]
    return [] if value is None else [value]
