"""What is stored for one specialization, and its file format (docs/formats.md)."""

import json
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import xxhash

MAGIC = b"WARMJIT\0"
VERSION = 1
_HEADER = struct.Struct("<8sII")
CHECKSUM_SIZE = 16
#: A signed entry has a public key and a signature between its artifacts and its checksum.
SEAL_SIZE = 96
MAX_SIZE = 256 * 2**20


class Record(NamedTuple):
    key: str
    lookup: str
    parts: Mapping[str, str]
    toolchain: Mapping[str, str]
    #: What only the compiler could discover. The record is a hit only while these hold.
    conditions: Mapping[str, str]
    name: str
    target: str
    signature: Sequence[str]
    constants: Mapping[str, str]
    source: str | None
    return_type: str
    timings: Mapping[str, float]
    report: Mapping[str, Any]
    #: What the target's driver needs to know to run the artifacts.
    manifest: Mapping[str, Any]
    artifacts: Mapping[str, bytes]


_KINDS: Any = (str, str, dict, dict, dict, str, str, list, dict, str | None, str, *[dict] * 4)


class Unreadable(Exception):
    """The bytes are not an entry that this release can use. The text says why."""

    fix = "none is needed: it is compiled again."


class Newer(Unreadable):
    """It is whole, and a later release may use it."""


def encode(record: Record) -> bytes:
    sizes = [[name, len(data)] for name, data in record.artifacts.items()]
    description = json.dumps(
        record._asdict() | {"artifacts": sizes}, separators=(",", ":")
    ).encode()
    header = _HEADER.pack(MAGIC, VERSION, len(description))
    return with_checksum(b"".join([header, description, *record.artifacts.values()]))


def with_checksum(body: bytes) -> bytes:
    return body + xxhash.xxh3_128_digest(body)


def check_size(size: int) -> None:
    if size > MAX_SIZE:
        raise Unreadable(f"it is larger than {MAX_SIZE >> 20} MiB, which is the limit")


def check_sum(data: bytes) -> None:
    if len(data) < _HEADER.size + CHECKSUM_SIZE or not data.startswith(MAGIC):
        raise Unreadable("it is cut short, or is not an entry")
    if xxhash.xxh3_128_digest(memoryview(data)[:-CHECKSUM_SIZE]) != data[-CHECKSUM_SIZE:]:
        raise Unreadable("its checksum does not match")


def decode(data: bytes) -> Record:
    """Verifies the checksum before it interprets anything."""
    check_sum(data)
    _, version, size = _HEADER.unpack_from(data)
    if version != VERSION:
        raise Newer(f"it has format version {version}, and this release reads {VERSION}")
    offset = _HEADER.size + size
    try:
        fields = json.loads(data[_HEADER.size : offset].decode())
        artifacts = {}
        for name, length in fields["artifacts"]:
            if length < 0 or name in artifacts:
                raise ValueError
            artifacts[name] = data[offset : offset + length]
            offset += length
        record = Record(**fields | {"artifacts": artifacts})
        if not all(map(isinstance, record, _KINDS)) or not 0 <= record.timings["total"] < 2**32:
            raise ValueError
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise Unreadable("its description is malformed") from error
    if len(data) - CHECKSUM_SIZE - offset not in (0, SEAL_SIZE):
        raise Unreadable("its artifacts do not match their sizes")
    return record


def split_seal(data: bytes, record: Record) -> tuple[bytes, bytes]:
    """What a signature covers, and the seal, which is empty in an unsigned entry."""
    end = _HEADER.size + _HEADER.unpack_from(data)[2] + sum(map(len, record.artifacts.values()))
    return data[:end], data[end:-CHECKSUM_SIZE]
