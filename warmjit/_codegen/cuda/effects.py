"""How atomics, barriers, warp operations and `print` are written in CUDA C."""

from __future__ import annotations

from collections.abc import Sequence

from warmjit._codegen.cuda import operations
from warmjit._codegen.cuda.operations import WORDS, c_type
from warmjit._infer import ir
from warmjit._program.types.model import FLOAT64, INT64, UINT32, Scalar

_CALLS = {
    "grid_sync": "grid_sync({})",
    "eq_sync": "__uni_sync({})",
    "match_all_sync": "[&] {{ int same; return __match_all_sync({}, &same); }}()",
}
_ATOMICS = {
    "add": "Add", "and_": "And", "or_": "Or", "xor": "Xor", "exch": "Exch", "cas": "CAS",
    "min": "Min", "max": "Max", "inc": "Inc", "dec": "Dec",
}  # fmt: skip
# What replaces `old`, where the hardware has no instruction. A NaN stays under min and max, and
# gives way under nanmin and nanmax; a NaN is never stored. So it is on numba.cuda.
_UPDATES = {
    "min": "value < old ? value : old",
    "max": "value > old ? value : old",
    "nanmin": "value == value && !(value >= old) ? value : old",
    "nanmax": "value == value && !(value <= old) ? value : old",
    "inc": "old >= value ? 0 : old + 1",
    "dec": "old == 0 || old > value ? value : old - 1",
}


def effect(node: ir.Effect, operands: Sequence[str]) -> str:
    if isinstance(node.detail, ir.PrintFormat):
        return _print(node.detail, operands)
    if node.name.startswith("atomic."):
        assert node.target and isinstance(node.target.type, Scalar)
        return _atomic(node.name.removeprefix("atomic."), node.target.type, *operands)
    return _CALLS.get(node.name, f"__{node.name}({{}})").format(", ".join(operands))


def _atomic(name: str, kind: Scalar, address: str, *numbers: str) -> str:
    item, word, value = c_type(kind), WORDS[kind.bits], numbers[-1]
    if name == "sub":
        name, value = "add", operations.operation("neg", kind, [kind], [value])
    if kind.integral:
        name = name.removeprefix("nan")
    update = _UPDATES.get(name)
    if kind.half:
        update = operations.operation("add", kind, [kind, kind], ["old", "value"])
    elif kind is UINT32 or (kind.integral and name in ("min", "max")):
        update = None
    if update:
        change = f"[value = {value}]({item} old) -> {item} {{ return {update}; }}"
        return f"atomic_update<{word}>({address}, {change})"
    arguments = [*numbers[:-1], value]
    if (kind is INT64 and name not in ("min", "max")) or (kind is FLOAT64 and name == "exch"):
        raw = ", ".join(f"bitcast<u64>({each})" for each in arguments)
        return f"bitcast<{item}>(atomic{_ATOMICS[name]}((u64*){address}, {raw}))"
    return f"atomic{_ATOMICS[name]}({address}, {', '.join(arguments)})"


def _print(detail: ir.PrintFormat, operands: Sequence[str]) -> str:
    pattern, arguments, numbers = "", [], iter(operands)
    for part in detail.parts:
        if isinstance(part, str):
            pattern += part.replace("%", "%%").replace("\0", "\\x00")
            continue
        flags, letter, number = part.specification[:-1], part.specification[-1], next(numbers)
        pattern += f"%{flags}{'ll' * (letter in 'du')}{letter}"
        arguments.append(f'({number} ? "True" : "False")' if letter == "s" else number)
    return f"printf({', '.join([operations.string(pattern), *arguments])})"
