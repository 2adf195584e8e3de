"""Writes atomics, barriers, warp operations and `print` as CUDA C."""

from __future__ import annotations

from collections.abc import Sequence

from warmjit._codegen.cuda import externals, operations
from warmjit._codegen.cuda.operations import WORDS, c_type
from warmjit._infer import ir
from warmjit._program import intrinsic_table
from warmjit._program.linking import ExternalFunction
from warmjit._program.types.model import FLOAT64, INT64, UINT32, Scalar


def effect(node: ir.Effect, operands: Sequence[str]) -> str:
    """Return the C expression for any effect but a fault, given those for its operands."""
    if isinstance(node.detail, ir.PrintFormat):
        return _print(node.detail, operands)
    if isinstance(node.detail, ExternalFunction):
        return externals.call(node.detail, operands)
    if node.name == "is_same_barrier":
        return f"is_same_barrier({operands[0]})"
    if node.name in intrinsic_table.HINTED_LOADS | intrinsic_table.HINTED_STORES:
        return _hinted_access(node, *operands)
    lowering = intrinsic_table.PRIMITIVES[node.name].cuda
    if isinstance(lowering, intrinsic_table.CudaAtomic):
        assert node.target and isinstance(node.target.type, Scalar)
        return _atomic(lowering, node.target.type, *operands)
    assert lowering
    return lowering.format(*operands)


def _hinted_access(node: ir.Effect, address: str, value: str = "") -> str:
    pointer = node.operands[0].type
    assert isinstance(pointer, ir.Pointer) and isinstance(pointer.item, Scalar)
    item, word = c_type(pointer.item), WORDS[pointer.item.bits]
    if value:
        return f"hinted_{node.name}(({word}*){address}, bitcast<{word}>({value}))"
    return f"bitcast<{item}>(hinted_{node.name}(({word}*){address}))"


def _atomic(lowering: intrinsic_table.CudaAtomic, kind: Scalar, address: str, *numbers: str) -> str:
    """Return a call of CUDA's own atomic, or a compare-and-swap loop where the type has none."""
    function, update = lowering.function, lowering.update
    item, word, value = c_type(kind), WORDS[kind.bits], numbers[-1]
    is_extreme = function in ("atomicMin", "atomicMax")
    if lowering.negates:
        value = operations.operation("neg", kind, [kind], [value])
    if kind.half:
        update = operations.operation("add", kind, [kind, kind], ["old", "value"])
    elif kind is UINT32 or (kind.integral and is_extreme):
        update = None
    if update:
        change = f"[value = {value}]({item} old) -> {item} {{ return {update}; }}"
        return f"atomic_update<{word}>({address}, {change})"
    arguments = [*numbers[:-1], value]
    if (kind is INT64 and not is_extreme) or (kind is FLOAT64 and function == "atomicExch"):
        raw = ", ".join(f"bitcast<u64>({each})" for each in arguments)
        return f"bitcast<{item}>({function}((u64*){address}, {raw}))"
    return f"{function}({address}, {', '.join(arguments)})"


def _print(detail: ir.PrintFormat, operands: Sequence[str]) -> str:
    pattern, arguments, numbers = "", [], iter(operands)
    for part in detail.parts:
        if isinstance(part, str):
            pattern += part.replace("%", "%%").replace("\0", "\\x00")
            continue
        flags, letter, number = part.specification[:-1], part.specification[-1], next(numbers)
        size = "ll" if letter in "du" else ""
        pattern += f"%{flags}{size}{letter}"
        arguments.append(f'({number} ? "True" : "False")' if letter == "s" else number)
    return f"printf({', '.join([operations.string(pattern), *arguments])})"
