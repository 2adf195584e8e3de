"""Emits atomic operations, by one of four strategies.

by_instruction  SPIR-V has an instruction for the operation.
by_exchanges    It is a float sum, and nothing reads the sum or the old value.
by_retrying     It is a minimum or a maximum, and nothing reads the old value.
under_lock      All other cases.

`memory` chooses one strategy for each region. The usual loop around a compare-exchange is not
possible, because naga 29 aborts the process on a module that reads the result of one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from warmjit._codegen.vulkan import floats, integers, numbers
from warmjit._codegen.vulkan.points_to import Access
from warmjit._codegen.vulkan.regions import Region, rescaled
from warmjit._codegen.vulkan.values import Place, Value
from warmjit._program import intrinsic_table
from warmjit._program.types.model import BOOL, FLOAT32, Scalar

EXTREMES = ("min", "max", "nanmin", "nanmax")

# For each atomic, the function from the old value and the operands to the new value.
_ON_INTEGERS: dict[str, Callable[..., Value]] = {
    **integers.OPERATIONS,
    "nanmin": integers.OPERATIONS["min"],
    "nanmax": integers.OPERATIONS["max"],
    "exch": lambda _, value: value,
    "cas": lambda old, expected, value: old.equals(expected).select(value, old),
    "inc": lambda old, value: (old < value).select(old + 1, 0),
    "dec": lambda old, value: (old.equals(0) | (old > value)).select(value, old - 1),
}
# A NaN in memory stays under min and max, and is replaced under nanmin and nanmax. None of the four
# stores an operand that is a NaN.
_ON_FLOATS: dict[str, Callable[..., Value]] = {
    **floats.OPERATIONS,
    "nanmin": lambda old, new: (floats.is_nan(new) | floats.at_most(old, new)).select(old, new),
    "nanmax": lambda old, new: (floats.is_nan(new) | floats.at_most(new, old)).select(old, new),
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
    """Whether an atomic is a float sum that fills a cell, and whose result is unused."""
    is_sum = access.name in ("add", "sub") and access.type.kind == "f"
    return is_sum and not access.has_result and access.type.size == cell.size


def only_bounds(access: Access) -> bool:
    """Whether an atomic is a minimum or a maximum whose result is unused."""
    return access.name in EXTREMES and not access.has_result


def by_instruction(region: Region, access: Access, offset: Value, operand: Value) -> Value:
    """Emit an atomic as one instruction, and return the old value."""
    name = instruction(region.cell, access)
    assert name
    return numbers.from_bits(access.type, region.atomic(name, region.place(offset), operand.bits))


def by_exchanges(region: Region, access: Access, offset: Value, operand: Value) -> None:
    """Emit a float sum as a loop of exchanges.

    The thread takes the sum out of the cell, adds to it and puts it back. If that displaces another
    thread's sum, it adds that one in the same way. Meanwhile the cell holds only a part of the
    total, so nothing may read it.
    """
    builder, place, kind = region.builder, region.place(offset), operand.type
    # An emptied cell holds -0, which unlike 0 changes no sum.
    nothing = operand.bits.like(1 << kind.bits - 1)
    carried = builder.variable(kind)
    carried.store(-operand if access.name == "sub" else operand)
    with builder.loop():
        taken = region.atomic("AtomicExchange", place, nothing).view(kind)
        displaced = region.atomic("AtomicExchange", place, floats.add(taken, carried.load()).bits)
        carried.store(displaced.view(kind))
        with builder.when(displaced.equals(nothing)):
            builder.break_loop()


def _attempt(
    region: Region, access: Access, place: Place, shift: Value, operands: Sequence[Value]
) -> tuple[Value, Value, Value]:
    """Load a cell. Return the number in it, the cell's bits, and the bits that it should get."""
    kind = access.type
    work = FLOAT32 if kind.half else kind
    update = (_ON_INTEGERS if kind.integral else _ON_FLOATS)[access.name]
    before = region.atomic("AtomicLoad", place)
    old = numbers.from_bits(kind, region.extract(before, shift, kind.size))
    given = (numbers.convert(work, kind, each) for each in (old, *operands))
    new = numbers.convert(kind, work, update(*given))
    return old, before, region.insert(before, shift, kind.size, numbers.to_bits(kind, new))


def by_retrying(region: Region, access: Access, offset: Value, operand: Value) -> None:
    """Emit a minimum or a maximum as a compare-exchange that repeats until nothing would change.

    Applying such an update twice does no harm, so the loop need not know which exchange succeeded.
    """
    builder, (place, shift) = region.builder, region.locate(offset, access.type.size)
    with builder.loop():
        _, before, after = _attempt(region, access, place, shift, [operand])
        with builder.when(before.equals(after)):
            builder.break_loop()
        region.replace(place, before, after)


def under_lock(
    locks: Region, region: Region, access: Access, offset: Value, *operands: Value
) -> Value:
    """Emit an atomic under a spin lock, and return the old value.

    An update that changes nothing needs only a load, so most calls of min, max and cas take no
    lock.
    """
    builder, kind = region.builder, access.type
    (place, shift), result = region.locate(offset, kind.size), builder.variable(operands[0].type)

    def attempt() -> tuple[Value, Value]:
        old, before, after = _attempt(region, access, place, shift, operands)
        result.store(old)
        return before, after

    assert locks.length
    lock = locks.place(rescaled(offset, kind.size, region.cell.size) & locks.length - 1)
    is_done = builder.variable(BOOL)
    with builder.loop():
        is_done.store(Value.equals(*attempt()))
        # Reading the lock before exchanging it lets its holder keep the cache line.
        with builder.when(~is_done.load() & locks.atomic("AtomicLoad", lock).equals(0)):
            with builder.when(locks.atomic("AtomicExchange", lock, offset.like(1)).equals(0)):
                locks.fence()
                before, after = attempt()
                # A compare-exchange preserves a plain store that came in between.
                if kind.size == region.cell.size:
                    region.replace(place, before, after)
                else:
                    region.atomic("AtomicXor", place, before ^ after)
                locks.fence()
                locks.atomic("AtomicExchange", lock, offset.like(0))
                is_done.store(builder.constant(BOOL, True))
        # The exit is opaque, or a driver could move the critical section to after the loop. Threads
        # that run in lockstep would then wait for the lock forever.
        with builder.when(floats.opaque(integers.wrapped(is_done.load(), offset.type)) > 0):
            builder.break_loop()
    return result.load()
