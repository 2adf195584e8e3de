"""The devices that are open, and the choice among them."""

from __future__ import annotations

import _thread
import os
from collections.abc import Callable

from warmjit._base import settings
from warmjit._base.errors import DeviceError
from warmjit._base.imports import import_whole
from warmjit._base.native import extension
from warmjit._driver.runtime.device import FIRST_NUMBERS, Device

Choice = tuple[str, int]

_lock = _thread.RLock()
_open: dict[int, Device] = {}
_default: Choice | None = None
_thread_state = _thread._local()
#: The back end that was found to work, when nothing had named one.
_found: str | None = None
#: The back ends that this process's kernels have named as their targets.
TARGETED: set[str | None] = set()

if extension and hasattr(os, "register_at_fork"):
    # The extension then leaves a child's launches to Python, which refuses them.
    os.register_at_fork(after_in_child=extension.next_epoch)


def at(backend: str, index: int = 0) -> Device:
    number = FIRST_NUMBERS[backend] + index
    if number not in _open:
        # The drivers build on this package, and Vulkan's is slow to import.
        driver = import_whole(f"warmjit._driver.{backend}.device")
        with _lock:
            _open[number] = _open.get(number) or driver.open_device(index)
    return _open[number]


def numbered(number: int) -> Device:
    first = FIRST_NUMBERS["vulkan"]
    return at("vulkan", number - first) if number >= first else at("cuda", number)


def opened() -> list[Device]:
    return [*_open.values()]


def chosen() -> Choice | None:
    return getattr(_thread_state, "choice", None) or _default or settings.current().gpu


def backend(required: str | None) -> str | None:
    """The back end that work would go to, as far as that is known without opening a device."""
    choice = chosen()
    return required or (choice[0] if choice else _found)


def current(backend: str | None = None) -> Device:
    """Where new arrays go, and kernels that have none on a device."""
    global _found
    choice = chosen()
    if choice and backend in (None, choice[0]):
        return at(*choice)
    if backend := backend or _found:
        return at(backend)
    try:
        device = at("cuda")
    except DeviceError as no_cuda:
        try:
            device = at("vulkan")
        except DeviceError as no_vulkan:
            what, _, fix = str(no_cuda).partition("\n")
            reason, _, other = str(no_vulkan).partition("\nFix: ")
            raise DeviceError(f"{what} {reason}\n{fix} For Vulkan, {other}") from None
    _found = device.backend
    return device


def choose(choice: Choice, for_process: bool) -> Callable[[], None]:
    """Gives what takes the choice back."""
    global _default
    if for_process:
        before, _default = _default, choice
        return lambda: _set_default(before)
    state = vars(_thread_state)  # Another thread may be the one that undoes the choice.
    before, state["choice"] = state.get("choice"), choice
    return lambda: state.update(choice=before)


def _set_default(choice: Choice | None) -> None:
    global _default
    _default = choice


def close_all() -> None:
    """A device's failure is raised once all are closed."""
    with _lock:
        closing, failure = opened(), None
        for device in closing:
            device.check()
        for device in closing:
            try:
                device.close()
            except DeviceError as error:
                failure = failure or error
        _open.clear()
        if extension:
            extension.next_epoch()
    if failure:
        raise failure
