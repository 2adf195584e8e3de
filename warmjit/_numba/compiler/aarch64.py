"""Resolves the relocations of AArch64 code that do not depend on where the image is loaded.

Even in the large code model, LLVM calls functions and reaches the global offset table (GOT) by
their distance from the instruction. But imports and variables can be anywhere in memory. So the
image gets a *slot* for each such target, which holds a veneer and then the target's address. A call
goes to the veneer, which jumps to that address. An access to the GOT reads the address.

The numbers and formulas are those of Arm's "ELF for the Arm 64-bit Architecture".
"""

from __future__ import annotations

import struct

from warmjit._numba.image import INSTRUCTION

ABS64 = 257
#: MOVW_UABS_G0_NC to MOVW_UABS_G3. Each puts 16 bits of an address into a `movz` or a `movk`.
MOVES = (264, 266, 268, 269)
#: JUMP26 and CALL26, for `b` and `bl`.
BRANCHES = (282, 283)
ADR_GOT_PAGE, LD64_GOT_LO12_NC = GOT_ACCESSES = 311, 312

#: `ldr x16, address; br x16`. The calling convention leaves x16 to the linker.
VENEER = struct.pack("<2I", 0x58000050, 0xD61F0200)
SLOT = VENEER + bytes(8)


def needs_slot(kind: int, is_imported: bool) -> bool:
    """Tell whether a relocation reaches its target through a slot."""
    return kind in GOT_ACCESSES or (kind in BRANCHES and is_imported)


def is_plain_move(image: bytearray, place: int, kind: int) -> bool:
    """Tell whether the loader can fill in this instruction without knowing the relocation's kind.

    That takes an empty immediate, and a shift that selects the same 16 bits as the relocation.
    """
    (instruction,) = INSTRUCTION.unpack_from(image, place)
    return bool(instruction >> 5 & 0x3FFFF == MOVES.index(kind) << 16)


def point(image: bytearray, place: int, kind: int, target: int) -> bool:
    """Make the instruction at `place` refer to `target`, or return False if it cannot.

    Both are offsets in the image's code or constants. `adrp` counts in units of 4096 bytes whatever
    the size of the kernel's pages, so the result holds wherever the image is mapped.
    """
    if kind in BRANCHES:
        words, misalignment = divmod(target - place, 4)
        is_possible = not misalignment and -(2**25) <= words < 2**25
        mask, field = 0x3FFFFFF, words
    elif kind == ADR_GOT_PAGE:
        pages = (target >> 12) - (place >> 12)
        is_possible = -(2**20) <= pages < 2**20
        mask, field = 0x60FFFFE0, (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    elif kind == LD64_GOT_LO12_NC:
        is_possible = target % 8 == 0
        mask, field = 0x3FFC00, (target & 0xFFF) // 8 << 10
    else:
        return False
    if is_possible:
        (instruction,) = INSTRUCTION.unpack_from(image, place)
        INSTRUCTION.pack_into(image, place, instruction & ~mask | field & mask)
    return is_possible
