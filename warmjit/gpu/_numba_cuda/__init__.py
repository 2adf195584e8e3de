"""numba.cuda's names for the host, written in terms of the rest of `gpu`.

`gpu` exports them, and imports each module here only when one of its names is first used.
"""

_NAMES = {
    "compiling": """compile compile_all compile_for_current_device compile_ptx
        compile_ptx_for_current_device""",
    "ufuncs": "GpuUfunc Reduce guvectorize reduce vectorize",
    "config": "config",
    "devices": """Context Device close current_context defer_cleanup get_current_device gpus
        list_devices require_context select_device""",
    "diagnostics": """cuda_error detect is_bfloat16_supported is_float16_supported
        is_fp8_supported is_supported_version profile_start profile_stop profiling""",
    "errors": "CudaAPIError CudaSupportError",
    "mapping": "MappedArray managed_array mapped mapped_array mapped_array_like",
    "memory": "In InOut Out as_cuda_array from_cuda_array_interface is_cuda_array",
    "streams": "external_stream legacy_default_stream per_thread_default_stream",
}
#: The module of each name.
HOMES = {name: f"{__name__}.{module}" for module, names in _NAMES.items() for name in names.split()}
