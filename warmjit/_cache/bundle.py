"""Many entries in one file (docs/formats.md). It holds no paths and no times of its own."""

from __future__ import annotations

import io
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

import xxhash

from warmjit._cache import entry_file, inventory
from warmjit._cache.entry_file import CHECKSUM_SIZE, StoredEntry, UnreadableEntry

MAGIC = b"WARMJITB"
VERSION = 1
MAX_SIZE, MAX_COUNT = 8 * 2**30, 200_000
#: The magic, the version, the number of entries, and the size of the whole file.
_HEADER = struct.Struct("<8sIIQ")
_LENGTH = struct.Struct("<I")


def write(file: BinaryIO, entries: Sequence[Callable[[], bytes | None]]) -> int:
    """Each of `entries` gives its bytes, or None to be left out. Gives how many went in.

    `file` is open for reading too. Raises UnreadableEntry past a limit.
    """
    _check_limits(len(entries), 0)
    count = 0
    file.write(bytes(_HEADER.size))
    for data in filter(None, (read() for read in entries)):
        file.write(_LENGTH.pack(len(data)) + data)
        count += 1
        _check_limits(count, file.tell() + CHECKSUM_SIZE)
    size = file.tell() + CHECKSUM_SIZE
    file.seek(0)
    file.write(_HEADER.pack(MAGIC, VERSION, count, size))
    file.write(_checksum(file, size))
    return count


def check(file: BinaryIO) -> int:
    """Verify the header, the limits and the checksum, in that order. Gives the file's size."""
    size = file.seek(0, io.SEEK_END)
    stated = _header(file)[1]
    if size != stated:
        raise UnreadableEntry(f"it has {size:,} bytes, and should have {stated:,}")
    if _checksum(file, size) != file.read(CHECKSUM_SIZE):
        raise UnreadableEntry("its checksum does not match")
    return size


def read(
    file: BinaryIO, vet: Callable[[bytes], None] | None
) -> Iterator[tuple[StoredEntry, bytes]]:
    """Each entry, once it is verified. Raises UnreadableEntry."""
    count, size = _header(file)
    for number in range(1, count + 1):
        try:
            length = int.from_bytes(file.read(_LENGTH.size), "little")
            entry_file.check_size(length)
            data = file.read(length)
            if vet:
                vet(data)
            record = inventory.checked(data)
        except UnreadableEntry as reason:
            raise type(reason)(f"of its entry {number}, {reason}") from None
        yield record, data
    if file.tell() + CHECKSUM_SIZE != size:
        raise UnreadableEntry("its entries do not match its size")


def _header(file: BinaryIO) -> tuple[int, int]:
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


class TooLarge(UnreadableEntry):
    """It is past one of the limits."""


def _check_limits(count: int, size: int) -> None:
    if count > MAX_COUNT:
        raise TooLarge(f"it has {count:,} entries, and the limit is {MAX_COUNT:,}")
    if size > MAX_SIZE:
        raise TooLarge(f"it has {size:,} bytes, and the limit is {MAX_SIZE >> 30} GiB")


def _checksum(file: BinaryIO, size: int) -> bytes:
    """Leaves the file where the checksum belongs."""
    hasher = xxhash.xxh3_128()
    file.seek(0)
    while piece := file.read(max(0, min(2**20, size - CHECKSUM_SIZE - file.tell()))):
        hasher.update(piece)
    return hasher.digest()
