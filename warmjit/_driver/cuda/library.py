"""Loads NVIDIA's driver library, and turns the statuses of its functions into errors.

The library is called through ctypes, because importing cuda-python's bindings would cost a warm
process more time than this whole package does.
"""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from ctypes import byref, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from typing import Any

from warmjit._base.errors import DeviceError, message
from warmjit._driver.runtime.device import FIX_MEMORY, OutOfMemory
from warmjit._program.architectures import CudaVersion

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_P = c_void_p
#: The parameter types of each function that warmjit calls. All return a status.
PARAMETERS: dict[str, list[Any]] = {
    "cuInit": [c_uint],
    "cuGetErrorName": [c_int, _P],
    "cuGetErrorString": [c_int, _P],
    "cuDriverGetVersion": [_P],
    "cuDeviceGetCount": [_P],
    "cuDeviceGetName": [_P, c_int, c_int],
    "cuDeviceGetUuid_v2": [_P, c_int],
    "cuDeviceGet": [_P, c_int],
    "cuDeviceGetAttribute": [_P, c_int, c_int],
    "cuDeviceCanAccessPeer": [_P, c_int, c_int],
    "cuDeviceTotalMem_v2": [_P, c_int],
    "cuDevicePrimaryCtxRetain": [_P, c_int],
    "cuCtxGetCurrent": [_P],
    "cuCtxSetCurrent": [_P],
    "cuCtxPushCurrent_v2": [_P],
    "cuCtxPopCurrent_v2": [_P],
    "cuCtxSynchronize": [],
    "cuProfilerStart": [],
    "cuProfilerStop": [],
    "cuStreamCreate": [_P, c_uint],
    "cuStreamDestroy_v2": [_P],
    "cuStreamSynchronize": [_P],
    "cuStreamQuery": [_P],
    "cuStreamAddCallback": [_P, _P, _P, c_uint],
    "cuStreamWaitEvent": [_P, _P, c_uint],
    "cuStreamBeginCapture_v2": [_P, c_int],
    "cuStreamEndCapture": [_P, _P],
    "cuStreamGetCaptureInfo_v2": [_P] * 6,
    "cuStreamGetCaptureInfo_v3": [_P] * 7,
    "cuEventCreate": [_P, c_uint],
    "cuEventDestroy_v2": [_P],
    "cuEventRecord": [_P, _P],
    "cuEventQuery": [_P],
    "cuEventSynchronize": [_P],
    "cuEventElapsedTime": [_P, _P, _P],
    "cuEventElapsedTime_v2": [_P, _P, _P],
    "cuPointerGetAttribute": [_P, c_int, c_uint64],
    "cuMemAlloc_v2": [_P, c_size_t],
    "cuMemAllocManaged": [_P, c_size_t, c_uint],
    "cuMemGetInfo_v2": [_P, _P],
    "cuMemFree_v2": [c_uint64],
    "cuMemPoolCreate": [_P, _P],
    "cuMemPoolSetAttribute": [_P, c_int, _P],
    "cuMemPoolSetAccess": [_P, _P, c_size_t],
    "cuMemPoolTrimTo": [_P, c_size_t],
    "cuMemAllocFromPoolAsync": [_P, c_size_t, _P, _P],
    "cuMemFreeAsync": [c_uint64, _P],
    "cuMemHostAlloc": [_P, c_size_t, c_uint],
    "cuMemFreeHost": [_P],
    "cuMemHostRegister_v2": [_P, c_size_t, c_uint],
    "cuMemHostGetDevicePointer_v2": [_P, _P, c_uint],
    "cuMemHostUnregister": [_P],
    "cuMemcpyHtoD_v2": [c_uint64, _P, c_size_t],
    "cuMemcpyDtoH_v2": [_P, c_uint64, c_size_t],
    "cuMemcpyHtoDAsync_v2": [c_uint64, _P, c_size_t, _P],
    "cuMemcpyDtoHAsync_v2": [_P, c_uint64, c_size_t, _P],
    "cuMemcpyDtoDAsync_v2": [c_uint64, c_uint64, c_size_t, _P],
    "cuMemsetD8Async": [c_uint64, c_ubyte, c_size_t, _P],
    "cuModuleLoadData": [_P, c_char_p],
    "cuModuleUnload": [_P],
    "cuModuleGetFunction": [_P, _P, c_char_p],
    "cuModuleGetGlobal_v2": [_P, _P, _P, c_char_p],
    "cuFuncGetAttribute": [_P, c_int, _P],
    "cuFuncSetAttribute": [_P, c_int, c_int],
    "cuOccupancyMaxActiveBlocksPerMultiprocessor": [_P, _P, c_int, c_size_t],
    "cuLaunchKernel": [_P, *[c_uint] * 7, _P, _P, _P],
    "cuLaunchCooperativeKernel": [_P, *[c_uint] * 7, _P, _P],
    "cuGraphCreate": [_P, c_uint],
    "cuGraphDestroy": [_P],
    "cuGraphGetNodes": [_P, _P, _P],
    "cuGraphAddEmptyNode": [_P, _P, _P, c_size_t],
    "cuGraphAddChildGraphNode": [_P, _P, _P, c_size_t, _P],
    "cuGraphInstantiateWithFlags": [_P, _P, c_uint64],
    "cuGraphExecDestroy": [_P],
    "cuGraphLaunch": [_P, _P],
}
OUT_OF_MEMORY, NOT_READY = 2, 600
_WITHOUT_GPU = 'run it on a machine with an NVIDIA GPU; f.entry(..., arch="sm_90") needs none.'
_NEWER_DRIVER = "update the NVIDIA driver: CUDA 12 needs release 525, and CUDA 13 release 580."
_NEEDS_CUBIN = "precompile the kernel for this GPU's own architecture, or let it compile here."
_ONLY_RECORD = "while a graph is recorded, only queue work, and on the graph's stream."
#: The advice for each of the driver's errors, by its name without `CUDA_ERROR_`.
_FIXES = {
    "NO_DEVICE": f"check CUDA_VISIBLE_DEVICES, or {_WITHOUT_GPU}",
    "STUB_LIBRARY": _WITHOUT_GPU,
    "NOT_INITIALIZED": 'if this process was forked, start it with the "spawn" method.',
    "OUT_OF_MEMORY": FIX_MEMORY,
    "INVALID_IMAGE": _NEWER_DRIVER,
    "NO_BINARY_FOR_GPU": _NEWER_DRIVER,
    "INVALID_PTX": _NEEDS_CUBIN,
    "UNSUPPORTED_PTX_VERSION": _NEEDS_CUBIN,
    "JIT_COMPILER_NOT_FOUND": _NEEDS_CUBIN,
    "JIT_COMPILATION_DISABLED": _NEEDS_CUBIN,
    "LAUNCH_OUT_OF_RESOURCES": "launch fewer threads per block.",
    "ILLEGAL_ADDRESS": "restart the process, and find the bad index with debug=True.",
    "HOST_MEMORY_ALREADY_REGISTERED": "pin it only once, or use gpu.pinned_array.",
    "STREAM_CAPTURE_UNSUPPORTED": _ONLY_RECORD,
    "STREAM_CAPTURE_INVALIDATED": _ONLY_RECORD,
    "STREAM_CAPTURE_IMPLICIT": "name no stream for the recording, and the default one stays free.",
}


