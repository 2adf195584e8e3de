"""The CUDA back end: writes kernel IR as CUDA C, and has NVRTC compile that to PTX and a cubin.

`compiler` is the entry point. `emitter` writes functions and statements, with `operations` for
expressions, `effects` for atomics, barriers and `print`, `memory` for buffers, and `indirect` for
indirect launches. `prelude` adds the C++ helpers that the code names, and `requirements` refuses
what an older GPU lacks. `nvrtc` calls the compiler, `clamps` works around a bug in it, and
`resources` reads its output for the entry's report.
"""
