"""Writes the kernel of an indirect launch, whose grid the host does not know.

The host launches as many blocks as fit on the GPU, and each loops over virtual blocks of the real
grid.

A thread that returns from a virtual block has not exited, so barriers and warp operations would
wait for it. Where that can happen, the thread keeps joining them until the rest of its block has
returned too.
"""

from __future__ import annotations

from collections.abc import Sequence

from warmjit._base.errors import Refusal
from warmjit._codegen.cuda import effects
from warmjit._codegen.passes import divergence
from warmjit._infer import ir
from warmjit._program import intrinsic_table

#: The first parameter of each device function: the current virtual block.
PARAMETER = "const VirtualBlock& block"
#: The kernel's last parameters: the size of the grid, and a flag that is set if it is too large.
KERNEL_PARAMETERS = ("const unsigned* counts", "unsigned* trouble")
#: The registers that are read from the virtual block.
REGISTERS = ("blockIdx", "gridDim")
#: The barriers of a block, and how each counts its votes where returned threads join it.
_VOTES = {
    "syncthreads": "count_block(false)",
    "syncthreads_count": "count_block({})",
    "syncthreads_or": "count_block({}) != 0",
    "syncthreads_and": "count_block(!({})) == 0",
}


def _takes_mask(name: str) -> bool:
    row = intrinsic_table.PRIMITIVES.get(name)
    return row is not None and "mask" in row.defaults


class VirtualGrid:
    """Writes a kernel's loop over virtual blocks, and the effects that must allow for that loop."""

    def __init__(self, root: ir.Function, capability: int) -> None:
        for effect in (each for each in ir.effects(root) if each.name == "grid_sync"):
            what = "an indirect launch cannot synchronize its grid, which may not fit on the GPU."
            raise effect.site.error(what, "split the kernel in two here, or launch it directly.")
        for effect in (each for each in ir.effects(root) if each.name == "external"):
            what = "an indirect launch cannot call external code, which would see the wrong block."
            raise effect.site.error(what, "launch it directly.")
        names = {effect.name for effect in ir.effects(root)}
        barriers = names & _VOTES.keys()
        self._has_warps = "activemask" in names or any(map(_takes_mask, names))
        #: Whether threads that have returned must keep joining the barriers.
        self._rejoins_barriers = bool(barriers) and (
            self._has_warps or divergence.can_miss_barrier(root)
        )
        #: Each barrier then counts the threads at work, so votes need a second round.
        self._has_votes = bool(barriers - {"syncthreads"})
        self._shares = bool(barriers or ir.buffers(root, "shared") or ir.buffers(root, "dynamic"))
        if capability < 70 and (self._has_warps or self._rejoins_barriers):
            # Returned threads join the others from another place in the code, which needs the
            # threads of a warp to be scheduled independently.
            subject = "a warp operation" if self._has_warps else "a `return` before a barrier"
            what = (
                f"an indirect launch of a kernel with {subject} needs sm_70 or later, but this is "
                f"for sm_{capability}."
            )
            raise Refusal(what, "launch it directly, or use a newer GPU.")

    def effect(self, node: ir.Effect, operands: Sequence[str]) -> str:
        """Return the C expression for an effect, in a form that allows for returned threads."""
        if _takes_mask(node.name):
            return effects.effect(node, [f"meet_warp(true, {operands[0]})", *operands[1:]])
        if not (self._rejoins_barriers and node.name in _VOTES):
            return effects.effect(node, operands)
        steps = ["meet_warp(true, 0)"] if self._has_warps else []
        steps.append("count_block(true)")
        if self._has_votes:
            steps.append(_VOTES[node.name].format(*operands))
        return f"({', '.join(steps)})"

    def loop(self, call: str) -> list[str]:
        """Return the kernel's lines, around the `call` that does one virtual block's work."""
        start = "VirtualBlock block = first_block(counts, trouble)"
        clauses = f"{start}; begin_block(block); block.number += gridDim.x"
        return [f"for ({clauses}) {{", *(f"    {line}" for line in (call, *self._ending())), "}"]

    def _ending(self) -> list[str]:
        """Return the lines in which a thread waits for the rest of its virtual block."""
        if self._rejoins_barriers:
            meeting = "meet_warp(false, 0), " if self._has_warps else ""
            votes = " count_block(false); " if self._has_votes else ""
            return [f"while ({meeting}count_block(false)) {{{votes}}}"]
        lines = ["meet_warp(false, 0);"] if self._has_warps else []
        if self._shares:  # The next virtual block uses the same shared memory.
            lines.append("__syncthreads();")
        return lines
