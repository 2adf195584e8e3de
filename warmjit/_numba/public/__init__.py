"""Compiles CPU functions through numba's public API alone, for a numba that we do not know.

Nothing here patches numba, and the code lives only as long as the process. `compiler` has the entry
points. `units` makes an ordinary `numba.njit` function of each specialized source, after
`rewriting` has added calls of `intrinsics` to it. `ufuncs` builds NumPy's ufuncs, and `conversions`
helps to choose among declared signatures.

The usual compiler changes numba's code generation, so that a constant cannot change a result. Here
the optimizer is simply not told the constants, and an intrinsic makes signed integers wrap around.
"""

from warmjit._base.imports import import_whole

# The modules here import parts of numba. That is safe only once all of numba has been imported.
import_whole("numba")
