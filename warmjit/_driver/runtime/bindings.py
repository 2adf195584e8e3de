"""Substitutes an arena's device arrays for the host arrays and lists that are bound to them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from warmjit._base.errors import Refusal
from warmjit._driver.runtime.arguments import overlap
from warmjit._driver.runtime.views import interleaves
from warmjit._program import constants

#: The bindings of all arenas and threads, by the `id` of the host array or list.
BOUND: dict[int, Binding] = {}


class Binding:
    """A host array or list in an arena, together with the device array that stands for it."""

    def __init__(self, host: Any, array: Any) -> None:
        self.host = host
        self.array = array
        #: Whether a kernel has written to the device array since the last upload or download.
        self.is_device_newer = False
        self._layout = _layout(host)
        #: Whether items that share memory on the host are separate on the device.
        self._loses_aliases = (
            not isinstance(host, list) and interleaves(host) and not interleaves(array)
        )

    def check(self) -> None:
        """Raise `Refusal` if the host object's length, layout or dtype has changed."""
        host, array = self.host, self.array
        if _layout(host) != self._layout:
            is_list = isinstance(host, list)
            now = f"has {len(host)} items" if is_list else f"is {host.shape} {host.dtype}"
            was = f"{type(host).__name__} was bound as {array.shape} {array.dtype}"
            fix = "release it before changing its length or dtype, and bind it again."
            raise Refusal(f"this {was}, and now {now}.", fix)

    @property
    def is_writable(self) -> bool:
        """Whether what a kernel writes to the device array can be downloaded faithfully."""
        host = self.host
        return isinstance(host, list) or bool(host.flags.writeable and not self._loses_aliases)


def _layout(host: Any) -> Any:
    return len(host) if isinstance(host, list) else (host.shape, host.strides, host.dtype)


def overlapping(array: np.ndarray[Any, Any]) -> Binding | None:
    """Return a binding whose host array shares memory with `array`, if there is one."""
    arrays = (each for each in [*BOUND.values()] if not isinstance(each.host, list))
    return next((each for each in arrays if overlap(each.host, array)), None)


def resident(
    name: str, value: Any, used: dict[str, Binding], depth: int = constants.MAX_DEPTH
) -> Any:
    """Return `value` with a device array in place of each bound object, or view of one, in it.

    Each such binding is added to `used`, under `name` or a name such as `name[0]`.
    """
    if depth and isinstance(value, tuple) and constants.is_tuple_class(type(value)):
        names = (f"{name}[{index}]" for index in range(len(value)))
        return constants.map_items(value, lambda each: resident(next(names), each, used, depth - 1))
    binding = BOUND.get(id(value))
    if binding is None and BOUND and isinstance(value, (np.ndarray, np.void)):
        binding = overlapping(np.asarray(value))
    if binding is None:
        return value
    used[name] = binding
    try:
        binding.check()
        return (
            binding.array
            if binding.host is value
            else _device_part(binding, value, np.asarray(value))
        )
    except Refusal as refusal:
        raise Refusal(f"argument `{name}`: {refusal.what}", refusal.fix) from None


def _device_part(binding: Binding, value: Any, view: np.ndarray[Any, Any]) -> Any:
    """Return the view of a binding's device array that matches a view of its host array."""
    (low, high), (start, end) = byte_bounds(view), byte_bounds(binding.host)
    if not binding.host.flags.forc or low < start or high > end or hasattr(type(value), "mask"):
        what = "it shares memory with an array that an arena holds, whose host copy may be stale."
        raise Refusal(what, "bind the whole, contiguous array, and pass views of that.")
    offset = view.ctypes.data - start
    return binding.array._subview(offset, view.shape, view.strides, view.dtype)
