"""What is stored for one specialization, and its file format (docs/formats.md)."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import xxhash

from warmjit._cache.key import KeyDigest, LookupDigest

MAGIC = b"WARMJIT\0"
VERSION = 1
#: The magic, the version, and the size of the JSON description that follows.
_HEADER = struct.Struct("<8sII")
CHECKSUM_SIZE = 16
#: A signed entry has a public key and a signature between its artifacts and its checksum.
SIGNATURE_BLOCK_SIZE = 96
MAX_SIZE = 256 * 2**20
#: The kinds of file in this format that only a compile reads. See `records`.
RECORD, PACK = "record", "pack"
#: The kind of entry that says which candidate of `tune` is the fastest. See `tunings`.
TUNING = "tuning"
#: The kind of entry that holds a file of Triton's with no code, such as an autotuner's results.
TRITON_DATA = "triton data"

#: Checks the signature in the bytes of an entry, and raises UnreadableEntry to reject them.
Verifier = Callable[[bytes], None]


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
    #: arguments, which must then be looked up as part of their types. Nor has a "reminder", which
    #: says that an adopted function is left to numba, or a "tuning".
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

    key: KeyDigest
    lookup: LookupDigest
    #: A short digest of each part of the lookup, by its label. These explain later misses.
    parts: Mapping[str, str]
    #: The versions of the compilers that built the code.
    toolchain: Mapping[str, str]
    #: What only the compile could discover. The entry is a hit only while these hold.
    conditions: Mapping[str, str]
    name: str
    target: str
    signature: Sequence[str]
    #: The value of each constant, as text.
    constants: Mapping[str, str]
    source: str | None
    return_type: str
    #: The seconds that each phase of the compile took, and their "total".
    timings: Mapping[str, float]
    report: Mapping[str, Any]
    manifest: Manifest
    #: The compiler's output, such as "object", "cubin" or "spirv".
    artifacts: Mapping[str, bytes]

    @property
    def has_code(self) -> bool:
        """Whether the entry holds compiled code."""
        return self.manifest.kind == "code"

    @property
    def is_record(self) -> bool:
        """Whether this is a record or a pack of them, which users do not count as an entry."""
        return self.manifest.kind in (RECORD, PACK)


#: The type that each field of a decoded entry must have, in the order of the fields.
_FIELD_TYPES: dict[str, Any] = {
    "key": str,
    "lookup": str,
    "parts": dict,
    "toolchain": dict,
    "conditions": dict,
    "name": str,
    "target": str,
    "signature": list,
    "constants": dict,
    "source": str | None,
    "return_type": str,
    "timings": dict,
    "report": dict,
    "manifest": Manifest,
    "artifacts": dict,
}


class UnreadableEntry(Exception):
    """The bytes are not an entry that this release can use. The text says why."""

    #: The advice that a warning about it gives.
    fix = "none is needed: it is compiled again."


class NewerFormat(UnreadableEntry):
    """The file is intact but has another format version, which a later release may read."""


def encode(entry: StoredEntry) -> bytes:
    """Return the bytes of an entry's file, without a signature."""
    sizes = [[name, len(data)] for name, data in entry.artifacts.items()]
    fields = entry._asdict() | {"manifest": entry.manifest.to_json(), "artifacts": sizes}
    description = json.dumps(fields, separators=(",", ":")).encode()
    header = _HEADER.pack(MAGIC, VERSION, len(description))
    return with_checksum(b"".join([header, description, *entry.artifacts.values()]))


def with_checksum(body: bytes) -> bytes:
    """Return `body` followed by its checksum."""
    return body + xxhash.xxh3_128_digest(body)


def check_size(size: int) -> None:
    """Raise UnreadableEntry if a file of this size is too large to be an entry."""
    if size > MAX_SIZE:
        raise UnreadableEntry(f"it is larger than {MAX_SIZE >> 20} MiB, which is the limit")


def verify_checksum(data: bytes) -> None:
    """Raise UnreadableEntry unless the bytes have an entry's magic and match their checksum."""
    if len(data) < _HEADER.size + CHECKSUM_SIZE or not data.startswith(MAGIC):
        raise UnreadableEntry("it is cut short, or is not an entry")
    if xxhash.xxh3_128_digest(memoryview(data)[:-CHECKSUM_SIZE]) != data[-CHECKSUM_SIZE:]:
        raise UnreadableEntry("its checksum does not match")


def decode(data: bytes) -> StoredEntry:
    """Return the entry in a file's bytes, after verifying the checksum. Raises UnreadableEntry."""
    verify_checksum(data)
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
        entry = StoredEntry(**fields | {"manifest": manifest, "artifacts": artifacts})
        has_right_types = all(map(isinstance, entry, _FIELD_TYPES.values()))
        if not has_right_types or not 0 <= entry.timings["total"] < 2**32:
            raise ValueError
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise UnreadableEntry("its description is malformed") from error
    if len(data) - CHECKSUM_SIZE - offset not in (0, SIGNATURE_BLOCK_SIZE):
        raise UnreadableEntry("its artifacts do not match their sizes")
    return entry


def split_signature(data: bytes, entry: StoredEntry) -> tuple[bytes, bytes]:
    """Return the bytes that a signature covers, and the signature block, which may be empty."""
    _, _, description_size = _HEADER.unpack_from(data)
    end = _HEADER.size + description_size + sum(map(len, entry.artifacts.values()))
    return data[:end], data[end:-CHECKSUM_SIZE]
