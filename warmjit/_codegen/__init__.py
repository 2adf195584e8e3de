"""The GPU compilers, from a request to the contents of its entry. A warm process imports none.

`kernels` infers a request's IR with `warmjit._infer`, and optimizes it with the shared `passes`.
The back ends `cuda` and `vulkan` then write it as code. The entry point of each is
`compiler.compile_request`.
"""
