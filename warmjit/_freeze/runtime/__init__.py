"""The modules that only a frozen package runs. `vendoring.REPLACED` says whose places they take.

`pipeline` finds a call's entry on the `shelf`, and `target` loads it with the `c_modules`. A call
that has no entry goes to `fallback`, or for a kernel to `launch_fallback`.

The runtime ignores any numba in the process, and all settings of numba's and of warmjit's but
NUMBA_NUM_THREADS and WARMJIT_GPU. It writes no file.
"""
