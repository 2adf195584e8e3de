"""Describes what the user wrote and passed. Nothing here imports a compiler.

A decorator makes a `Function`:

    function          A Python function, with its parameters and what its decorator said.
    options           Checks the decorator's options, and fills in their defaults.
    signature_parser  Parses declared signatures. `signatures` applies them to kernels.

The first call with some types and constants makes a `Request`, which holds a `Program`:

    constants         Says which values can be constants, and when two are the same.
    arguments         Names the types of arguments.
    program           Follows each name that the function reads, through all its callees.
    bytecode          Finds those names, and makes a digest of the function's code.
    freezing          Copies each value that a name leads to, and describes it for the key.
                      `values` does so for plain values, and `library` for the toolchain's own.
    pointers          Describes C functions by their signatures, and finds their addresses.
                      `cython_exports` names those that Cython modules export.
    snapshot          One function with its frozen values. The compilers see only these.
    request           What the engine asks of a compiler, and what the compiler answers.

The rest is what the compilers, the drivers and `warmjit.gpu` must agree on:

    types             The types of values, and numba's rules for combining them.
    vocabulary        Objects such as `prange`, which mean something only in compiled code.
    intrinsic_table   One row for each name that kernels use from `warmjit.gpu`.
    architectures     The GPU architectures that a kernel can be compiled for.
    assumptions       The guards that a kernel's code can rely on.
    kernel_manifests  What a kernel's compiler tells the driver.
"""
