"""Opens devices, and keeps track of which one the process and each thread have chosen."""

from __future__ import annotations

import _thread
import importlib.util
import os
from collections.abc import Callable

from warmjit._base import settings
from warmjit._base.errors import DeviceError, NoDeviceError, message, warn_nonfatal
from warmjit._base.imports import import_whole
from warmjit._base.native import extension
from warmjit._driver.runtime.device import FIRST_NUMBERS, DefinedKernel, Device
from warmjit._program.function import Function

#: A back end's name and a device's index.
Choice = tuple[str, int]

_lock = _thread.RLock()
#: The open devices, by number.
_open: dict[int, Device] = {}
#: What the main thread has chosen, for all threads that have no choice of their own.
_default: Choice | None = None
_thread_state = _thread._local()
#: The back end that was found to work when nothing had named one.
_found: str | None = None
#: The back ends that this process's kernels have named as their targets.
TARGETED: set[str | None] = set()
#: The kernels that the program has defined, without those of warmjit itself.
_kernels: set[DefinedKernel] = set()

if extension and hasattr(os, "register_at_fork"):
    # In a new epoch, the C extension leaves a child's launches to Python, which refuses them.
    os.register_at_fork(after_in_child=extension.next_epoch)


def note_defined(function: Function) -> None:
    """Note a kernel or a device function, which the default choice of device has to suit."""
    TARGETED.add(function.backend)
    scope = function.py_func.__globals__
    package, file = (str(scope.get(name) or "") for name in ("__package__", "__file__"))
    if not function.device and package != "warmjit.gpu":
        _kernels.add(DefinedKernel(function.name, package, file))


def at(backend: str, index: int = 0) -> Device:
    """Return a back end's device by its index, opening it the first time."""
    number = FIRST_NUMBERS[backend] + index
    if number not in _open:
        # A driver is found by its name, and imported only when needed: Vulkan's is slow to import.
        driver = import_whole(f"warmjit._driver.{backend}.device")
        with _lock:
            try:
                _open[number] = _open.get(number) or driver.open_device(index)
            except DeviceError as error:
                if index:
                    raise
                raise NoDeviceError(str(error)) from None
    return _open[number]


def numbered(number: int) -> Device:
    """Return the device with this `Device.number`, opening it the first time."""
    first = FIRST_NUMBERS["vulkan"]
    return at("vulkan", number - first) if number >= first else at("cuda", number)


def opened() -> list[Device]:
    """Return the devices that are open."""
    return [*_open.values()]


def chosen() -> Choice | None:
    """Return the choice of this thread, or else of the process, or else of the settings, if any."""
    return getattr(_thread_state, "choice", None) or _default or settings.current().gpu


def backend(required: str | None) -> str | None:
    """Return the back end that work would go to, if that is known without opening a device."""
    choice = chosen()
    return required or (choice[0] if choice else _found)


def current(backend: str | None = None) -> Device:
    """Return the device for new arrays, and for kernels that have no array on a device.

    It is the chosen device, unless `backend` asks for another back end. With no choice at all, it
    is the first device of CUDA if that works and can run kernels, and otherwise of Vulkan.
    """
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
            raise NoDeviceError(f"{what} {reason}\n{fix} For Vulkan, {other}") from None
    else:
        device = _vulkan_instead_of(device) or device
    _found = device.backend
    return device


def _vulkan_instead_of(cuda: Device) -> Device | None:
    """Return a Vulkan device, with a warning, if it works and the CUDA device can run no kernel."""
    if "cuda" in TARGETED or not importlib.util.find_spec("wgpu"):
        return None
    obstacle = cuda.why_unusable([*_kernels])
    if obstacle is None:
        return None
    try:
        vulkan = at("vulkan")
    except DeviceError:
        return None
    what = f"kernels run on Vulkan ({vulkan.capabilities()['name']}), because {obstacle.what}"
    fix = f"set WARMJIT_GPU=vulkan to do so without this warning. For CUDA, {obstacle.fix}"
    warn_nonfatal("CUDA passed over", message("CUDA", what, fix))
    return vulkan


def choose(choice: Choice | None, for_process: bool) -> Callable[[], None]:
    """Choose a device for the process or this thread. Return a function that undoes the choice."""
    state = vars(_thread_state)  # Another thread may be the one that undoes the choice.
    own, shared = state.get("choice"), _default

    def assign(for_thread: Choice | None, for_all: Choice | None) -> None:
        global _default
        state["choice"] = for_thread
        if for_process:
            _default = for_all

    assign(None if for_process else choice, choice)
    return lambda: assign(own, shared)


def close(number: int | None) -> None:
    """Close one device, or with None all.

    If one fails, the others are closed before its error is raised.
    """
    with _lock:
        closing, failure = [each for each in opened() if number in (None, each.number)], None
        for device in closing:
            device.check()
        for device in closing:
            try:
                device.close()
            except DeviceError as error:
                failure = failure or error
        for device in closing:
            del _open[device.number]
        if extension:
            extension.next_epoch()
    if failure:
        raise failure
