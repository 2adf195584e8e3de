"""Atomics, in one way for each region: by instruction, by exchanges, by repeating, or under a lock.

The usual loop around a compare-exchange cannot be had: naga 29 aborts the process on a module that
reads the result of one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from warmjit._codegen.vulkan import floats, integers, numbers
from warmjit._codegen.vulkan.origins import Access
from warmjit._codegen.vulkan.regions import Region, rescaled
from warmjit._codegen.vulkan.values import Place, Value
from warmjit._program import intrinsic_table
from warmjit._program.types.model import BOOL, FLOAT32, Scalar

EXTREMES = ("min", "max", "nanmin", "nanmax")

# What replaces `old`.
_ON_INTEGERS: dict[str, Callable[..., Value]] = {
    **integers.OPERATIONS,
    "nanmin": integers.OPERATIONS["min"],
    "nanmax": integers.OPERATIONS["max"],
    "exch": lambda _, value: value,
    "cas": lambda old, expected, value: old.equals(expected).choose(value, old),
    "inc": lambda old, value: (old < value).choose(old + 1, 0),
    "dec": lambda old, value: (old.equals(0) | (old > value)).choose(value, old - 1),
}
# A NaN stays under min and max, and gives way under nanmin and nanmax; a NaN is never stored.
_ON_FLOATS: dict[str, Callable[..., Value]] = {
    **floats.OPERATIONS,
    "nanmin": lambda old, new: (floats.is_nan(new) | floats.at_most(old, new)).choose(old, new),
    "nanmax": lambda old, new: (floats.is_nan(new) | floats.at_most(new, old)).choose(old, new),
    "exch": lambda _, value: value,
}


def instruction(cell: Scalar, access: Access) -> str | None:
    """Return the opcode that does an atomic on a region's cells, if there is one."""
    name, kind = access.name, access.type
    row = intrinsic_table.PRIMITIVES.get(f"atomic.{name}")
    if row is None or not isinstance(row.vulkan, intrinsic_table.Spirv):
        return None
    if kind.size != cell.size or not (kind.integral or name == "exch"):
        return None
    if name in EXTREMES and kind is not cell:  # The cell's sign decides how it is compared.
        return None
    return row.vulkan.name.format(sign="S" if kind.kind == "i" else "U")


def only_accumulates(cell: Scalar, access: Access) -> bool:
    is_sum = access.name in ("add", "sub") and access.type.kind == "f"
    return is_sum and not access.has_result and access.type.size == cell.size


def only_bounds(access: Access) -> bool:
    return access.name in EXTREMES and not access.has_result


def by_instruction(region: Region, access: Access, offset: Value, operand: Value) -> Value:
    name = instruction(region.cell, access)
    assert name
    return numbers.from_bits(access.type, region.atomic(name, region.place(offset), operand.bits))


def by_exchanges(region: Region, access: Access, offset: Value, operand: Value) -> None:
    """Takes the sum out, adds to it and puts it back, and then adds whatever that displaced.

    Meanwhile the cell holds only a part of the sum, so nothing may read it.
    """
    code, place, kind = region.code, region.place(offset), operand.type
    nothing = operand.bits.like(1 << kind.bits - 1)  # Unlike 0, -0 changes no sum.
    carried = code.variable(kind)
    carried.store(-operand if access.name == "sub" else operand)
    with code.loop():
        taken = region.atomic("AtomicExchange", place, nothing).view(kind)
        displaced = region.atomic("AtomicExchange", place, floats.add(taken, carried.load()).bits)
        carried.store(displaced.view(kind))
        with code.when(displaced.equals(nothing)):
            code.leave_loop()


def _attempt(
    region: Region, access: Access, place: Place, shift: Value, operands: Sequence[Value]
) -> tuple[Value, Value, Value]:
    """The number that is there now, its cell, and what that cell is to become."""
    kind = access.type
    work = FLOAT32 if kind.half else kind
    update = (_ON_INTEGERS if kind.integral else _ON_FLOATS)[access.name]
    before = region.atomic("AtomicLoad", place)
    old = numbers.from_bits(kind, region.extract(before, shift, kind.size))
    given = (numbers.convert(work, kind, each) for each in (old, *operands))
    new = numbers.convert(kind, work, update(*given))
    return old, before, region.insert(before, shift, kind.size, numbers.to_bits(kind, new))


def by_repeating(region: Region, access: Access, offset: Value, operand: Value) -> None:
    """Until there is nothing to change, which needs no news of whether an exchange took place."""
    code, (place, shift) = region.code, region.locate(offset, access.type.size)
    with code.loop():
        _, before, after = _attempt(region, access, place, shift, [operand])
        with code.when(before.equals(after)):
            code.leave_loop()
        region.replace(place, before, after)


def under_lock(
    locks: Region, region: Region, access: Access, offset: Value, *operands: Value
) -> Value:
    """One that changes nothing is only a load, so most calls of min, max and cas take no lock."""
    code, kind = region.code, access.type
    (place, shift), result = region.locate(offset, kind.size), code.variable(operands[0].type)

    def attempt() -> tuple[Value, Value]:
        old, before, after = _attempt(region, access, place, shift, operands)
        result.store(old)
        return before, after

    assert locks.length
    lock = locks.place(rescaled(offset, kind.size, region.cell.size) & locks.length - 1)
    is_done = code.variable(BOOL)
    with code.loop():
        is_done.store(Value.equals(*attempt()))
        # Only reading a lock that is held leaves its holder the cache line.
        with code.when(~is_done.load() & locks.atomic("AtomicLoad", lock).equals(0)):
            with code.when(locks.atomic("AtomicExchange", lock, offset.like(1)).equals(0)):
                locks.fence()
                before, after = attempt()
                if kind.size == region.cell.size:  # A plain store that came between then stays.
                    region.replace(place, before, after)
                else:
                    region.atomic("AtomicXor", place, before ^ after)
                locks.fence()
                locks.atomic("AtomicExchange", lock, offset.like(0))
                is_done.store(code.constant(BOOL, True))
        # A driver that saw the holder leave could put its work after the loop. Threads that run in
        # lockstep would then wait for it forever.
        with code.when(floats.opaque(integers.wrapped(is_done.load(), offset.type)) > 0):
            code.leave_loop()
    return result.load()
