"""`warmjit freeze`, which gives a wheel its compiled code, so that it needs no compiler.

The frozen wheel has one more package, its *runtime*. That is a copy of the modules of warmjit that
a warm call needs, under a name of its own, in which the modules of `runtime` replace all that would
touch a cache folder or a compiler. `vendoring` says which modules those are, and writes the copy.

`command` runs the steps. `imports` points the wheel's code at the runtime, in which `numba_names`
stands for numba. During the `warm_up`, the runtime is a stand-in for the real warmjit, and
`recording` collects each entry that it uses, with its `variants`, under the names from `keys`.
`wheels` unpacks the input and packs the output.
"""
