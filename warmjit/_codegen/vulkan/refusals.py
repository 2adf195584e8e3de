"""Refuses what a kernel can do on CUDA, but not on Vulkan."""

from __future__ import annotations

from warmjit._codegen.passes.divergence import is_barrier
from warmjit._codegen.vulkan.threads import FENCES
from warmjit._infer import ir
from warmjit._program import intrinsic_table


def check(root: ir.Function) -> None:
    """Raise a `CompileError` at the first effect, or waiting loop, that Vulkan cannot run."""
    for effect in ir.effects(root):
        row = intrinsic_table.PRIMITIVES.get(effect.name)
        if row and isinstance(row.vulkan, intrinsic_table.Refused):
            raise effect.site.error(row.vulkan.what.format(name=row.name), row.vulkan.fix)
    for function in ir.functions(root):
        for node in function.statements:
            if isinstance(node, ir.Loop) and (poll := _poll_in(node)):
                refusal = intrinsic_table.NO_WAITING
                raise poll.site.error(f"this loop waits, and {refusal.what}", refusal.fix)


def _poll_in(loop: ir.Loop) -> ir.Effect | None:
    """Return the atomic or fence by which a loop waits for another thread, if it is such a loop."""
    inside = list(ir.statements(loop.body))
    if any(isinstance(each, (ir.Store, ir.Call, ir.For)) or is_barrier(each) for each in inside):
        return None
    assignments = [each for each in inside if isinstance(each, ir.Assign)]
    tested = _sources({*ir.variables(s.test for s in inside if isinstance(s, ir.If))}, assignments)
    counters = {s.target for s in assignments if s.target in ir.variables([s.value])}
    if counters & tested:
        # The loop gives up after some number of tries.
        return None
    effects = [each for each in inside if isinstance(each, ir.Effect)]
    atomics = [each for each in effects if each.name.startswith("atomic.")]
    places = [each.address for each in inside if isinstance(each, ir.Load)]
    assigned = ir.targets_in(loop.body)
    operands = [operand for each in atomics for operand in each.operands]
    if len(atomics) > 1 or assigned & ir.variables([*places, *operands]):
        # The loop makes progress by itself, with other addresses, operands or atomics.
        return None
    if not atomics:
        return next((each for each in effects if each.name in FENCES and places), None)
    name, operand = atomics[0].name.removeprefix("atomic."), atomics[0].operands[-1]
    while isinstance(operand, ir.Cast):
        operand = operand.operand
    is_zero = isinstance(operand, ir.Const) and operand.value == 0
    return atomics[0] if is_zero or name not in ("add", "sub", "inc", "dec", "xor") else None


def _sources(found: set[ir.Var], assignments: list[ir.Assign]) -> set[ir.Var]:
    """Return these variables, and all that they are computed from."""
    more = found | ir.variables(each.value for each in assignments if each.target in found)
    return found if more == found else _sources(more, assignments)
