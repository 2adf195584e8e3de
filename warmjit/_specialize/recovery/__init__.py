"""Recovers a function's definition from its bytecode, for kernels that have no source.

The entry point is `definition.recover`. Its result is checked against the bytecode, so a fault in
the other modules leads to a refusal and not to a wrong kernel.

Read the modules in this order:

1. `instructions` translates the bytecode of each version of Python into one set of *steps*, and
   `flow` links the steps into a graph.
2. `exits` finds the copies that Python has made of a function's last few instructions.
3. `blocks` runs the steps on a stack of syntax trees, which gives a graph with one statement or one
   test in each *block*. `values` builds the expressions and `assignments` the assignments.
4. `conditions` joins tests into `and`, `or` and conditional expressions, and `loops` gives each
   loop one block at which it starts.
5. `structure` turns the graph into nested statements, and `tidying` removes needless jumps.
6. `equivalence` compiles the result and compares it with the original.

`model` defines the blocks, and `nodes` has the helpers that make syntax trees.
"""
