"""The Vulkan back end, which compiles kernel IR to SPIR-V without any other compiler.

`compiler` takes a request to a result. It has `refusals` reject what only CUDA can run, and then
calls `emitter`, whose docstring specifies the bindings that the driver must provide.

These passes rewrite the IR, in this order:

    unrolling            Unrolls short loops. It runs before the shared passes narrow the integers.
    lowering             Replaces faults and copies of records with what SPIR-V can express.
    barrier_predication  Makes every thread reach every barrier, if some thread might not.
    nesting              Flattens branches, if they nest more deeply than lavapipe can follow.
    load_vectorization   Merges four adjacent accesses, which it finds with `affine`.
    partial_unrolling    Runs four iterations of a loop at a time, with their loads first.
    hoisting             Moves loads ahead of branches.

The last two move a load's address with `forward_substitution`. `points_to` tells the last three
passes, and the emitter, which regions of memory each pointer can reach.

These modules then emit the code. Each row builds on the rows below it:

    emitter                      statements, functions and entry points
    printing                     `print`
    expressions, threads         expressions and variables; indices, barriers and faults
    memory, atomics, regions     loads, stores and atomics
    operations                   the choice of code for an operation on numbers
    numbers, quotients           conversions; division and square roots
    floats, integers             all other arithmetic
    builder, values              instructions and structured control flow
    spirv                        the binary form

`maths` has the operations that SPIR-V lacks, such as an accurate `exp`, as device functions.
docs/backends.md explains the design, and lists the faults of drivers that the code works around.
"""
