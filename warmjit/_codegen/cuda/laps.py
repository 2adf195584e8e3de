"""Writes the kernel of an indirect launch, whose grid the host does not know.

As many blocks are launched as fit on the GPU, and each runs one lap for every block that it stands
for. A thread that returns has then not exited, so barriers and warp operations would wait for it.
Where that can happen, it keeps attending them until the rest of its block has returned too.
"""

from __future__ import annotations

from collections.abc import Sequence

from warmjit._codegen.cuda import effects
from warmjit._codegen.passes import divergence
from warmjit._infer import ir
from warmjit._program import intrinsic_table

#: Every function gets the first, and the kernel the others, after its own.
PARAMETER, KERNEL_PARAMETERS = "const Lap& lap", ("const unsigned* counts", "unsigned* trouble")
REGISTERS = ("blockIdx", "gridDim")
_VOTES = {
    "syncthreads": "count_block(false)",
    "syncthreads_count": "count_block({})",
    "syncthreads_or": "count_block({}) != 0",
    "syncthreads_and": "count_block(!({})) == 0",
}


def _takes_mask(name: str) -> bool:
    row = intrinsic_table.PRIMITIVES.get(name)
    return row is not None and "mask" in row.defaults


class Laps:
    def __init__(self, root: ir.Function) -> None:
        for effect in (each for each in ir.effects(root) if each.name == "grid_sync"):
            what = "an indirect launch cannot synchronize its grid, which may not fit on the GPU."
            raise effect.site.error(what, "split the kernel in two here, or launch it directly.")
        names = {effect.name for effect in ir.effects(root)}
        barriers = names & _VOTES.keys()
        self._has_warps = "activemask" in names or any(map(_takes_mask, names))
        self._is_attended = bool(barriers) and (
            self._has_warps or divergence.can_miss_barrier(root)
        )
        #: An attended barrier counts who is at work. These need a second round, for the votes.
        self._has_votes = bool(barriers - {"syncthreads"})
        self._shares = bool(barriers or ir.buffers(root, "shared") or ir.buffers(root, "dynamic"))

    def effect(self, node: ir.Effect, operands: Sequence[str]) -> str:
        if _takes_mask(node.name):
            return effects.effect(node, [f"meet_warp(true, {operands[0]})", *operands[1:]])
        if not (self._is_attended and node.name in _VOTES):
            return effects.effect(node, operands)
        steps = [*["meet_warp(true, 0)"] * self._has_warps, "count_block(true)"]
        steps += [_VOTES[node.name].format(*operands)] * self._has_votes
        return f"({', '.join(steps)})"

    def loop(self, call: str) -> list[str]:
        """The lines of the kernel, around the call that does one block's work."""
        meeting = "meet_warp(false, 0), " * self._has_warps
        if self._is_attended:
            votes = " count_block(false); " * self._has_votes
            ending = [f"while ({meeting}count_block(false)) {{{votes}}}"]
        else:
            ending = ["meet_warp(false, 0);"] * self._has_warps + [
                "__syncthreads();"
            ] * self._shares
        start = (
            "for (Lap lap = first_lap(counts, trouble); begin_lap(lap); lap.number += gridDim.x)"
        )
        return [f"{start} {{", *(f"    {line}" for line in (call, *ending)), "}"]
