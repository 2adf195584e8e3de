"""The bundle format: many entries in one file (docs/formats.md).

A bundle holds no paths and no times of its own, so equal entries give equal bytes.
"""

from __future__ import annotations

import io
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

import xxhash

from warmjit._cache import entry_file, inventory
from warmjit._cache.entry_file import CHECKSUM_SIZE, UnreadableEntry, Verifier
from warmjit._cache.store import FoundEntry

MAGIC = b"WARMJITB"
VERSION = 1
MAX_SIZE, MAX_COUNT = 8 * 2**30, 200_000
#: The magic, the version, the number of entries, and the size of the whole file.
_HEADER = struct.Struct("<8sIIQ")
_LENGTH = struct.Struct("<I")


class TooLarge(UnreadableEntry):
    """The bundle has more entries or more bytes than the format allows."""


def write(file: BinaryIO, readers: Sequence[Callable[[], bytes | None]]) -> int:
    """Write a bundle, and return the number of entries in it. Raises TooLarge.

    Each of `readers` returns the bytes of one entry, or None to leave it out. `file` must be open
    for reading too, because the checksum is computed from it.
    """
    _check_limits(len(readers), 0)
    count = 0
    file.write(bytes(_HEADER.size))
    for data in filter(None, (read() for read in readers)):
        file.write(_LENGTH.pack(len(data)) + data)
        count += 1
        _check_limits(count, file.tell() + CHECKSUM_SIZE)
    size = file.tell() + CHECKSUM_SIZE
    file.seek(0)
    file.write(_HEADER.pack(MAGIC, VERSION, count, size))
    file.write(_checksum(file, size))
    return count


def check(file: BinaryIO) -> int:
    """Verify a bundle's header, limits and checksum, in that order, and return its size.

    Raises UnreadableEntry.
    """
    size = file.seek(0, io.SEEK_END)
    _, stated = _read_header(file)
    if size != stated:
        raise UnreadableEntry(f"it has {size:,} bytes, and should have {stated:,}")
    if _checksum(file, size) != file.read(CHECKSUM_SIZE):
        raise UnreadableEntry("its checksum does not match")
    return size


def read(file: BinaryIO, verify: Verifier | None) -> Iterator[FoundEntry]:
    """Yield each entry of a bundle once it has passed its checks. Raises UnreadableEntry."""
    count, size = _read_header(file)
    for number in range(1, count + 1):
        try:
            length = int.from_bytes(file.read(_LENGTH.size), "little")
            entry_file.check_size(length)
            data = file.read(length)
            if verify:
                verify(data)
            entry = inventory.decode_strictly(data)
        except UnreadableEntry as reason:
            raise type(reason)(f"of its entry {number}, {reason}") from None
        yield FoundEntry(entry, data)
    if file.tell() + CHECKSUM_SIZE != size:
        raise UnreadableEntry("its entries do not match its size")


def _read_header(file: BinaryIO) -> tuple[int, int]:
    """Read and check the header. Return the number of entries and the size that it states."""
    file.seek(0)
    data = file.read(_HEADER.size)
    if len(data) < _HEADER.size or not data.startswith(MAGIC):
        raise UnreadableEntry("it is cut short, or is not a bundle")
    _, version, count, size = _HEADER.unpack(data)
    if version != VERSION:
        raise entry_file.NewerFormat(
            f"it has format version {version}, and this release reads {VERSION}"
        )
    _check_limits(count, size)
    return count, size


def _check_limits(count: int, size: int) -> None:
    if count > MAX_COUNT:
        raise TooLarge(f"it has {count:,} entries, and the limit is {MAX_COUNT:,}")
    if size > MAX_SIZE:
        raise TooLarge(f"it has {size:,} bytes, and the limit is {MAX_SIZE >> 30} GiB")


def _checksum(file: BinaryIO, size: int) -> bytes:
    """Return the checksum for a bundle of this size, and leave the file where that belongs."""
    hasher = xxhash.xxh3_128()
    file.seek(0)
    while piece := file.read(max(0, min(2**20, size - CHECKSUM_SIZE - file.tell()))):
        hasher.update(piece)
    return hasher.digest()
