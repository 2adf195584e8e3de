"""The contents of `numba.cuda` and its submodules, for a program that `adopt(cuda=True)` serves."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

from warmjit._api import decorator
from warmjit._api.adoption.cuda import FIX
from warmjit._base.errors import NoDeviceError, message
from warmjit._driver.runtime import devices
from warmjit._program import options as target_options
from warmjit.gpu._arrays import DeviceArray
from warmjit.gpu._creation import to_device
from warmjit.gpu._numba_cuda import memory, ufuncs
from warmjit.gpu._ufuncs import GpuUfunc


class _Contents(NamedTuple):
    """Where a module's names come from. Each place is written as `pkgutil.resolve_name` wants."""

    #: The objects whose attributes the module has. The first that has a name gives it.
    sources: tuple[str, ...] = ()
    #: The place of each name that those objects lack, or spell differently.
    renamed: Mapping[str, str] = {}


def _from(place: str, names: str = "", **others: str) -> dict[str, str]:
    """Return the places of some attributes of one module, with `others` under new names."""
    pairs = {name: name for name in names.split()} | others
    return {name: f"{place}:{own}" for name, own in pairs.items()}


_GPU, _OWN, _TYPES = "warmjit.gpu", __name__, "numba.core.types"
_DRIVER = "numba.cuda.cudadrv"
_ERRORS = _from(_GPU, "CudaAPIError CudaSupportError", CudaDriverError="CudaAPIError")
_KERNEL = _from(_GPU, CUDADispatcher="Kernel", Dispatcher="Kernel")
# The types are numba's own, which `gpu` replaces by NumPy's, because signatures are made of them.
_NUMBA_TYPES = """boolean complex64 complex128 float16 float32 float64 int8 int16 int32 int64 uint8
    uint16 uint32 uint64"""
_TOP = {
    **_from(_TYPES, _NUMBA_TYPES),
    **_from(_OWN, "guvectorize implementation jit vectorize"),
    **{name: f"{_DRIVER}.{name}" for name in ("devicearray", "devices", "driver")},
}
_SUBMODULES = {
    "api": _Contents((_GPU,), _TOP),
    "args": _Contents(renamed=_from(_GPU, "In InOut Out")),
    "bf16": _Contents((f"{_GPU}.bf16",)),
    "cg": _Contents((f"{_GPU}:cg",)),
    "compiler": _Contents(("warmjit.gpu._numba_cuda.compiling",), _KERNEL),
    "core": _Contents(renamed=_from(_GPU, "config")),
    "core.errors": _Contents(("numba.core.errors",)),
    "cudadrv": _Contents(),
    "cudadrv.devicearray": _Contents(
        renamed=_from(_OWN, "auto_device is_cuda_ndarray")
        | _from(_GPU, MappedNDArray="MappedArray", ManagedNDArray="MappedArray")
        | _from(_GPU, from_array_like="device_array_like", DeviceNDArray="DeviceArray")
        | _from(_GPU, DeviceNDArrayBase="DeviceArray", DeviceRecord="DeviceArray")
    ),
    "cudadrv.devices": _Contents(
        renamed=_from(_GPU, "gpus require_context", get_context="current_context", reset="close")
    ),
    "cudadrv.driver": _Contents(
        renamed=_from(_GPU, "Context Device Event Stream")
        | _from(_OWN, _raise_driver_not_found="raise_no_gpu")
        | _ERRORS
    ),
    "cudadrv.error": _Contents(renamed=_ERRORS),
    "cudadrv.linkable_code": _Contents(("warmjit._program.linking",)),
    "decorators": _Contents(renamed=_from(_OWN, "jit") | _from(_GPU, "declare_device")),
    "dispatcher": _Contents(renamed=_KERNEL),
    "extending": _Contents(("numba.extending",)),
    "libdevice": _Contents((f"{_GPU}.libdevice",)),
    "misc": _Contents(),
    "misc.special": _Contents(renamed=_from(_GPU, "literal_unroll")),
    "random": _Contents((f"{_GPU}.random",)),
    "types": _Contents((_TYPES,)),
    "vectorizers": _Contents(
        renamed=_from(_OWN, CUDAVectorize="UfuncBuilder", CUDAGUFuncVectorize="UfuncBuilder")
    ),
}
#: Every module that warmjit serves.
MODULES = {
    "numba.cuda": _Contents((_GPU, _TYPES), _TOP),
    **{f"numba.cuda.{name}": contents for name, contents in _SUBMODULES.items()},
}
implementation = "warmjit"


