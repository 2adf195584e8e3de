"""Flattens an x86-64 ELF object into an image that a few lines of Python can load."""

from __future__ import annotations

import struct
from collections.abc import Collection
from typing import Any, NamedTuple

from warmjit._numba.image import DATA_ALIGNMENT, PAGE, RELOCATION, STUB_ROOM, origin_of

_IDENTITY = b"\x7fELF\x02\x01"  # 64 bits, little-endian.
_X86_64 = 62
_PROGBITS, _SYMTAB, _RELA, _NOBITS, _UNWIND = 1, 2, 4, 8, 0x70000001
_WRITE, _ALLOC, _EXECUTE, _TLS = 0x1, 0x2, 0x4, 0x400
_UNDEFINED, _COMMON = 0, 0xFFF2
_ABSOLUTE_64 = 1  # numba's large code model needs no other relocation.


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
    #: Where it is in the image, if it is there.
    offset: int | None
    is_imported: bool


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

    def contents(self, section: _Section) -> bytes:
        """Return the bytes of a section."""
        return self._elf[section.offset : section.offset + section.size]

    def string(self, table: int, offset: int) -> str:
        """Return a string from the string table that is section number `table`."""
        start = self.all[table].offset + offset
        return self._elf[start : self._elf.index(b"\0", start)].decode()


class Image(NamedTuple):
    """The bytes that the loader maps, and the addresses that it must then fill in."""

    data: bytes
    relocations: bytes
    #: `code_size`, `imports` and `symbols`, for the loader.
    layout: dict[str, Any]


def flatten(elf: bytes, wanted: Collection[str]) -> Image | None:
    """Return an object's image, or None if it uses anything that the loader does not understand.

    The image holds code and constants, and then the variables. Its layout lists the offsets of the
    `wanted` symbols.
    """
    if not elf.startswith(_IDENTITY) or struct.unpack_from("<H", elf, 18) != (_X86_64,):
        return None
    sections = _Sections(elf)
    loaded = sections.loaded()
    if not all(map(_is_supported, loaded.values())):
        return None
    image = bytearray(STUB_ROOM)
    starts = {}
    for access in (_EXECUTE, 0, _WRITE):
        # The spare byte keeps a symbol at the very end of the constants out of the variables.
        image += b"\0"
        code_size = _append(image, b"", DATA_ALIGNMENT)
        for index, section in loaded.items():
            if section.flags & (_WRITE | _EXECUTE) == access:
                is_empty = section.kind == _NOBITS
                data = bytes(section.size) if is_empty else sections.contents(section)
                starts[index] = _append(image, data, section.alignment)
    symbols = _place_symbols(sections, starts, image)
    imports: dict[str, int] = {}
    relocations = bytearray()
    for section in sections.all:
        if section.kind != _RELA or section.info not in starts:
            continue
        for at, kind, index, addend in struct.iter_unpack("<QIIq", sections.contents(section)):
            name, offset, is_imported = symbols[index]
            if kind != _ABSOLUTE_64 or (offset is None and not is_imported):
                return None
            if offset is None:
                origin = imports.setdefault(name, len(imports))
            else:
                origin = origin_of(offset, code_size)
            place = starts[section.info] + at
            relocations += RELOCATION.pack(place, origin, addend + (offset or 0))
    layout = {
        "code_size": code_size,
        "imports": list(imports),
        "symbols": {each.name: each.offset for each in symbols if each.name in wanted},
    }
    return Image(bytes(image), bytes(relocations), layout)


def _is_supported(section: _Section) -> bool:
    is_plain = section.kind in (_PROGBITS, _NOBITS) and not section.flags & _TLS
    is_aligned = section.alignment <= (DATA_ALIGNMENT if section.flags & _WRITE else PAGE)
    is_writable_code = section.flags & _WRITE and section.flags & _EXECUTE
    return is_plain and is_aligned and not is_writable_code


def _place_symbols(sections: _Sections, starts: dict[int, int], image: bytearray) -> list[_Symbol]:
    """Return the symbol table. Each common symbol gets its memory at the end of the image."""
    table = next(section for section in sections.all if section.kind == _SYMTAB)
    symbols = []
    for name, _, _, home, value, size in struct.iter_unpack("<IBBHQQ", sections.contents(table)):
        offset = starts[home] + value if home in starts else None
        if home == _COMMON:
            offset = _append(image, bytes(size), value)
        symbols.append(_Symbol(sections.string(table.link, name), offset, home == _UNDEFINED))
    return symbols


def _append(image: bytearray, data: bytes, alignment: int) -> int:
    """Append `data` at the next aligned offset, and return that offset."""
    image += bytes(-len(image) % max(alignment, 1))
    image += data
    return len(image) - len(data)
