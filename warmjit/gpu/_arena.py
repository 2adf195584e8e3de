"""Keeps host arrays and lists on a device between launches."""

from __future__ import annotations

import _thread
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from warmjit._base.errors import DeviceError, Refusal, message
from warmjit._driver.runtime import bindings, devices, lists, recordings
from warmjit._driver.runtime.bindings import BOUND, Binding
from warmjit._driver.runtime.device import Device
from warmjit._driver.runtime.views import HostArray, interleaves
from warmjit.gpu import _copying
from warmjit.gpu._arrays import DeviceArray
from warmjit.gpu._creation import new_array

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

_lock = _thread.RLock()
_arenas: weakref.WeakSet[Arena] = weakref.WeakSet()


class Arena:
    """A set of host arrays and lists that stay on the GPU between launches.

    A launch that is given a bound array or list, or a view of a bound array, uses the copy on the
    device and transfers nothing. A change on the host is not seen until `upload`.

    Leaving the `with` block, or calling `close`, downloads what kernels have written. An arena that
    is merely dropped downloads nothing. No method can be used while a graph is being recorded.
    """

    def __init__(self) -> None:
        """Make an empty arena on the chosen device."""
        self._device = devices.current()
        self._device.check()
        self._bound: dict[int, Binding] = {}
        self._is_closed = False
        weakref.finalize(self, _forget_all, self._bound).atexit = False
        with _lock:
            _arenas.add(self)

    def __enter__(self) -> Arena:
        self._check()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        try:
            self.close()
        except DeviceError:
            if kind is None:  # An error from closing must not hide one that ended the block.
                raise

    def bind(self, *items: NDArray[Any] | list[Any], dtype: DTypeLike | None = None) -> None:
        """Upload NumPy arrays and lists, and keep them on the device.

        `dtype` is the type of the lists' items. Without it, each list becomes bool, int64 or
        float64, whichever first holds all its items.

        An object that this arena has already is skipped. Any other memory that is bound already
        raises `DeviceError`. If one item fails, none is bound.
        """
        self._check()
        dtype = None if dtype is None else _copying.checked_dtype(dtype)
        if dtype is not None and dtype.kind not in "biuf":
            raise _error(f"a list cannot be {dtype}.", "choose bool, or an integer or float type.")
        recordings.refuse_during(None, "bind to an arena")
        added: list[Binding] = []
        with _lock:
            try:
                for item in items:
                    if id(item) not in self._bound:
                        added.append(self._new_binding(item, dtype))
                        self._bound[id(item)] = BOUND[id(item)] = added[-1]
            except BaseException:
                _forget(self._bound, added)
                raise

    def upload(self, *items: NDArray[Any] | list[Any]) -> None:
        """Replace the device's copies of bound objects with what the host has now.

        With no arguments, this uploads all that is bound.
        """
        _apply_to_each(_upload, self._select(items, "upload to an arena"))

    def download(self, *items: NDArray[Any] | list[Any]) -> None:
        """Wait for earlier launches, and overwrite bound objects with their copies on the device.

        With no arguments, this downloads all that is bound. The objects stay bound.
        """
        _apply_to_each(_download, self._select(items, "copy to the host"))
        self._device.check_indirect_launches()

    def release(self, *items: NDArray[Any] | list[Any], download: bool = True) -> None:
        """Unbind objects, after downloading those that a kernel has written to.

        With no arguments, this releases all that is bound. With `download=False`, what kernels have
        written is discarded.
        """

        def release(binding: Binding) -> None:
            if download and binding.is_device_newer:
                _download(binding)
            _forget(self._bound, [binding])

        _apply_to_each(release, self._select(items, "release from an arena"))
        self._device.check_indirect_launches()

    def close(self) -> None:
        """Release everything, after which the arena cannot be used. Closing it again does nothing.

        If a download fails, its object is still unbound, and the error is raised afterwards.
        """
        if self._is_closed or not self._device.is_open:
            return
        recordings.refuse_during(None, "close an arena")
        try:
            self.release()
        finally:
            self._is_closed = True
            _forget_all(self._bound)

    def _new_binding(self, item: object, dtype: np.dtype[Any] | None) -> Binding:
        if not isinstance(item, (list, np.ndarray)):
            what = f"it cannot bind this {type(item).__name__}."
            raise _error(what, "pass NumPy arrays and lists. A device array is resident already.")
        if id(item) in BOUND or (isinstance(item, np.ndarray) and bindings.overlapping(item)):
            what = f"this {type(item).__name__}, or memory that it shares, is bound already."
            raise _error(what, "release that first. Launches can take views of a bound array.")
        try:
            host = lists.to_array(item, dtype) if isinstance(item, list) else _copying.as_host(item)
        except Refusal as refusal:
            raise _error(refusal.what, refusal.fix) from None
        array = _array_for(host, self._device)
        array.copy_to_device(host)
        return Binding(item, array)

    def _select(self, items: Sequence[Any], action: str) -> list[Binding]:
        """Return the bindings of `items`, or all if there are none. `action` is for errors."""
        self._check()
        recordings.refuse_during(None, action)
        for item in items:
            if id(item) not in self._bound:
                what = f"this {type(item).__name__} is not bound in it."
                raise _error(what, "pass the very object that `bind` was given.")
        return [self._bound[id(item)] for item in items] or [*self._bound.values()]

    def _check(self) -> None:
        self._device.check()
        if self._is_closed:
            raise _error("it is closed.", "make a new one.")

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("an arena belongs to one process, and cannot be pickled or copied")


