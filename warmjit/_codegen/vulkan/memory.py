"""Declares a kernel's regions of memory, and routes each access to the region of its pointer."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from warmjit._codegen.vulkan import atomics, numbers
from warmjit._codegen.vulkan.builder import SpirvBuilder
from warmjit._codegen.vulkan.numbers import Parts
from warmjit._codegen.vulkan.points_to import Access, MemoryAnalysis, RegionSet
from warmjit._codegen.vulkan.regions import Region
from warmjit._codegen.vulkan.spirv import Storage
from warmjit._codegen.vulkan.values import SIGNED, UNSIGNED, Value
from warmjit._program.types.model import UINT32, Scalar

_FIRST_ARRAY_BINDING = 2
#: The number of locks that all arrays share, and the number for a block's shared memory.
_GLOBAL_LOCKS, _SHARED_LOCKS = 4096, 32
#: A constant array of more bytes goes into a buffer, since a driver may give each thread its own
#: copy of the module's constants. lavapipe takes a minute to compile that for 8,000 bytes.
_MAX_INLINE_BYTES = 256


def _cell_type(accesses: set[Access]) -> Scalar:
    """Return the type of cell that suits all accesses to a region."""
    atomic = [access for access in accesses if access.is_atomic]
    is_wide = all(each.unit == 8 for each in accesses) or any(each.unit == 8 for each in atomic)
    bits = 64 if is_wide else 32
    is_signed = any(each.name in atomics.EXTREMES and each.type is SIGNED[bits] for each in atomic)
    return (SIGNED if is_signed else UNSIGNED)[bits]


class RegionTable:
    """The regions of one module, each of which is declared at its first use."""

    def __init__(
        self,
        builder: SpirvBuilder,
        analysis: MemoryAnalysis,
        dynamic_bytes: int,
        is_fenced: bool,
        has_barriers: bool,
    ) -> None:
        """`has_barriers` tells whether threads can pass values through arrays across a barrier."""
        self.shared_bytes = 0
        #: The binding and the size of the buffer of locks, if the kernel needs it.
        self.locks: tuple[int, int] | None = None
        self.shared_locks: Region | None = None
        self._builder = builder
        self._analysis = analysis
        self._dynamic_bytes = dynamic_bytes
        self._is_fenced = is_fenced
        self._has_barriers = has_barriers
        self._regions: dict[int, Region] = {}
        self._tables = bytearray()

    @property
    def bindings(self) -> list[int]:
        """The ordinals of the arrays that have been declared."""
        return sorted(number for number in self._regions if number < self._analysis.arrays)

    @property
    def tables(self) -> tuple[int, bytes] | None:
        """The binding and the contents of the buffer of constant arrays, if there is one."""
        return (self._tables_binding, bytes(self._tables)) if self._tables else None

    @property
    def next_binding(self) -> int:
        """The first binding after those of the arrays, the locks and the tables."""
        return self._tables_binding + 1

    @property
    def _tables_binding(self) -> int:
        return _FIRST_ARRAY_BINDING + self._analysis.arrays + 1

    def shared(self, cell: Scalar, length: int) -> Region:
        """Declare a new region of `length` cells in the block's shared memory."""
        module = self._builder.module
        self.shared_bytes += -self.shared_bytes % cell.size + length * cell.size
        variable = module.variable(Storage.WORKGROUP, module.array(module.scalar(cell), length))
        return Region(self._builder, Storage.WORKGROUP, variable, cell, length)

    def region(self, number: int) -> Region:
        """Return the region with a number that the analysis has given out."""
        if number not in self._regions:
            self._regions[number] = self._declare(number)
        return self._regions[number]

    def _declare(self, number: int) -> Region:
        builder, module, analysis = self._builder, self._builder.module, self._analysis
        cell = _cell_type(analysis.accesses[number])
        if number < analysis.arrays:
            has_vectors = number in analysis.vectorized_arrays
            item, stride = (
                (module.vector(), 16) if has_vectors else (module.scalar(cell), cell.size)
            )
            variable = module.binding(_FIRST_ARRAY_BINDING + number, item, stride)
            is_written = number in analysis.written
            if is_written and (self._is_fenced or self._has_barriers):
                module.make_coherent(variable)
            is_coherent = self._is_fenced and is_written
            return Region(
                builder,
                Storage.BUFFER,
                variable,
                cell,
                is_coherent=is_coherent,
                has_vectors=has_vectors,
            )
        buffer = analysis.buffers[number]
        size = self._dynamic_bytes if buffer.space == "dynamic" else buffer.size
        length = max(-(-size // cell.size), 1)
        if buffer.space in ("shared", "dynamic"):
            return self.shared(cell, length)
        if isinstance(buffer.key, bytes) and size > _MAX_INLINE_BYTES:
            return self._table(buffer.key)
        initial = []
        if isinstance(buffer.key, bytes):
            cells = np.frombuffer(buffer.key.ljust(length * cell.size, b"\0"), cell.dtype)
            initial.append(module.table(cell, cells.tolist()))
        array = module.array(module.scalar(cell), length)
        variable = module.variable(Storage.PRIVATE, array, *initial)
        return Region(builder, Storage.PRIVATE, variable, cell, length)

    def _table(self, contents: bytes) -> Region:
        """Add a constant array to the buffer of tables, and return its region."""
        start = len(self._tables) // UINT32.size
        self._tables += contents + bytes(-len(contents) % 16)
        return self._all_tables._replace(start=start)

    @functools.cached_property
    def _all_tables(self) -> Region:
        module = self._builder.module
        variable = module.binding(self._tables_binding, module.scalar(UINT32), UINT32.size)
        return Region(self._builder, Storage.BUFFER, variable, UINT32)

    @functools.cached_property
    def _global_locks(self) -> Region:
        module, number = self._builder.module, _FIRST_ARRAY_BINDING + self._analysis.arrays
        self.locks = number, _GLOBAL_LOCKS * UINT32.size
        variable = module.binding(number, module.scalar(UINT32), UINT32.size)
        return Region(self._builder, Storage.BUFFER, variable, UINT32, _GLOBAL_LOCKS)

    def _locks_for(self, region: Region) -> Region:
        if region.storage is Storage.BUFFER:
            return self._global_locks
        self.shared_locks = self.shared_locks or self.shared(UINT32, _SHARED_LOCKS)
        return self.shared_locks

    def _strategy(self, number: int, access: Access) -> tuple[Callable[..., Parts | None], bool]:
        """Return the function that emits an access to one region, and whether its code is short.

        The function takes the offset and the operands.
        """
        region = self.region(number)
        cell, is_whole = region.cell, access.unit >= region.cell.size
        if access.name == "load":
            return lambda at: region.load(access, at), is_whole or access.unit == access.type.size
        if access.name == "store":
            return lambda at, *parts: region.store(access, at, parts), is_whole
        # The strategies are not atomic with respect to each other, so all atomics on a region must
        # use the same one.
        all_atomics = [each for each in self._analysis.accesses[number] if each.is_atomic]
        if all(atomics.instruction(cell, each) for each in all_atomics):
            return lambda *given: [atomics.by_instruction(region, access, *given)], True
        is_unseen = number not in self._analysis.read_during_atomics
        if is_unseen and all(atomics.only_accumulates(cell, each) for each in all_atomics):
            return lambda *given: atomics.by_exchanges(region, access, *given), False
        if all(map(atomics.only_bounds, all_atomics)):
            return lambda *given: atomics.by_retrying(region, access, *given), False
        locks = self._locks_for(region)
        return lambda *given: [atomics.under_lock(locks, region, access, *given)], False

    def access(self, access: Access, regions: RegionSet, pointer: Parts, operands: Parts) -> Parts:
        """Emit a load, store or atomic, and return its result if it has one.

        If the pointer can lead into several regions, the code branches on the region's number.
        """
        builder, (offset, tag) = self._builder, pointer
        strategies = {
            n: self._strategy(n, access) for n in self._analysis.reachable(access, regions)
        }
        key = (access, *strategies)
        if len(strategies) == 1:
            ((perform, is_short),) = strategies.values()
            if is_short:
                return perform(offset, *operands) or []
            return builder.outlined(key, lambda *given: perform(*given) or [], offset, *operands)

        def dispatch(tag: Value, *given: Value) -> Parts:
            kinds = numbers.value_types(access.type) if access.has_result else []
            results = [builder.variable(kind) for kind in kinds]
            for number, (perform, _) in strategies.items():
                with builder.when(tag.equals(number)):
                    for place, part in zip(results, perform(*given) or [], strict=False):
                        place.store(part)
            return [place.load() for place in results]

        return builder.outlined(key, dispatch, tag, offset, *operands)
