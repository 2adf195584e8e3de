"""Flattens an x86-64 or AArch64 ELF object into an image that a few lines of Python can load."""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from warmjit._numba.compiler import aarch64
from warmjit._numba.image import DATA_ALIGNMENT, PAGE, RELOCATION, STUB_ROOM, origin_of

_IDENTITY = b"\x7fELF\x02\x01"  # 64 bits, little-endian.
_X86_64, _AARCH64 = 62, 183
_PROGBITS, _SYMTAB, _RELA, _NOBITS, _UNWIND = 1, 2, 4, 8, 0x70000001
_WRITE, _ALLOC, _EXECUTE, _TLS = 0x1, 0x2, 0x4, 0x400
_UNDEFINED, _COMMON = 0, 0xFFF2
#: Each machine's relocation for a whole address. On x86-64, the large code model needs no other.
_ABSOLUTE_64 = {_X86_64: 1, _AARCH64: aarch64.ABS64}


class _Section(NamedTuple):
    """A section header of a 64-bit ELF file."""

    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class _Symbol(NamedTuple):
    """A row of the object's symbol table."""

    name: str
    #: The index of its section, or _UNDEFINED for an import, or _COMMON.
    home: int
    #: Its offset in that section. For a common symbol, its alignment.
    value: int
    size: int


class _Relocation(NamedTuple):
    """A place in a section that refers to a symbol, which is given by its index."""

    section: int
    offset: int
    kind: int
    symbol: int
    addend: int


class _Sections:
    """The sections of an ELF object."""

    def __init__(self, elf: bytes) -> None:
        self._elf = elf
        (table,) = struct.unpack_from("<Q", elf, 40)
        count, self._names = struct.unpack_from("<HH", elf, 60)
        self.all = [
            _Section(*struct.unpack_from("<IIQQQQIIQQ", elf, table + 64 * i)) for i in range(count)
        ]

    def loaded(self) -> dict[int, _Section]:
        """Return the sections that go into the image, by index."""
        # Nothing unwinds through numba's code, so its unwind tables are left out.
        return {
            index: section
            for index, section in enumerate(self.all)
            if section.flags & _ALLOC and section.kind != _UNWIND
            if self.string(self._names, section.name) != ".eh_frame"
        }

    def symbols(self) -> list[_Symbol]:
        """Return the symbol table."""
        table = next(section for section in self.all if section.kind == _SYMTAB)
        rows = struct.iter_unpack("<IBBHQQ", self.contents(table))
        return [
            _Symbol(self.string(table.link, name), home, value, size)
            for name, _, _, home, value, size in rows
        ]

    def relocations(self, wanted: Collection[int]) -> Iterator[_Relocation]:
        """Yield the relocations of the sections with these indices."""
        for section in self.all:
            if section.kind == _RELA and section.info in wanted:
                for row in struct.iter_unpack("<QIIq", self.contents(section)):
                    yield _Relocation(section.info, *row)

    def contents(self, section: _Section) -> bytes:
        """Return the bytes of a section."""
        return self._elf[section.offset : section.offset + section.size]

    def string(self, table: int, offset: int) -> str:
        """Return a string from the string table that is section number `table`."""
        start = self.all[table].offset + offset
        return self._elf[start : self._elf.index(b"\0", start)].decode()


class Image(NamedTuple):
    """An object in the form that `image.link` loads."""

    #: "image", "relocations" and, for AArch64 alone, "moves".
    artifacts: dict[str, bytes]
    #: `code_size`, `imports` and `symbols`.
    layout: dict[str, Any]


