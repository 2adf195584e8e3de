"""Refuses a kernel that needs something which an older GPU lacks."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from warmjit._base.errors import Refusal
from warmjit._infer import ir
from warmjit._program import intrinsic_table
from warmjit._program.types.model import Scalar

#: The first capability that has each of these effects, and what a kernel can use instead.
_EFFECTS = {
    "grid_sync": (60, "a barrier for the whole grid", "split the kernel in two at this point"),
    "nanosleep": (70, "`gpu.nanosleep`", "leave it out"),
    "match_any_sync": (70, "`gpu.match_any_sync`", "compare with shfl_sync and ballot_sync"),
    "match_all_sync": (70, "`gpu.match_all_sync`", "compare with shfl_sync and all_sync"),
}
_HALF_ATOMIC = (70, "an atomic on 16-bit floats", "use an array of float32")
#: The effects whose results are the same however a warp's threads are scheduled.
_BLOCK_BARRIERS = frozenset(
    ["syncthreads", "syncthreads_count", "syncthreads_and", "syncthreads_or"]
)


def check(root: ir.Function, layout: Sequence[str], capability: int) -> None:
    """Refuse the first effect that a capability lacks, and arguments that it cannot take."""
    for effect in ir.effects(root):
        needed = _HALF_ATOMIC if _is_half_atomic(effect) else _EFFECTS.get(effect.name)
        if needed and capability < needed[0]:
            first, subject, instead = needed
            what = f"{subject} needs sm_{first} or later, but this is for sm_{capability}."
            raise effect.site.error(what, f"{instead}, or use a newer GPU.")
    if capability < 70 and (size := struct.calcsize("".join(layout))) > 4096:
        what = f"the arguments take {size} bytes, and the limit on sm_{capability} is 4096."
        raise Refusal(what, "pass the numbers in an array.")


def depends_on_scheduling(root: ir.Function) -> bool:
    """Whether a kernel's threads interact by other means than the barriers of their block."""
    names = {effect.name for effect in ir.effects(root)}
    return bool(names - _BLOCK_BARRIERS - {"print", "fault"})


def _is_half_atomic(effect: ir.Effect) -> bool:
    row, kind = intrinsic_table.PRIMITIVES.get(effect.name), effect.target and effect.target.type
    is_atomic = row is not None and isinstance(row.rule, intrinsic_table.AtomicRule)
    return is_atomic and isinstance(kind, Scalar) and bool(kind.half)
