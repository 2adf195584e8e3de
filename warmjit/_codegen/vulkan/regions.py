"""A region of memory: an array of 32- or 64-bit cells, through which any number can be reached.

naga allows a binding only one type, so the cell is chosen to suit all the region's accesses.
"""

from __future__ import annotations

from typing import NamedTuple

from warmjit._codegen.vulkan import numbers
from warmjit._codegen.vulkan.builder import Builder
from warmjit._codegen.vulkan.numbers import Parts
from warmjit._codegen.vulkan.points_to import Access
from warmjit._codegen.vulkan.spirv import INT64_ATOMICS, Storage
from warmjit._codegen.vulkan.values import Place, Value
from warmjit._program.types.model import BOOL, UINT32, Scalar

DEVICE_SCOPE, BLOCK_SCOPE = 1, 2
#: SPIR-V's memory semantics.
ACQUIRE_RELEASE, BUFFERS, SHARED = 0x8, 0x40, 0x100


def rescaled(offset: Value, unit: int, to: int) -> Value:
    """An offset that counts `unit` bytes, as one that counts `to`."""
    steps = unit.bit_length() - to.bit_length()
    return offset << steps if steps >= 0 else offset >> -steps


class Region(NamedTuple):
    builder: Builder
    storage: Storage
    variable: int
    cell: Scalar
    #: In cells. That of an argument is not known.
    length: int | None = None
    #: Whether its plain accesses must reach other blocks, as only atomic ones are sure to.
    is_coherent: bool = False
    #: Its first cell, in a binding that holds several regions.
    start: int = 0
    #: Whether it is declared as rows of four cells, which can then move as one. In Vulkan, unlike
    #: WGSL, a store to one cell of a row leaves the others to other threads.
    has_vectors: bool = False

    def place(self, index: Value) -> Place:
        if self.has_vectors:
            return self.builder.item(
                self.storage, self.cell, self.variable, 0, index >> 2, index & 3
            )
        if self.storage is Storage.BUFFER:
            return self.builder.item(self.storage, self.cell, self.variable, 0, index + self.start)
        if index.known and self.length:  # naga refuses one out of bounds, even in dead code.
            index = index.like(min(index.known, self.length - 1))
        return self.builder.item(self.storage, self.cell, self.variable, index)

    def atomic(self, name: str, place: Place, *words: Value) -> Value:
        """One of SPIR-V's atomic instructions, relaxed as CUDA's are. Gives the old bits."""
        return self.builder.compute(name, self.cell, *self._operands(name, place, *words)).bits

    def replace(self, place: Place, before: Value, after: Value) -> None:
        """Unless the cell has changed. Under naga 29 there is no telling whether it had."""
        name = "AtomicCompareExchange"
        self.builder.compute(name, self.cell, *self._operands(name, place, after, before))

    def fence(self) -> None:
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
        """The size of the pieces that a number is moved in, and the offset of each in that unit."""
        size = min(access.unit, self.cell.size)
        first = rescaled(offset, access.unit, size)
        return size, [first + index for index in range(access.type.size // size)]

    def locate(self, offset: Value, size: int) -> tuple[Place, Value]:
        """The cell that holds a piece, and the piece's lowest bit there."""
        count = self.cell.size // size
        shift = (offset & count - 1) * (8 * size) if count > 1 else offset.like(0)
        return self.place(rescaled(offset, size, self.cell.size)), shift

    def extract(self, word: Value, shift: Value, size: int) -> Value:
        return word if size == self.cell.size else (word >> shift).to(UINT32) & 256**size - 1

    def insert(self, word: Value, shift: Value, size: int, piece: Value) -> Value:
        if size == self.cell.size:
            return piece
        return word & ~(word.like(256**size - 1) << shift) | piece.to(word.type) << shift

    def load(self, access: Access, offset: Value) -> Parts:
        size, offsets = self._pieces(access, offset)
        pieces = []
        for each in offsets:
            place, shift = self.locate(each, size)
            pieces.append(self.extract(self._read(place), shift, size))
        return numbers.join(access.type, pieces, size)

    def store(self, access: Access, offset: Value, parts: Parts) -> None:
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
        for is_aligned in self.builder.branches((first & 3).equals(0)):
            if is_aligned:
                self.builder.store_vector(self.variable, first >> 2, words)
            else:
                for index, word in enumerate(words):
                    self.place(first + index).store(word)

    def _store_bool(self, offset: Value, bit: Value) -> None:
        """With no loop. Racing stores could mix their bits this way, but a bool has only one."""
        place, shift = self.locate(offset, 1)
        ones = self.builder.constant(self.cell, -1).bits
        self.atomic("AtomicAnd", place, self.insert(ones, shift, 1, bit))
        self.atomic("AtomicOr", place, bit.to(ones.type) << shift)

    def _store_piece(self, offset: Value, size: int, piece: Value) -> None:
        """Tries until the piece changes. If a rival changed it, this store counts as earlier."""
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