class _Linker:
    """Lays out an object as an image, and resolves or records each of its relocations."""

    def __init__(self, sections: _Sections, machine: int) -> None:
        self._machine = machine
        self._symbols = sections.symbols()
        self._relocations = list(sections.relocations(sections.loaded()))
        self._image = bytearray(STUB_ROOM)
        #: The offset of the slot for each symbol and addend that needs one. See `aarch64`.
        self._slots = {
            target: _append(self._image, aarch64.SLOT, len(aarch64.SLOT))
            for target in dict.fromkeys(
                (each.symbol, each.addend) for each in self._relocations if self._needs_slot(each)
            )
        }
        self._starts: dict[int, int] = {}
        self._place_sections(sections, _EXECUTE)
        self._place_sections(sections, 0)
        # The spare byte keeps a symbol at the very end of the constants out of the variables.
        self._image += b"\0"
        self._code_size = _append(self._image, b"", DATA_ALIGNMENT)
        self._place_sections(sections, _WRITE)
        self._offsets = [self._place_symbol(symbol) for symbol in self._symbols]
        self._imports: dict[str, int] = {}
        self._addresses, self._moves = bytearray(), bytearray()

    def link(self, wanted: Collection[str]) -> Image | None:
        """Return the image, or None if the loader could not apply one of the relocations."""
        for target, slot in self._slots.items():
            if not self._record(self._addresses, slot + len(aarch64.VENEER), *target):
                return None
        if not all(map(self._relocate, self._relocations)):
            return None
        artifacts = {"image": bytes(self._image), "relocations": bytes(self._addresses)}
        if self._machine == _AARCH64:
            artifacts["moves"] = bytes(self._moves)
        placed = zip(self._symbols, self._offsets, strict=True)
        layout = {
            "code_size": self._code_size,
            "imports": list(self._imports),
            "symbols": {symbol.name: offset for symbol, offset in placed if symbol.name in wanted},
        }
        return Image(artifacts, layout)

    def _needs_slot(self, relocation: _Relocation) -> bool:
        is_imported = self._symbols[relocation.symbol].home == _UNDEFINED
        return self._machine == _AARCH64 and aarch64.needs_slot(relocation.kind, is_imported)

    def _place_sections(self, sections: _Sections, access: int) -> None:
        for index, section in sections.loaded().items():
            if section.flags & (_WRITE | _EXECUTE) == access:
                is_empty = section.kind == _NOBITS
                data = bytes(section.size) if is_empty else sections.contents(section)
                self._starts[index] = _append(self._image, data, section.alignment)

    def _place_symbol(self, symbol: _Symbol) -> int | None:
        """Return a symbol's offset in the image, if any. A common one gets memory at the end."""
        if symbol.home == _COMMON:
            return _append(self._image, bytes(symbol.size), symbol.value)
        return self._starts[symbol.home] + symbol.value if symbol.home in self._starts else None

    def _relocate(self, relocation: _Relocation) -> bool:
        """Apply a relocation, or record it for the loader. Return False if neither can be done."""
        section, offset, kind, symbol, addend = relocation
        place = self._starts[section] + offset
        if kind == _ABSOLUTE_64[self._machine]:
            return self._record(self._addresses, place, symbol, addend)
        if self._machine != _AARCH64 or place >= self._code_size:
            return False
        if kind in aarch64.MOVES:
            is_plain = aarch64.is_plain_move(self._image, place, kind)
            return is_plain and self._record(self._moves, place, symbol, addend)
        if self._needs_slot(relocation):
            within_slot = 0 if kind in aarch64.BRANCHES else len(aarch64.VENEER)
            target = self._slots[symbol, addend] + within_slot
            return aarch64.point(self._image, place, kind, target)
        start = self._offsets[symbol]
        if start is None or start >= self._code_size:  # The variables are at an unknown distance.
            return False
        return aarch64.point(self._image, place, kind, start + addend)

    def _record(self, records: bytearray, place: int, symbol: int, addend: int) -> bool:
        """Have the loader write a symbol's address at `place`. Return False if it has none."""
        name, offset = self._symbols[symbol].name, self._offsets[symbol]
        if offset is not None:
            records += RELOCATION.pack(place, origin_of(offset, self._code_size), offset + addend)
        elif self._symbols[symbol].home == _UNDEFINED:
            origin = self._imports.setdefault(name, len(self._imports))
            records += RELOCATION.pack(place, origin, addend)
        else:
            return False
        return True


def flatten(elf: bytes, wanted: Collection[str]) -> Image | None:
    """Return an object's image, or None if it uses anything that the loader does not understand.

    The image holds code and constants, and then the variables. Its layout lists the offsets of the
    `wanted` symbols.
    """
    machine = int.from_bytes(elf[18:20], "little")
    if not elf.startswith(_IDENTITY) or machine not in _ABSOLUTE_64:
        return None
    sections = _Sections(elf)
    if not all(map(_is_supported, sections.loaded().values())):
        return None
    return _Linker(sections, machine).link(wanted)


def _is_supported(section: _Section) -> bool:
    is_plain = section.kind in (_PROGBITS, _NOBITS) and not section.flags & _TLS
    is_aligned = section.alignment <= (DATA_ALIGNMENT if section.flags & _WRITE else PAGE)
    is_writable_code = section.flags & _WRITE and section.flags & _EXECUTE
    return is_plain and is_aligned and not is_writable_code


def _append(image: bytearray, data: bytes, alignment: int) -> int:
    """Append `data` at the next aligned offset, and return that offset."""
    image += bytes(-len(image) % max(alignment, 1))
    image += data
    return len(image) - len(data)