def close_on(number: int | None) -> None:
    """Close the arenas on the device with this number or, with None, on all devices."""
    with _lock:
        found = [each for each in _arenas if number in (None, each._device.number)]
    _apply_to_each(Arena.close, found)


def _array_for(host: HostArray, device: Device) -> DeviceArray:
    """Allocate the device array for a host array.

    It is compact, unless a write to one of the host's items could change another. In that case it
    has the same strides.
    """
    if not (interleaves(host) and host.flags.writeable):
        return new_array(host.shape, host.dtype, "F" if host.flags.fnc else "C", device)
    low, high = byte_bounds(host)
    memory = new_array(high - low, np.uint8, "C", device)
    return memory._subview(host.ctypes.data - low, host.shape, host.strides, host.dtype)


def _apply_to_each(step: Callable[[Any], None], chosen: Iterable[Any]) -> None:
    """Call `step` on every item, even if some fail, and then raise the first error."""
    failure = None
    for each in chosen:
        try:
            step(each)
        except Refusal as refusal:
            failure = failure or _error(refusal.what, refusal.fix)
        except DeviceError as error:
            failure = failure or error
    if failure:
        raise failure


def _upload(binding: Binding) -> None:
    binding.check()
    host, array = binding.host, binding.array
    source = lists.to_array(host, array.dtype) if isinstance(host, list) else host
    _copying.upload(array, np.asarray(source), None)
    binding.is_device_newer = False


def _download(binding: Binding) -> None:
    binding.check()
    host, array = binding.host, binding.array
    # The flag is cleared before the copy, so that it stays set if another thread launches
    # meanwhile.
    was_device_newer, binding.is_device_newer = binding.is_device_newer, False
    try:
        if isinstance(host, list):
            items = np.empty(array.shape, array.dtype)
            _copying.download(items, array, None)
            lists.write_back(host, items)
        elif binding.is_writable:
            _copying.download(host, array, None)
        elif was_device_newer:
            raise _error("this array has become read-only.", "make it writable again.")
    except BaseException:
        binding.is_device_newer |= was_device_newer
        raise


def _forget(bound: dict[int, Binding], chosen: Iterable[Binding]) -> None:
    for binding in chosen:
        if bound.pop(id(binding.host), None):
            del BOUND[id(binding.host)]


def _forget_all(bound: dict[int, Binding]) -> None:
    _forget(bound, [*bound.values()])


def _error(what: str, fix: str) -> DeviceError:
    return DeviceError(message("arena", what, fix))
