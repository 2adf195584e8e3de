"""Writes a function for other CUDA code to call or launch, in the C ABI or in numba's.

In numba's ABI, a device function stores its result through a first parameter, and returns a status.
In both, an array is passed as two unused pointers, its size, its item size, its address, its
extents, and its strides in bytes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from warmjit._base.errors import Refusal
from warmjit._codegen.cuda.operations import c_type
from warmjit._infer import ir
from warmjit._program.options import Export
from warmjit._program.types.model import PARTS


def wrapper(
    export: Export, root: ir.Function, examples: Sequence[Any], kernel: str | None, callee: str
) -> str:
    """Return the exported definition, which calls the device function `callee`.

    `examples` are the staged arguments that `root` takes. For a kernel, `kernel` has the
    attributes of its declaration.
    """
    _check(root)
    parameters: list[str] = []
    variables = iter(root.parameters)
    arguments = [text for each in examples for text in _arguments(each, variables, parameters)]
    results = [f"{c_type(kind)} result;" for kind in root.results]
    call = f"{callee}({', '.join([*arguments, *['result'] * len(results)])});"
    kind = c_type(root.results[0]) if results else "void"
    if kernel is not None:
        start, end = f"__global__ void {kernel}".strip(), ""
    elif export.abi == "c":
        start, end = f"__device__ {kind}", "return result;" if results else ""
    else:
        parameters.insert(0, f"{kind}* place")
        start, end = "__device__ int", "*place = result; return 0;" if results else "return 0;"
    body = " ".join(filter(None, [*results, call, end]))
    return f'extern "C" {start} {export.symbol}({", ".join(parameters)}) {{\n    {body}\n}}\n'


def _check(root: ir.Function) -> None:
    if len(root.results) > 1 or any(isinstance(each, ir.Pointer) for each in root.results):
        what = "an exported function can return only one number."
        raise Refusal(what, "have it write its results to an array.")
    for effect in ir.effects(root):
        if effect.name == "fault":
            what = "exported code has no way to report an exception."
            raise effect.site.error(what, "return a status instead, and leave `debug` off.")


def _arguments(example: Any, variables: Iterator[ir.Var], parameters: list[str]) -> list[str]:
    """Declare the parameters for one argument, and return what the callee is passed for it."""

    def declare(kind: str) -> str:
        parameters.append(f"{kind} p{len(parameters)}")
        return f"p{len(parameters) - 1}"

    if example is None:
        declare("void*")
        return []
    if isinstance(example, tuple):
        return [text for item in example for text in _arguments(item, variables, parameters)]
    kind = next(variables).type
    if not isinstance(kind, ir.Pointer):
        if kind not in PARTS:
            return [declare(c_type(kind))]
        part = c_type(PARTS[kind])
        return [f"{c_type(kind)}{{{declare(part)}, {declare(part)}}}"]
    if example.dtype.names and not example.shape:  # A record is passed by its address alone.
        return [declare(c_type(kind))]
    for unused in ("void*", "void*", "i64", "i64"):
        declare(unused)
    address = declare(c_type(kind))
    extents = [declare("i64") for _ in example.shape]
    strides = [f"{declare('i64')} / {example.dtype.itemsize}" for _ in example.shape]
    passed = extents + strides[: -1 if example.contiguous else None]
    for _ in passed:
        next(variables)
    return [address, *passed]
