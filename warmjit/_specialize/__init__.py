"""The specializer: a partial evaluator that turns Python source and constants into Python source.

Both the CPU and the GPU compilers start from its output. The entry point is `residual.specialize`.
It walks a function's syntax tree, and does constant folding, branch pruning and loop unrolling.

The specialized function must give the same bits as the unspecialized one. The one intended
difference is that a pruned branch no longer takes part in type inference. Most of the care in this
package goes into that rule: where it cannot be guaranteed, the work is left for run time.

Terms:

- A value is *static* if it is known while specializing, and *dynamic* if it is not.
- A static value is *specialized* if it comes from an item of `specialize` or from unrolling.
  Literals and globals are static too, but the unspecialized function also sees them as constants.
- An *abstract value* is what we know about a value: perhaps its type, and perhaps the value itself.
- An *environment* maps each local variable to its abstract value at one point of the function.
- A *join* is a point where paths of control flow meet, such as the end of an `if`.
- *Residual code* is the code that is left for run time. To *lift* a static value is to write it
  into the residual code.
- To *carry* a constant is to specialize a callee on it.

Read the modules in this order:

1. `abstract_values` and `state` define the data: abstract values, and the state of one pass.
2. `residual` runs the passes over one function, and holds the result.
3. `statements` follows control flow and prunes branches. `loops` evaluates and unrolls loops.
4. `expressions` folds an expression. It folds the operands, then hands the node to `operators`,
   `access` or `calls`. Those compute with `arithmetic`, which gives the results of compiled code.
5. `carrying` defines the specializer's input, a partial application, and carries constants.

The others can be read as they are needed:

- `source` finds a function's syntax tree, and `scopes` analyzes the names in it.
- `recovery` rebuilds the syntax tree from bytecode, for a kernel that has no source.
- `literals` and `duplicated_exits` model the folding that Python does itself, and `numba_pruning`
  models numba's pruning.
- `variables` keeps numba from treating specialized constants as literals.
- `narrowing` decides whether unspecialized code may replace the specializations, which a
  function needs once it has reached `max_variants`.
"""
