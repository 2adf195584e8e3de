"""The user's view of one specialization."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from warmjit._cache.entry_file import StoredEntry


@dataclass(frozen=True, kw_only=True, eq=False)
class Entry:
    """Source, return type and compiled code for one set of argument types and constants.

    The contents of `source`, `timings` and `report` are for information, and may change
    between releases.
    """

    key: str
    name: str
    target: str
    signature: tuple[str, ...]
    constants: Mapping[str, Any]
    source: str | None
    return_type: str
    artifacts: Mapping[str, bytes]
    timings: Mapping[str, float]
    report: Mapping[str, Any]

    @property
    def ptx(self) -> str | None:
        return self.artifacts["ptx"].decode() if "ptx" in self.artifacts else None

    @property
    def cubin(self) -> bytes | None:
        return self.artifacts.get("cubin")

    @property
    def spirv(self) -> bytes | None:
        return self.artifacts.get("spirv")

    def __repr__(self) -> str:
        items = [*self.signature, *(f"{name}={value!r}" for name, value in self.constants.items())]
        return f"<Entry {self.name}({', '.join(items)}) -> {self.return_type} on {self.target}>"


def entry_of(record: StoredEntry, constants: Mapping[str, Any]) -> Entry:
    """`constants` are the caller's own values: a record holds only their text."""
    return Entry(
        key=record.key,
        name=record.name,
        target=record.target,
        signature=tuple(record.signature),
        constants=MappingProxyType(dict(constants)),
        source=record.source,
        return_type=record.return_type,
        artifacts=MappingProxyType(dict(record.artifacts)),
        timings=MappingProxyType(dict(record.timings)),
        report=MappingProxyType(dict(record.report)),
    )
