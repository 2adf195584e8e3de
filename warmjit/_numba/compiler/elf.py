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


class Image(NamedTuple):
    data: bytes
    relocations: bytes
    #: `code_size`, `imports` and `symbols`, for the loader.
    layout: dict[str, Any]


def flatten(elf: bytes, wanted: Collection[str]) -> Image | None:
    """None if the object uses anything that the loader does not fully understand.

    The image holds code and constants, and then the variables.
    """
    if not elf.startswith(_IDENTITY) or struct.unpack_from("<H", elf, 18) != (_X86_64,):
        return None
    (table,), (count, names) = struct.unpack_from("<Q", elf, 40), struct.unpack_from("<HH", elf, 60)
    sections = [
        _Section(*struct.unpack_from("<IIQQQQIIQQ", elf, table + 64 * i)) for i in range(count)
    ]

    def contents(section: _Section) -> bytes:
        return elf[section.offset : section.offset + section.size]

    def text(strings: int, offset: int) -> str:
        start = sections[strings].offset + offset
        return elf[start : elf.index(b"\0", start)].decode()

    # Nothing unwinds through numba's code, so its unwind tables can go.
    loaded = {
        index: section
        for index, section in enumerate(sections)
        if section.flags & _ALLOC and section.kind != _UNWIND
        if text(names, section.name) != ".eh_frame"
    }
    for section in loaded.values():
        known = section.kind in (_PROGBITS, _NOBITS) and not section.flags & _TLS
        is_aligned = section.alignment <= (DATA_ALIGNMENT if section.flags & _WRITE else PAGE)
        if not known or not is_aligned or ~section.flags & (_WRITE | _EXECUTE) == 0:
            return None

    image = bytearray(STUB_ROOM)
    starts = {}
    for access in (_EXECUTE, 0, _WRITE):
        # The spare byte keeps a symbol at the very end of the constants out of the variables.
        image += b"\0"
        code_size = _append(image, b"", DATA_ALIGNMENT)
        for index, section in loaded.items():
            if section.flags & (_WRITE | _EXECUTE) == access:
                data = bytes(section.size) if section.kind == _NOBITS else contents(section)
                starts[index] = _append(image, data, section.alignment)

    symbol_table = next(section for section in sections if section.kind == _SYMTAB)
    symbols: list[tuple[str, int | None, bool]] = []
    for name, _, _, home, value, size in struct.iter_unpack("<IBBHQQ", contents(symbol_table)):
        offset = starts[home] + value if home in starts else None
        if home == _COMMON:
            offset = _append(image, bytes(size), value)
        symbols.append((text(symbol_table.link, name), offset, home == _UNDEFINED))

    imports: dict[str, int] = {}
    relocations = bytearray()
    for section in sections:
        if section.kind != _RELA or section.info not in starts:
            continue
        for at, kind, index, addend in struct.iter_unpack("<QIIq", contents(section)):
            symbol, offset, imported = symbols[index]
            if kind != _ABSOLUTE_64 or (offset is None and not imported):
                return None
            if offset is None:
                origin = imports.setdefault(symbol, len(imports))
            else:
                origin = origin_of(offset, code_size)
            relocations += RELOCATION.pack(
                starts[section.info] + at, origin, addend + (offset or 0)
            )

    layout = {
        "code_size": code_size,
        "imports": list(imports),
        "symbols": {name: offset for name, offset, _ in symbols if name in wanted},
    }
    return Image(bytes(image), bytes(relocations), layout)


def _append(image: bytearray, data: bytes, alignment: int) -> int:
    image += bytes(-len(image) % max(alignment, 1))
    image += data
    return len(image) - len(data)
