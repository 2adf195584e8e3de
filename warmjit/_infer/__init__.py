"""The kernel front end: infers the types of specialized source, and lowers it to the typed IR.

Typing and lowering are one walk over the syntax tree, and numbers are typed by numba's rules.

- `program` is the entry point. It infers a kernel, and each device function that the kernel calls.
- `frame` holds the state of one function, and `values` defines what an expression lowers to.
- `statements` follows the type of each variable through branches and loops, with `assignments` and
  `iteration`.
- `expressions` lowers operators, and hands the rest to `indexing`, `ranges`, `attributes` and
  `calls`.
- `calls` lowers device functions, and with `closures` inner ones. It hands the rest to `functions`
  (Python's and NumPy's), `intrinsics` and `libdevice` (those of `warmjit.gpu`), `externals` and
  `printing`. `functions` relies on `classes`, `elementwise`, `reductions` and `special_values`.
- `buffers` lowers constants, and the arrays that a kernel declares.
- `stores` writes to arrays. `overlaps` keeps that right where a source shares memory with its
  target, using the loops of `sweeps` and the tests of `addresses`.
- `ir` defines the result, which `warmjit._codegen` compiles.
"""
