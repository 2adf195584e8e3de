"""Maps a flattened object into memory. No page is ever both writable and executable.

An *image* is an entry's object code, laid out by `compiler.elf` so that loading it takes only a
copy and a list of relocations. This is the linker of a warm process, and it needs no LLVM.
"""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
from collections.abc import Mapping
from typing import Any

from warmjit._numba import runtime
from warmjit._numba.pickles import Callbacks

#: Every mapping is aligned to at least this. Nothing else depends on the size of the pages.
PAGE = 4096
#: A relocation: where to write, whose address to add (an import's number, CODE or DATA), and the
#: addend.
RELOCATION = struct.Struct("<Iiq")
CODE, DATA = -1, -2
#: An instruction of AArch64.
INSTRUCTION = struct.Struct("<I")
#: The alignment of the image's variables, which follow its code and constants.
DATA_ALIGNMENT = 64
_STUB_SIZE = 64
#: The image starts with this much room for the loader's own code.
STUB_ROOM = 2 * _STUB_SIZE

_READ, _WRITE, _EXECUTE = 1, 2, 4
_PRIVATE_ANONYMOUS = 0x22
_FAILED = 2**64 - 1
_ADDRESS = struct.Struct("<Q")


def link(
    artifacts: Mapping[str, bytes], layout: Mapping[str, Any], objects: Callbacks
) -> tuple[dict[str, int], object] | None:
    """Return the addresses of the image's symbols and what must outlive it, or None.

    None means that only numba can load the code. The variables go on the heap, so that the kernel
    can merge the mappings of all images, and a process does not run into its limit on mappings.
    """
    if sys.platform != "linux":
        return None
    callbacks = {
        "numba_unpickle": (objects.unpickle, b"(ni)"),
        "numba_runtime_build_excinfo_struct": (objects.complete_exception, b"OO"),
    }
    addresses = runtime.addresses_of(layout["imports"])
    is_arm = "moves" in artifacts
    if None in addresses.values() or (is_arm and not _cache_flusher()):
        return None
    image, size = bytearray(artifacts["image"]), layout["code_size"]
    libc = _libc()
    code = libc.mmap(None, size, _READ | _WRITE, _PRIVATE_ANONYMOUS, -1, 0)
    if code == _FAILED:
        return None
    variables = bytearray(len(image) - size + DATA_ALIGNMENT)
    data = ctypes.addressof(ctypes.c_char.from_buffer(variables))
    data += -data % DATA_ALIGNMENT
    for index, (name, callback) in enumerate(callbacks.items()):
        stub = _arm_stub(*callback) if is_arm else _x86_stub(*callback)
        image[index * _STUB_SIZE : index * _STUB_SIZE + len(stub)] = stub
        addresses[name] = code + index * _STUB_SIZE
    origins: list[Any] = [*map(addresses.get, layout["imports"]), data - size, code]
    for offset, origin, addend in RELOCATION.iter_unpack(artifacts["relocations"]):
        _ADDRESS.pack_into(image, offset, (origins[origin] + addend) % 2**64)
    if is_arm:
        _fill_moves(image, artifacts["moves"], origins)
    ctypes.memmove(code, bytes(image), size)
    if is_arm:
        _cache_flusher()(code, code + size)
    ctypes.memmove(data, bytes(image[size:]), len(image) - size)
    if libc.mprotect(code, size, _READ | _EXECUTE):
        libc.munmap(code, size)
        return None
    symbols = {name: origins[origin_of(at, size)] + at for name, at in layout["symbols"].items()}
    return symbols, (callbacks, variables)


def origin_of(offset: int, code_size: int) -> int:
    """Return CODE or DATA, for the part of an image that holds the symbol at this offset."""
    return CODE if offset < code_size else DATA


def _fill_moves(image: bytearray, moves: bytes, origins: list[int]) -> None:
    """Write 16 bits of an address into each `movz` or `movk`. Its own shift says which bits."""
    for offset, origin, addend in RELOCATION.iter_unpack(moves):
        (instruction,) = INSTRUCTION.unpack_from(image, offset)
        bits = (origins[origin] + addend) >> 16 * (instruction >> 21 & 3) & 0xFFFF
        INSTRUCTION.pack_into(image, offset, instruction | bits << 5)


@functools.cache
def _cache_flusher() -> Any:
    """Return libgcc's `__clear_cache(start, end)`, or None if the process has none.

    On Arm, the instruction cache does not see writes to memory until it is flushed. The flush
    reaches every core, and no core can have fetched from the pages before they are executable.
    """
    address = runtime.address_of("__clear_cache")
    return address and ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(address)


def _arm_stub(function: object, arguments: bytes) -> bytes:
    """Return the AArch64 counterpart of `_x86_stub`."""
    return struct.pack(
        "<6I3Q",
        0xAA0103E3,  # mov x3, x1
        0xAA0003E2,  # mov x2, x0
        0x58000080,  # ldr x0, function
        0x580000A1,  # ldr x1, arguments
        0x580000D0,  # ldr x16, PyObject_CallFunction
        0xD61F0200,  # br x16
        id(function),
        *_call_addresses(arguments),
    )


def _x86_stub(function: object, arguments: bytes) -> bytes:
    """Return x86-64 code that calls a Python function with two arguments of the given format.

    A ctypes callback would do, but libffi may keep those on a writable, executable page.
    """
    return b"".join(
        [
            b"\x48\x89\xf1",  # mov rcx, rsi
            b"\x48\x89\xfa",  # mov rdx, rdi
            b"\x48\xbf" + _ADDRESS.pack(id(function)),  # mov rdi, function
            _x86_stub_end(arguments),
        ]
    )


@functools.cache
def _x86_stub_end(arguments: bytes) -> bytes:
    """Return the part of a stub that jumps to `PyObject_CallFunction`."""
    text, call = _call_addresses(arguments)
    return b"".join(
        [
            b"\x48\xbe" + _ADDRESS.pack(text),  # mov rsi, arguments
            b"\x49\xbb" + _ADDRESS.pack(call),  # mov r11, PyObject_CallFunction
            b"\x31\xc0",  # xor eax, eax
            b"\x41\xff\xe3",  # jmp r11
        ]
    )


@functools.cache
def _call_addresses(arguments: bytes) -> tuple[int | None, int | None]:
    """Return the addresses of a format, which this cache keeps alive, and of the C function."""
    text = ctypes.cast(ctypes.c_char_p(arguments), ctypes.c_void_p).value
    return text, runtime.address_of("PyObject_CallFunction")


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    span: list[Any] = [ctypes.c_void_p, ctypes.c_size_t]
    libc.mmap.argtypes = [*span, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
    libc.mmap.restype = ctypes.c_uint64
    libc.mprotect.argtypes = [*span, ctypes.c_int]
    libc.munmap.argtypes = span
    return libc
