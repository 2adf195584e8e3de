"""What is stored for one specialization, and its file format (docs/formats.md)."""

from __future__ import annotations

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


class Origin(NamedTuple):
    """Where and when an entry was compiled. None of this is in its key."""

    #: The function's module and qualified name.
    function: str
    #: The name of the script's file, since every script's module is `__main__`.
    script: str
    time: float


class Manifest(NamedTuple):
    """What kind of entry this is, and what the engine and the loader need to know to use it."""

    #: An entry of the kind "literals" has no code. It says that numba needs the values of some
    #: arguments, which must then be looked up as part of their types.
    kind: str = "code"
    origin: Origin | None = None
    #: The GPU architecture or the portable level of CPU.
    arch: str | None = None
    literals: tuple[str, ...] = ()
    #: What a kernel's guarded version relies on. Both versions list it.
    guards: tuple[str, ...] = ()
    ir_digest: str = ""
    #: The fields of the target's own manifest. Only the warmjit that wrote them reads them.
    for_loader: Mapping[str, Any] = {}

    def to_json(self) -> dict[str, Any]:
        """Return the manifest as the file holds it, without the fields that are empty."""
        fields = {
            "kind": None if self.kind == "code" else self.kind,
            "made": self.origin and self.origin._asdict(),
            "arch": self.arch,
            "literal": self.literals,
            "fast_if": self.guards,
            "ir": self.ir_digest,
        }
        return {**self.for_loader, **{name: value for name, value in fields.items() if value}}

    @staticmethod
    def from_json(fields: Mapping[str, Any]) -> Manifest:
        """Read a manifest. Raises TypeError if it is malformed."""
        rest = {**fields}
        # The first release wrote no `kind`.
        kind = rest.pop("kind", "literals" if "literal" in rest else "code")
        match rest.pop("made", None):
            case {"function": str(name), "script": str(script), "time": float(time)}:
                origin = Origin(name, script, time) if 0 <= time < 2**33 else None
            case _:
                origin = None
        arch = rest.pop("arch", None)
        return Manifest(
            kind=str(kind),
            origin=origin,
            arch=arch if isinstance(arch, str) else None,
            literals=tuple(rest.pop("literal", ())),
            guards=tuple(rest.pop("fast_if", ())),
            ir_digest=str(rest.pop("ir", "")),
            for_loader=rest,
        )


class StoredEntry(NamedTuple):
    """The contents of an entry's file: the code of one specialization, and what describes it."""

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
    manifest: Manifest
    artifacts: Mapping[str, bytes]

    @property
    def has_code(self) -> bool:
        """Whether the entry holds compiled code."""
        return self.manifest.kind == "code"


_KINDS: Any = (
    str,
    str,
    dict,
    dict,
    dict,
    str,
    str,
    list,
    dict,
    str | None,
    str,
    dict,
    dict,
    Manifest,
    dict,
)


class UnreadableEntry(Exception):
    """The bytes are not an entry that this release can use. The text says why."""

    fix = "none is needed: it is compiled again."


class NewerFormat(UnreadableEntry):
    """It is whole, and a later release may use it."""


def encode(record: StoredEntry) -> bytes:
    sizes = [[name, len(data)] for name, data in record.artifacts.items()]
    fields = record._asdict() | {"manifest": record.manifest.to_json(), "artifacts": sizes}
    description = json.dumps(fields, separators=(",", ":")).encode()
    header = _HEADER.pack(MAGIC, VERSION, len(description))
    return with_checksum(b"".join([header, description, *record.artifacts.values()]))


def with_checksum(body: bytes) -> bytes:
    return body + xxhash.xxh3_128_digest(body)


def check_size(size: int) -> None:
    if size > MAX_SIZE:
        raise UnreadableEntry(f"it is larger than {MAX_SIZE >> 20} MiB, which is the limit")


def check_sum(data: bytes) -> None:
    if len(data) < _HEADER.size + CHECKSUM_SIZE or not data.startswith(MAGIC):
        raise UnreadableEntry("it is cut short, or is not an entry")
    if xxhash.xxh3_128_digest(memoryview(data)[:-CHECKSUM_SIZE]) != data[-CHECKSUM_SIZE:]:
        raise UnreadableEntry("its checksum does not match")


def decode(data: bytes) -> StoredEntry:
    """Verifies the checksum before it interprets anything."""
    check_sum(data)
    _, version, size = _HEADER.unpack_from(data)
    if version != VERSION:
        raise NewerFormat(f"it has format version {version}, and this release reads {VERSION}")
    offset = _HEADER.size + size
    try:
        fields = json.loads(data[_HEADER.size : offset].decode())
        artifacts = {}
        for name, length in fields["artifacts"]:
            if length < 0 or name in artifacts:
                raise ValueError
            artifacts[name] = data[offset : offset + length]
            offset += length
        manifest = Manifest.from_json(fields["manifest"])
        record = StoredEntry(**fields | {"manifest": manifest, "artifacts": artifacts})
        if not all(map(isinstance, record, _KINDS)) or not 0 <= record.timings["total"] < 2**32:
            raise ValueError
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise UnreadableEntry("its description is malformed") from error
    if len(data) - CHECKSUM_SIZE - offset not in (0, SEAL_SIZE):
        raise UnreadableEntry("its artifacts do not match their sizes")
    return record


def split_seal(data: bytes, record: StoredEntry) -> tuple[bytes, bytes]:
    """What a signature covers, and the seal, which is empty in an unsigned entry."""
    end = _HEADER.size + _HEADER.unpack_from(data)[2] + sum(map(len, record.artifacts.values()))
    return data[:end], data[end:-CHECKSUM_SIZE]
