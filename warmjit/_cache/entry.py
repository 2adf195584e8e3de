"""The user's view of one specialization."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from warmjit._cache.entry_file import StoredEntry


@dataclass(frozen=True, kw_only=True, eq=False)
class Entry:
    """Source, return type and compiled code for one set of argument types and constants.

    The contents of `source`, `timings` and `report` are for information, and may change
    between releases.
    """

    #: The digest that identifies the entry in the cache.
    key: str
    #: The function's name.
    name: str
    #: The back end that the code is for.
    target: str
    #: The type of each run-time argument.
    signature: tuple[str, ...]
    #: The value of each constant that the code is specialized for.
    constants: Mapping[str, Any]
    #: The function's source after specialization, if it is available.
    source: str | None
    return_type: str
    #: The compiler's output, by name.
    artifacts: Mapping[str, bytes]
    #: The seconds that each phase of the compile took, and their "total".
    timings: Mapping[str, float]
    #: Other facts about the compile and its code.
    report: Mapping[str, Any]

    @property
    def ptx(self) -> str | None:
        """The PTX of a CUDA kernel, or None for any other entry."""
        return self.artifacts["ptx"].decode() if "ptx" in self.artifacts else None

    @property
    def cubin(self) -> bytes | None:
        """The machine code of a CUDA kernel, or None if the entry has none."""
        return self.artifacts.get("cubin")

    @property
    def spirv(self) -> bytes | None:
        """The SPIR-V module of a Vulkan kernel, or None for any other entry."""
        return self.artifacts.get("spirv")

    def __repr__(self) -> str:
        items = [*self.signature, *(f"{name}={value!r}" for name, value in self.constants.items())]
        return f"<Entry {self.name}({', '.join(items)}) -> {self.return_type} on {self.target}>"


def entry_of(entry: StoredEntry, constants: Mapping[str, Any]) -> Entry:
    """Return the user's view of a stored entry, given the constants of which it has only text."""
    return Entry(
        key=entry.key,
        name=entry.name,
        target=entry.target,
        signature=tuple(entry.signature),
        constants=MappingProxyType(dict(constants)),
        source=entry.source,
        return_type=entry.return_type,
        artifacts=MappingProxyType(dict(entry.artifacts)),
        timings=MappingProxyType(dict(entry.timings)),
        report=MappingProxyType(dict(entry.report)),
    )
