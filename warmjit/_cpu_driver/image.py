"""Maps a flattened object into memory. No page is ever both writable and executable."""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
from collections.abc import Mapping
from typing import Any

from warmjit._cpu_driver import runtime
from warmjit._cpu_driver.pickles import Objects

PAGE = 4096
#: Where to write, the import whose address is added (or SELF), and the addend.
RELOCATION = struct.Struct("<Iiq")
SELF = -1
_STUB_SIZE = 64
#: The image starts with this much room for the loader's own code.
STUB_ROOM = 2 * _STUB_SIZE

_READ, _WRITE, _EXECUTE = 1, 2, 4
_PRIVATE_ANONYMOUS = 0x22
_POPULATE = 0x8000  # One call is faster than a fault for each page.
_FAILED = 2**64 - 1
_ADDRESS = struct.Struct("<Q")


def link(
    artifacts: Mapping[str, bytes], layout: Mapping[str, Any], objects: Objects
) -> tuple[dict[str, int], object] | None:
    """The addresses of the image's symbols, and what must outlive it; None if it needs numba.

    The memory is never unmapped: arrays that the code returns can point into it.
    """
    if sys.platform != "linux":
        return None
    callbacks = {
        "numba_unpickle": (objects.__getitem__, b"((ni))"),
        "numba_runtime_build_excinfo_struct": (objects.complete_exception, b"OO"),
    }
    addresses = runtime.addresses_of(layout["imports"])
    if None in addresses.values():
        return None
    image = bytearray(artifacts["image"])
    libc = _libc()
    base = libc.mmap(None, len(image), _READ | _WRITE, _PRIVATE_ANONYMOUS | _POPULATE, -1, 0)
    if base == _FAILED:
        return None
    for index, (name, callback) in enumerate(callbacks.items()):
        stub = _stub(*callback)
        image[index * _STUB_SIZE : index * _STUB_SIZE + len(stub)] = stub
        addresses[name] = base + index * _STUB_SIZE
    origins: list[Any] = [*map(addresses.get, layout["imports"]), base]  # SELF indexes the last.
    for offset, origin, addend in RELOCATION.iter_unpack(artifacts["relocations"]):
        _ADDRESS.pack_into(image, offset, (origins[origin] + addend) % 2**64)
    ctypes.memmove(base, bytes(image), len(image))
    if libc.mprotect(base, layout["read_only_end"], _READ | _EXECUTE):
        libc.munmap(base, len(image))
        return None
    return {name: base + offset for name, offset in layout["symbols"].items()}, callbacks


def _stub(function: object, arguments: bytes) -> bytes:
    """x86-64 code that passes two arguments to `PyObject_CallFunction(function, arguments, ...)`.

    A ctypes callback would do, but libffi may keep those on a writable, executable page.
    """
    return b"".join(
        [
            b"\x48\x89\xf1",  # mov rcx, rsi
            b"\x48\x89\xfa",  # mov rdx, rdi
            b"\x48\xbf" + _ADDRESS.pack(id(function)),  # mov rdi, function
            _stub_end(arguments),
        ]
    )


@functools.cache
def _stub_end(arguments: bytes) -> bytes:
    text = ctypes.cast(ctypes.c_char_p(arguments), ctypes.c_void_p).value
    call = runtime.address_of("PyObject_CallFunction")
    return b"".join(
        [
            b"\x48\xbe" + _ADDRESS.pack(text),  # mov rsi, arguments
            b"\x49\xbb" + _ADDRESS.pack(call),  # mov r11, PyObject_CallFunction
            b"\x31\xc0",  # xor eax, eax
            b"\x41\xff\xe3",  # jmp r11
        ]
    )


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    span: list[Any] = [ctypes.c_void_p, ctypes.c_size_t]
    libc.mmap.argtypes = [*span, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
    libc.mmap.restype = ctypes.c_uint64
    libc.mprotect.argtypes = [*span, ctypes.c_int]
    libc.munmap.argtypes = span
    return libc
