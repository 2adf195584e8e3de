"""Emits the accesses to one region of memory.

naga allows a binding only one type. So a region is an array of 32-bit or 64-bit *cells*, whose type
suits all its accesses. A number of another size takes several cells, or a piece of one.
"""

from __future__ import annotations

from typing import NamedTuple

from warmjit._codegen.vulkan import numbers
from warmjit._codegen.vulkan.builder import SpirvBuilder
from warmjit._codegen.vulkan.numbers import Parts
from warmjit._codegen.vulkan.points_to import Access
from warmjit._codegen.vulkan.spirv import INT64_ATOMICS, Storage
from warmjit._codegen.vulkan.values import Place, Value
from warmjit._program.types.model import BOOL, UINT32, Scalar

DEVICE_SCOPE, BLOCK_SCOPE = 1, 2
#: The bits of SPIR-V's memory semantics.
ACQUIRE_RELEASE, BUFFERS, SHARED = 0x8, 0x40, 0x100


def rescaled(offset: Value, unit: int, to: int) -> Value:
    """Convert an offset in units of `unit` bytes to one in units of `to` bytes."""
    steps = unit.bit_length() - to.bit_length()
    return offset << steps if steps >= 0 else offset >> -steps


class Region(NamedTuple):
    """A SPIR-V variable that is an array of cells."""

    builder: SpirvBuilder
    storage: Storage
    variable: int
    cell: Scalar
    #: The number of cells. It is None for an argument, whose size is not known.
    length: int | None = None
    #: Whether plain accesses must be visible to other blocks. They are then emitted as atomics.
    is_coherent: bool = False
    #: The index of the region's first cell, in a binding that holds several regions.
    start: int = 0
    #: Whether the region is declared as vectors of four cells. In Vulkan, unlike WGSL, a store to
    #: one cell of a vector does not disturb other threads' stores to the rest.
    has_vectors: bool = False

    def place(self, index: Value) -> Place:
        """Return the cell at an index."""
        if self.has_vectors:
            return self.builder.item(
                self.storage, self.cell, self.variable, 0, index >> 2, index & 3
            )
        if self.storage is Storage.BUFFER:
            return self.builder.item(self.storage, self.cell, self.variable, 0, index + self.start)
        # naga refuses a constant index that is out of bounds, even in dead code.
        if index.known and self.length:
            index = index.like(min(index.known, self.length - 1))
        return self.builder.item(self.storage, self.cell, self.variable, index)

    def atomic(self, name: str, place: Place, *words: Value) -> Value:
        """Emit an atomic instruction with relaxed ordering, as on CUDA. Return the old bits."""
        return self.builder.compute(name, self.cell, *self._operands(name, place, *words)).bits

    def replace(self, place: Place, before: Value, after: Value) -> None:
        """Emit a compare-exchange. Its result is dropped, since naga 29 aborts if that is read."""
        name = "AtomicCompareExchange"
        self.builder.compute(name, self.cell, *self._operands(name, place, after, before))

    def fence(self) -> None:
        """Emit an acquire-release fence for all threads that can reach the region."""
        is_global = self.storage is Storage.BUFFER
        scope, memory = (DEVICE_SCOPE, BUFFERS) if is_global else (BLOCK_SCOPE, SHARED)
        self.builder.fence(scope, ACQUIRE_RELEASE | memory)

    def _operands(self, name: str, place: Place, *words: Value) -> list[Value | int]:
        if self.cell.bits == 64:
            self.builder.module.features.add(INT64_ATOMICS)
        scope = DEVICE_SCOPE if self.storage is Storage.BUFFER else BLOCK_SCOPE
        settings = [scope, 0, 0] if name == "AtomicCompareExchange" else [scope, 0]
        constants = (self.builder.constant(UINT32, number) for number in settings)
        return [place.id, *constants, *(word.view(self.cell) for word in words)]

    def _read(self, place: Place) -> Value:
        return self.atomic("AtomicLoad", place) if self.is_coherent else place.load().bits

    def _write(self, place: Place, word: Value) -> None:
        if self.is_coherent:
            self.builder.emit("AtomicStore", *self._operands("AtomicStore", place, word))
        else:
            place.store(word.view(self.cell))

    def _pieces(self, access: Access, offset: Value) -> tuple[int, list[Value]]:
        """Return the size of the pieces that a number moves in, and their offsets in that unit."""
        size = min(access.unit, self.cell.size)
        first = rescaled(offset, access.unit, size)
        return size, [first + index for index in range(access.type.size // size)]

    def locate(self, offset: Value, size: int) -> tuple[Place, Value]:
        """Return the cell that holds a piece of `size` bytes, and the piece's lowest bit there."""
        count = self.cell.size // size
        shift = (offset & count - 1) * (8 * size) if count > 1 else offset.like(0)
        return self.place(rescaled(offset, size, self.cell.size)), shift

    def extract(self, word: Value, shift: Value, size: int) -> Value:
        """Return the piece of `size` bytes that starts at bit `shift` of a cell's value."""
        return word if size == self.cell.size else (word >> shift).to(UINT32) & 256**size - 1

    def insert(self, word: Value, shift: Value, size: int, piece: Value) -> Value:
        """Return a cell's value with the piece that starts at bit `shift` replaced."""
        if size == self.cell.size:
            return piece
        return word & ~(word.like(256**size - 1) << shift) | piece.to(word.type) << shift

    def load(self, access: Access, offset: Value) -> Parts:
        """Load a number of any type."""
        size, offsets = self._pieces(access, offset)
        pieces = []
        for each in offsets:
            place, shift = self.locate(each, size)
            pieces.append(self.extract(self._read(place), shift, size))
        return numbers.join(access.type, pieces, size)

    def store(self, access: Access, offset: Value, parts: Parts) -> None:
        """Store a number of any type, without disturbing other threads' pieces of the same cell."""
        size, offsets = self._pieces(access, offset)
        for each, piece in zip(offsets, numbers.split(access.type, parts, size), strict=True):
            if size == self.cell.size:
                self._write(self.place(each), piece)
            elif self.storage is Storage.PRIVATE:
                place, shift = self.locate(each, size)
                self._write(place, self.insert(self._read(place), shift, size, piece))
            elif access.type is BOOL:
                self._store_bool(each, piece)
            else:
                self._store_piece(each, size, piece)

    def load_four(self, first: Value) -> list[Value]:
        """Load four adjacent words, as one vector if the first is aligned."""
        builder = self.builder
        results = [builder.variable(UINT32) for _ in range(4)]
        for is_aligned in builder.branches((first & 3).equals(0)):
            if is_aligned:
                words = builder.load_vector(self.variable, first >> 2)
            else:
                words = [self.place(first + index).load() for index in range(4)]
            for place, word in zip(results, words, strict=True):
                place.store(word)
        return [place.load() for place in results]

    def store_four(self, first: Value, words: Parts) -> None:
        """Store four adjacent words, as one vector if the first is aligned."""
        for is_aligned in self.builder.branches((first & 3).equals(0)):
            if is_aligned:
                self.builder.store_vector(self.variable, first >> 2, words)
            else:
                for index, word in enumerate(words):
                    self.place(first + index).store(word)

    def _store_bool(self, offset: Value, bit: Value) -> None:
        """Store a bool by two atomics and no loop.

        Racing stores could mix their bits this way, but a bool has only one bit.
        """
        place, shift = self.locate(offset, 1)
        ones = self.builder.constant(self.cell, -1).bits
        self.atomic("AtomicAnd", place, self.insert(ones, shift, 1, bit))
        self.atomic("AtomicOr", place, bit.to(ones.type) << shift)

    def _store_piece(self, offset: Value, size: int, piece: Value) -> None:
        """Store a part of a cell, by compare-exchanges that repeat until that part has changed.

        If another thread made the change, this store counts as having come just before that one.
        """
        builder, (place, shift) = self.builder, self.locate(offset, size)
        first = self.atomic("AtomicLoad", place)
        old, seen = self.extract(first, shift, size), builder.variable(first.type)
        seen.store(first)
        with builder.when(~old.equals(piece)), builder.loop():
            before = seen.load()
            self.replace(place, before, self.insert(before, shift, size, piece))
            after = self.atomic("AtomicLoad", place)
            seen.store(after)
            with builder.when(~self.extract(after, shift, size).equals(old)):
                builder.break_loop()
