"""numba.cuda's names for the host, written in terms of the rest of `gpu`.

`gpu` exports them, and imports each module here only when one of its names is first used.
"""

_NAMES = {
    "compiling": """compile compile_all compile_for_current_device compile_ptx
        compile_ptx_for_current_device""",
    "ufuncs": "GpuUfunc Reduce guvectorize reduce vectorize",
}
#: The module of each name.
HOMES = {name: f"{__name__}.{module}" for module, names in _NAMES.items() for name in names.split()}
