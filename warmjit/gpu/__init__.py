"""The GPU API: numba.cuda's vocabulary for kernels, and the runtime for the host.

`jit` makes a `Kernel`. Intrinsics such as `grid` and `atomic` have a meaning only inside one. The
other functions run on the host, where they choose a device, make arrays, streams and events, and
record graphs.
"""

import importlib as _importlib
import sys as _sys
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any
from typing import cast as _cast

from numpy import bool_ as boolean
from numpy import (
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)

from warmjit._base.settings import simulates_cuda as _simulates_cuda
from warmjit._base.untraced import untraced as _untraced
from warmjit._driver.runtime.streams import Event, Stream
from warmjit._program.intrinsic_table import ABSENT as _ABSENT
from warmjit._program.intrinsic_table import INTRINSICS as _INTRINSICS
from warmjit._program.intrinsic_table import vector_type as _vector_type
from warmjit._program.vocabulary import Intrinsic as _Intrinsic
from warmjit.gpu._arena import Arena
from warmjit.gpu._arrays import DeviceArray
from warmjit.gpu._creation import device_array, device_array_like, to_device
from warmjit.gpu._graphs import Graph, GraphNode, capture
from warmjit.gpu._host import (
    Capabilities,
    capabilities,
    default_stream,
    devices,
    event,
    event_elapsed_time,
    is_available,
    jit,
    shutdown,
    stream,
    synchronize,
    use,
)
from warmjit.gpu._numba_cuda import HOMES as _NUMBA_CUDA_HOMES

if _TYPE_CHECKING:
    from warmjit._api.kernel import IndirectLaunch, Kernel
    from warmjit._driver.runtime.jobs import Job
    from warmjit._program.linking import LTOIR, Archive, Cubin, CUSource, Fatbin, Object, PTXSource
    from warmjit.gpu import bf16 as bf16
    from warmjit.gpu import libdevice as libdevice
    from warmjit.gpu import random as random
    from warmjit.gpu._external import declare_device
    from warmjit.gpu._numba_cuda.compiling import (
        compile,
        compile_all,
        compile_for_current_device,
        compile_ptx,
        compile_ptx_for_current_device,
    )
    from warmjit.gpu._numba_cuda.config import config
    from warmjit.gpu._numba_cuda.devices import (
        Context,
        Device,
        close,
        current_context,
        defer_cleanup,
        get_current_device,
        gpus,
        list_devices,
        require_context,
        select_device,
    )
    from warmjit.gpu._numba_cuda.diagnostics import (
        cuda_error,
        detect,
        is_bfloat16_supported,
        is_float16_supported,
        is_fp8_supported,
        is_supported_version,
        profile_start,
        profile_stop,
        profiling,
    )
    from warmjit.gpu._numba_cuda.errors import CudaAPIError, CudaSupportError
    from warmjit.gpu._numba_cuda.mapping import (
        MappedArray,
        managed_array,
        mapped,
        mapped_array,
        mapped_array_like,
    )
    from warmjit.gpu._numba_cuda.memory import (
        In,
        InOut,
        Out,
        as_cuda_array,
        from_cuda_array_interface,
        is_cuda_array,
    )
    from warmjit.gpu._numba_cuda.streams import (
        external_stream,
        legacy_default_stream,
        per_thread_default_stream,
    )
    from warmjit.gpu._numba_cuda.ufuncs import guvectorize, reduce, vectorize
    from warmjit.gpu._pinned import pinned, pinned_array, pinned_array_like
    from warmjit.gpu._reducing import Reduce
    from warmjit.gpu._ufuncs import GpuUfunc

    class _Axes:
        """What `threadIdx` and its like are within a kernel."""

        x: int
        y: int
        z: int


# The names that kernels use. Each has a row in `_program/intrinsic_table.py`.
threadIdx = _cast("_Axes", _INTRINSICS["threadIdx"])
blockIdx = _cast("_Axes", _INTRINSICS["blockIdx"])
blockDim = _cast("_Axes", _INTRINSICS["blockDim"])
gridDim = _cast("_Axes", _INTRINSICS["gridDim"])
shared = _INTRINSICS["shared"]
local = _INTRINSICS["local"]
const = _INTRINSICS["const"]
atomic = _INTRINSICS["atomic"]
cg = _INTRINSICS["cg"]
fp16 = _INTRINSICS["fp16"]
laneid = _cast("int", _INTRINSICS["laneid"])
warpsize = _cast("int", _INTRINSICS["warpsize"])
grid = _INTRINSICS["grid"]
gridsize = _INTRINSICS["gridsize"]
syncthreads = _INTRINSICS["syncthreads"]
syncthreads_count = _INTRINSICS["syncthreads_count"]
syncthreads_and = _INTRINSICS["syncthreads_and"]
syncthreads_or = _INTRINSICS["syncthreads_or"]
syncwarp = _INTRINSICS["syncwarp"]
threadfence = _INTRINSICS["threadfence"]
threadfence_block = _INTRINSICS["threadfence_block"]
threadfence_system = _INTRINSICS["threadfence_system"]
nanosleep = _INTRINSICS["nanosleep"]
activemask = _INTRINSICS["activemask"]
lanemask_lt = _INTRINSICS["lanemask_lt"]
shfl_sync = _INTRINSICS["shfl_sync"]
shfl_up_sync = _INTRINSICS["shfl_up_sync"]
shfl_down_sync = _INTRINSICS["shfl_down_sync"]
shfl_xor_sync = _INTRINSICS["shfl_xor_sync"]
all_sync = _INTRINSICS["all_sync"]
any_sync = _INTRINSICS["any_sync"]
eq_sync = _INTRINSICS["eq_sync"]
ballot_sync = _INTRINSICS["ballot_sync"]
match_any_sync = _INTRINSICS["match_any_sync"]
match_all_sync = _INTRINSICS["match_all_sync"]
popc = _INTRINSICS["popc"]
brev = _INTRINSICS["brev"]
clz = _INTRINSICS["clz"]
ffs = _INTRINSICS["ffs"]
selp = _INTRINSICS["selp"]
fma = _INTRINSICS["fma"]
cbrt = _INTRINSICS["cbrt"]
literal_unroll = _INTRINSICS["literal_unroll"]
ldca = _INTRINSICS["ldca"]
ldcg = _INTRINSICS["ldcg"]
ldcs = _INTRINSICS["ldcs"]
ldcv = _INTRINSICS["ldcv"]
ldlu = _INTRINSICS["ldlu"]
stcg = _INTRINSICS["stcg"]
stcs = _INTRINSICS["stcs"]
stwb = _INTRINSICS["stwb"]
stwt = _INTRINSICS["stwt"]
bfloat16: _Any = _INTRINSICS["bfloat16"]  # It serves as a dtype too.

