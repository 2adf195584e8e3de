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
    export: Export,
    root: ir.Function,
    count: int,
    examples: Sequence[Any],
    kernel: str | None,
    callee: str,
) -> str:
    """Return the exported definition, which calls the device function `callee`.

    `root` has `count` results of its own, and one more if an assertion can end it. `examples` are
    the staged arguments that it takes. A kernel has the attributes in `kernel`.
    """
    own, may_fail = root.results[:count], len(root.results) > count
    _check(root, own)
    parameters: list[str] = []
    variables = iter(root.parameters)
    arguments = [text for each in examples for text in _arguments(each, variables, parameters)]
    kind = c_type(own[0]) if own else "void"
    lines = [f"{kind} result = {{}};"] * len(own) + ["bool failed = false;"]
    lines.append(
        f"{callee}({', '.join(arguments + ['result'] * len(own) + ['failed'] * may_fail)});"
    )
    if kernel is not None:
        start = f"__global__ void {kernel}".strip()
    elif export.abi == "c":
        start = f"__device__ {kind}"
        lines += ["return failed ? decltype(result){} : result;"] * len(own)
    else:
        start = "__device__ int"
        parameters.insert(0, f"{kind}* place")
        lines += [*["if (!failed) *place = result;"] * len(own), "return failed;"]
    body = "".join(f"    {line}\n" for line in lines)
    return f'extern "C" {start} {export.symbol}({", ".join(parameters)}) {{\n{body}}}\n'


def _check(root: ir.Function, results: Sequence[ir.Kind]) -> None:
    if len(results) > 1 or any(isinstance(each, ir.Pointer) for each in results):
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
