"""The GPU API: numba.cuda's vocabulary for kernels, and device arrays for the host."""

from warmjit._cuda_driver.launch import synchronize
from warmjit._cuda_driver.memory import to_device
from warmjit._program.vocabulary import Intrinsic as _Intrinsic
from warmjit.gpu._host import device_array, device_array_like, is_available, jit

threadIdx = _Intrinsic("threadIdx", "x", "y", "z")
blockIdx = _Intrinsic("blockIdx", "x", "y", "z")
blockDim = _Intrinsic("blockDim", "x", "y", "z")
gridDim = _Intrinsic("gridDim", "x", "y", "z")
warpsize = _Intrinsic("warpsize")
grid = _Intrinsic("grid")
gridsize = _Intrinsic("gridsize")
shared = _Intrinsic("shared", "array")
local = _Intrinsic("local", "array")
syncthreads = _Intrinsic("syncthreads")

__all__ = [
    "blockDim",
    "blockIdx",
    "device_array",
    "device_array_like",
    "grid",
    "gridDim",
    "gridsize",
    "is_available",
    "jit",
    "local",
    "shared",
    "synchronize",
    "syncthreads",
    "threadIdx",
    "to_device",
    "warpsize",
]