__all__ = [
    "LTOIR",
    "Archive",
    "Arena",
    "CUSource",
    "Capabilities",
    "Context",
    "Cubin",
    "CudaAPIError",
    "CudaSupportError",
    "Device",
    "DeviceArray",
    "Event",
    "Fatbin",
    "GpuUfunc",
    "Graph",
    "GraphNode",
    "In",
    "InOut",
    "IndirectLaunch",
    "Job",
    "Kernel",
    "MappedArray",
    "Object",
    "Out",
    "PTXSource",
    "Reduce",
    "Stream",
    "activemask",
    "all_sync",
    "any_sync",
    "as_cuda_array",
    "atomic",
    "ballot_sync",
    "bfloat16",
    "blockDim",
    "blockIdx",
    "boolean",
    "brev",
    "capabilities",
    "capture",
    "cbrt",
    "cg",
    "close",
    "clz",
    "compile",
    "compile_all",
    "compile_for_current_device",
    "compile_ptx",
    "compile_ptx_for_current_device",
    "complex64",
    "complex128",
    "config",
    "const",
    "cuda_error",
    "current_context",
    "declare_device",
    "default_stream",
    "defer_cleanup",
    "detect",
    "device_array",
    "device_array_like",
    "devices",
    "eq_sync",
    "event",
    "event_elapsed_time",
    "external_stream",
    "ffs",
    "float16",
    "float32",
    "float64",
    "fma",
    "fp16",
    "from_cuda_array_interface",
    "get_current_device",
    "gpus",
    "grid",
    "gridDim",
    "gridsize",
    "guvectorize",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_available",
    "is_bfloat16_supported",
    "is_cuda_array",
    "is_float16_supported",
    "is_fp8_supported",
    "is_supported_version",
    "jit",
    "laneid",
    "lanemask_lt",
    "ldca",
    "ldcg",
    "ldcs",
    "ldcv",
    "ldlu",
    "legacy_default_stream",
    "list_devices",
    "literal_unroll",
    "local",
    "managed_array",
    "mapped",
    "mapped_array",
    "mapped_array_like",
    "match_all_sync",
    "match_any_sync",
    "nanosleep",
    "per_thread_default_stream",
    "pinned",
    "pinned_array",
    "pinned_array_like",
    "popc",
    "profile_start",
    "profile_stop",
    "profiling",
    "reduce",
    "require_context",
    "select_device",
    "selp",
    "shared",
    "shfl_down_sync",
    "shfl_sync",
    "shfl_up_sync",
    "shfl_xor_sync",
    "shutdown",
    "stcg",
    "stcs",
    "stream",
    "stwb",
    "stwt",
    "synchronize",
    "syncthreads",
    "syncthreads_and",
    "syncthreads_count",
    "syncthreads_or",
    "syncwarp",
    "threadIdx",
    "threadfence",
    "threadfence_block",
    "threadfence_system",
    "to_device",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "use",
    "vectorize",
    "warpsize",
]

#: The modules of the names that a program with no kernel does not need. They load on first use.
_HOMES = {
    "IndirectLaunch": "warmjit._api.kernel",
    "Job": "warmjit._driver.runtime.jobs",
    "Kernel": "warmjit._api.kernel",
    "declare_device": "warmjit.gpu._external",
    **dict.fromkeys(
        ["Archive", "CUSource", "Cubin", "Fatbin", "LTOIR", "Object", "PTXSource"],
        "warmjit._program.linking",
    ),
    **dict.fromkeys(["pinned", "pinned_array", "pinned_array_like"], "warmjit.gpu._pinned"),
    **_NUMBA_CUDA_HOMES,
}
_VECTOR_TYPES: dict[tuple[str, int], _Intrinsic] = {}
_SUBMODULES = ("bf16", "libdevice", "random")


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, *_SUBMODULES})


if not _TYPE_CHECKING:  # A type checker that saw this function would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return _importlib.import_module(f"warmjit.gpu.{name}")
        if name in _HOMES:
            return globals().setdefault(name, getattr(_importlib.import_module(_HOMES[name]), name))
        if vector := _vector_type(name):
            item, length = vector  # An alias such as `float4` is the same object.
            return _VECTOR_TYPES.setdefault(vector, _Intrinsic(f"{item}x{length}"))
        fix = f"\nFix: {_ABSENT[name]}" if name in _ABSENT else ""
        raise AttributeError(f"module 'warmjit.gpu' has no attribute {name!r}{fix}")

    if _simulates_cuda():
        _importlib.import_module("warmjit.gpu._simulator").take_over(globals())
    else:
        _ON_HOST = (
            "default_stream device_array device_array_like event stream synchronize to_device"
        )
        _untraced(*_ON_HOST.split())(_sys.modules[__name__])
