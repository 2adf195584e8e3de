"""Builds entries ahead of their use, in this process or on an executor's workers.

There are two ways in. `examples` is the `precompile` method of a function, and `recorded` is
`warmjit.precompile`, which follows the journals of an earlier run. For each line of a journal,
`importing` finds the function, and `call_decoding` makes the call again.

Both ways describe each entry as a `Build`, which `builds` can hand to workers. `adopted` has the
builds of numba's own functions.
"""
