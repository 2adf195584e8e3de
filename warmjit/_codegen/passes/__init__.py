"""The checks and rewrites of kernel IR that both back ends share.

`divergence` first refuses barriers that must hang, with the help of `neighbours`. `exits` turns the
silent end of a thread into returns, and under `debug`, `barrier_checks` guards the other barriers.
`pipeline` then runs these, in this order, and collects the guards that they rely on:

1. `aliasing` picks the plain or the overlap-safe form of each array assignment.
2. `writes` follows pointers to find the arrays that the kernel writes. `aliasing` uses it too.
3. `indices` finds the integer arguments that are worth a guard on their size.
4. `tighten` follows the bounds of integers, and has `arithmetic` rewrite each expression.
5. `adjacency` finds the arrays that are worth a guard on their alignment.

`intervals` and `paths` are helpers of the analyses.
"""