def fill(module: ModuleType) -> None:
    """Give one of `MODULES` its names. Each is looked up when it is first used."""
    contents = MODULES[module.__name__]

    def find(name: str) -> Any:
        if name == "__all__":
            sources = map(pkgutil.resolve_name, contents.sources)
            names = [name for each in sources for name in getattr(each, "__all__", ())]
            return [*dict.fromkeys([*names, *contents.renamed])]
        return vars(module).setdefault(name, _attribute(module.__name__, name))

    vars(module)["__getattr__"] = find


def _attribute(module: str, name: str) -> Any:
    contents, hint = MODULES[module], ""
    if name in contents.renamed:
        return pkgutil.resolve_name(contents.renamed[name])
    if f"{module}.{name}" in MODULES:
        return importlib.import_module(f"{module}.{name}")
    for source in () if name.startswith("_") else contents.sources:
        try:
            return getattr(pkgutil.resolve_name(source), name)
        except AttributeError as error:
            hint = hint or str(error).partition("\nFix: ")[2]
    fix = hint or FIX
    raise AttributeError(f"warmjit's version of {module} has no attribute {name!r}\nFix: {fix}")


def jit(func_or_sig: Any = None, device: bool = False, **options: Any) -> Any:
    """Like `gpu.jit`, but ignore unknown options, as numba.cuda does."""
    known = {name: value for name, value in options.items() if target_options.is_known("gpu", name)}
    return decorator.jit(func_or_sig, **{**known, "target": "gpu", "device": device})


def vectorize(*args: Any, **options: Any) -> Any:
    """Like `gpu.vectorize`, but the target "cuda" stands for any GPU, as it does for `jit`."""
    return ufuncs.vectorize(*args, **_for_any_gpu(options))


def guvectorize(*args: Any, **options: Any) -> Any:
    """Like `gpu.guvectorize`, but the target "cuda" stands for any GPU."""
    return ufuncs.guvectorize(*args, **_for_any_gpu(options))


def _for_any_gpu(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if (name, value) != ("target", "cuda")}


def raise_no_gpu() -> NoReturn:
    """Raise the error by which libraries tell their users that there is no GPU."""
    devices.current()
    raise NoDeviceError(message("gpu", "the program has found no GPU.", "run `warmjit doctor`."))


def is_cuda_ndarray(obj: object) -> bool:
    """Whether an object is one of warmjit's own device arrays."""
    return isinstance(obj, DeviceArray)


def auto_device(obj: Any, stream: Any = 0, copy: bool = True) -> tuple[Any, bool]:
    """Return an object as a device array, and whether that has new memory."""
    if memory.is_cuda_array(obj):
        return memory.as_cuda_array(obj), False
    return to_device(obj, stream, copy), True


class UfuncBuilder:
    """Collects the signatures that numba's `vectorize` or `guvectorize` is given for a GPU."""

    def __init__(self, function: Any, layout: str | None = None, **settings: Any) -> None:
        self._function, self._layout = function, layout
        self._options = {**(settings.get("targetoptions") or {}), "target": "gpu"}
        self._options.pop("is_dynamic", None)
        self._signatures: list[Any] = []

    def add(self, sig: Any) -> None:
        """Add a signature."""
        self._signatures.append(sig)

    def disable_compile(self) -> None:
        """Do nothing, since a ufunc that has signatures never adds a loop."""

    def build_ufunc(self) -> Any:
        """Return the ufunc."""
        return GpuUfunc(self._function, self._signatures, self._layout, self._options)
