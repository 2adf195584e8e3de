"""The operations that SPIR-V lacks, or has only roughly, written in the kernel language.

A driver may fuse or regroup arithmetic, assume that it meets no NaN, flush denormals, and be a few
ULPs off in a quotient or a root. So special cases are told by their bits, and `floats.pin` stands
wherever the order of operations matters. Nothing for float32 or complex64 uses float64.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Sequence

from warmjit._codegen.vulkan import quotients
from warmjit._codegen.vulkan.maths import device
from warmjit._infer import ir
from warmjit._program import intrinsic_table
from warmjit._program.types.model import FLOAT32, FLOAT64, Scalar

# For each kind of first operand, the operations in each module. After a colon stands the function.
_MODULES = {
    "f": {
        "exponentials": "exp exp2 exp10 expm1 sinh cosh tanh",
        "logarithms": "log log1p log2 log10 asinh acosh atanh",
        "circular": "sin cos tan",
        "angles": "asin acos atan atan2",
        "powers": "pow:real_pow real_int_pow hypot",
        "special": "erf erfc gamma lgamma",
        "floats": "significand exponent fraction ldexp nextafter",
        "division": "fmod remainder floordiv mod round_to",
        "complexes": "rect",
    },
    "i": {"powers": "pow:int_pow"},
    "u": {"powers": "pow:int_pow"},
    "c": {
        "complexes": """add sub mul truediv eq ne nonzero isnan isinf isfinite neg conjugate
            abs:length phase exp log log10 pow:power sqrt sinh cosh tanh asinh acosh atanh sin cos
            tan asin acos atan""",
    },
}
_PLACES = {
    (kind, name): (module, function or name)
    for kind, modules in _MODULES.items()
    for module, words in modules.items()
    for name, _, function in (word.partition(":") for word in words.split())
} | {
    ("f", name): (row.vulkan.module, row.vulkan.function)
    for name, row in intrinsic_table.PRIMITIVES.items()
    if isinstance(row.vulkan, intrinsic_table.Maths)
}
# These only approximate. The others must round each step as numba does, or be exact.
_PINNED = ("exponentials", "logarithms", "circular", "angles", "special")


def is_call(node: ir.Expr) -> bool:
    """Whether it is an operation that is done here."""
    if not isinstance(node, ir.Operation):
        return False
    kind = node.operands[0].type
    return isinstance(kind, Scalar) and (kind.kind, node.name) in _PLACES


def is_long(node: ir.Expr) -> bool:
    """Whether it is a call, a float division or a root: dozens of instructions, with branches."""
    return is_call(node) or (isinstance(node, ir.Operation) and node.name in quotients.OPERATIONS)


def calls_in(block: list[ir.Stmt]) -> int:
    """A driver compiles a copy of the function for each one."""
    return sum(map(is_call, ir.expressions_in(block)))


def is_pinned(name: str, operand_types: Sequence[Scalar]) -> bool:
    """Whether its pins are all the guards that it needs."""
    if any(kind is not FLOAT32 for kind in operand_types):
        return False
    return name in ("pow", "cbrt", "hypot") or _PLACES["f", name][0] in _PINNED


def implementation(name: str, operand_types: Sequence[Scalar]) -> ir.Function | None:
    """The function for an IR operation, if there is one here. Callers must not change it.

    Its body may use other such operations, but never in a cycle.
    """
    return _implementation(name, *operand_types)


@functools.cache
def _implementation(name: str, *types: Scalar) -> ir.Function | None:
    kind = types[0].kind
    if name == "pow" and kind == "f" and types[1].integral:
        name = "real_int_pow"
    if (kind, name) not in _PLACES or (kind == "f" and types[0] not in (FLOAT32, FLOAT64)):
        return None
    module, function = _PLACES[kind, name]
    return device.infer(getattr(importlib.import_module(f"{__name__}.{module}"), function), types)
