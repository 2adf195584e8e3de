"""The CUDA driver, which loads cubins, moves arrays and launches kernels. It imports no compiler.

`device` implements the runtime's interfaces with the help of `memory`, `module` and `graphs`. They
all call NVIDIA's library, which `library` loads, through `context`.
"""