class _Functions(dict[str, Any]):
    """The library's functions by name. Each is looked up when it is first used."""

    def __init__(self, library: Any) -> None:
        self._library = library

    def __missing__(self, name: str) -> Any:
        try:
            function = self._library[name]
        except AttributeError:
            what = f"the NVIDIA driver has no {name}."
            raise DeviceError(message("CUDA", what, _NEWER_DRIVER)) from None
        function.argtypes = PARAMETERS[name]
        self[name] = function
        return function


class Driver:
    """The initialized driver library. Calls that need a context go through `PrimaryContext`."""

    def __init__(self, library: Any) -> None:
        self.functions = _Functions(library)
        #: The process that initialized the driver. A forked child cannot use it.
        self.pid = os.getpid()
        #: warmjit's memory pool on each device, by index. The pools outlive a shutdown.
        self.pools: dict[int, int] = {}
        self.call("cuInit", 0)
        #: The newest version of CUDA that the driver runs.
        self.version = _version(self.get(c_int, "cuDriverGetVersion"))

    def has(self, name: str) -> bool:
        """Whether this version of the driver has a function."""
        try:
            return bool(self.functions[name])
        except DeviceError:
            return False

    def call(self, name: str, *args: Any) -> None:
        """Call a function, and raise `DeviceError` if it fails."""
        if status := self.functions[name](*args):
            raise self.error(name, status)

    def get(self, kind: Any, name: str, *args: Any) -> int:
        """Call a function whose first parameter receives a ctypes `kind`, and return that."""
        result = kind()
        self.call(name, byref(result), *args)
        return int(result.value or 0)

    def address_of(self, name: str) -> int:
        """Return the address of a function, so that the C extension can call it."""
        return ctypes.cast(self.functions[name], c_void_p).value or 0

    def error(self, name: str, status: int) -> DeviceError:
        """Return the error, with advice, for a function that has failed with `status`."""
        code, text = (self._text(query, status) for query in ("cuGetErrorName", "cuGetErrorString"))
        usual = "check the GPU with nvidia-smi, and earlier kernels for faults."
        fix = _FIXES.get(code.removeprefix("CUDA_ERROR_"), usual)
        kind = OutOfMemory if status == OUT_OF_MEMORY else DeviceError
        error = kind(message("CUDA", f"{name} failed: {text} ({code}).", fix))
        error.code = status
        return error

    def _text(self, query: str, status: int) -> str:
        text = c_char_p()
        self.functions[query](status, byref(text))
        return text.value.decode() if text.value else f"error {status}"


@functools.cache
def driver() -> Driver:
    """Return the process's one driver, loading it the first time, or raise `DeviceError`."""
    try:
        library = ctypes.CDLL(_LIBRARY)
    except OSError:
        what = f"the NVIDIA driver ({_LIBRARY}) is not installed."
        raise DeviceError(message("CUDA", what, _WITHOUT_GPU)) from None
    return Driver(library)


@functools.cache
def installed_version() -> CudaVersion | None:
    """Return the driver's `version`, or None if there is no driver.

    This does not initialize the driver, so a child that is forked afterwards can still use it.
    """
    number = c_int()
    try:
        status = ctypes.CDLL(_LIBRARY).cuDriverGetVersion(byref(number))
    except OSError:
        return None
    return None if status else _version(number.value)


def _version(number: int) -> CudaVersion:
    return number // 1000, number % 1000 // 10
