"""The decorators, and the objects that they return.

`decorator` holds `jit`, which checks its options and returns a `CpuFunction` (`cpu_function`) or a
`Kernel` (`kernel`). `ufuncs` holds the classes of ufuncs for the CPU. All these
classes derive from `Dispatcher` (`dispatcher`), and leave each lookup to `_engine.pipeline`.

`kernel_inspection` and `kernel_overloads` give a kernel numba.cuda's members for inspecting it.
`kernel_arguments` prepares a launch's arguments for that lookup, and `pickling` sends a dispatcher
to another process. `static_types` is what only type checkers read. `precompile` builds entries
ahead of their use, and `adoption` puts numba's own functions on the cache.

`overrides` hands a ufunc's call to an operand that has its own `__array_ufunc__`. `disabled` gives
a plain function the members of a `CpuFunction`, under NUMBA_DISABLE_JIT. `notebooks` keeps
functions up to date under IPython.
"""
