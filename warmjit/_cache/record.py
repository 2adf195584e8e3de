"""What is stored for one specialization, and its file format (docs/cache.md)."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

import xxhash

from warmjit._lean import NamedTuple, parse_json

MAGIC = b"WARMJIT\0"
VERSION = 1
_HEADER = struct.Struct("<8sII")
_CHECKSUM_SIZE = 16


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


class Unreadable(Exception):
    """The bytes are not an entry that this release can use. The text says why."""


def encode(record: Record) -> bytes:
    import json

    sizes = [[name, len(data)] for name, data in record.artifacts.items()]
    description = json.dumps(record._asdict() | {"artifacts": sizes}).encode()
    header = _HEADER.pack(MAGIC, VERSION, len(description))
    body = b"".join([header, description, *record.artifacts.values()])
    return body + xxhash.xxh3_128_digest(body)


def decode(data: bytes) -> Record:
    """Verifies the checksum before it interprets anything but the header."""
    if len(data) < _HEADER.size + _CHECKSUM_SIZE or not data.startswith(MAGIC):
        raise Unreadable("it is cut short, or is not an entry")
    _, version, size = _HEADER.unpack_from(data)
    if version != VERSION:
        raise Unreadable(f"it has format version {version}, and this release reads {VERSION}")
    body = memoryview(data)[:-_CHECKSUM_SIZE]
    if xxhash.xxh3_128_digest(body) != data[-_CHECKSUM_SIZE:]:
        raise Unreadable("its checksum does not match")
    offset = _HEADER.size + size
    try:
        fields = parse_json(data[_HEADER.size : offset].decode())
        artifacts = {}
        for name, length in fields["artifacts"]:
            artifacts[name] = data[offset : offset + length]
            offset += length
        record = Record(**fields | {"artifacts": artifacts})
    except (ValueError, TypeError, KeyError) as error:
        raise Unreadable("its description is malformed") from error
    if offset != len(body):
        raise Unreadable("its artifacts do not match their sizes")
    return record
