"""What the engine needs from each target: its part of the key, its compiler and its loader."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Protocol

from warmjit._cache.entry_file import StoredEntry
from warmjit._program.architectures import GpuArch
from warmjit._program.program import ArgumentTyper, Program
from warmjit._program.request import CompileResult, Request


class TargetFamily(ArgumentTyper, Protocol):
    """The targets that one function can be compiled for. They type its arguments alike."""

    def token(self, value: Any) -> Hashable:
        """Return a cheap value that is equal only for arguments of the same type."""

    def stand_in(self, value: Any) -> Any:
        """Return a value of the argument's type that keeps none of the user's data alive."""

    def on(self, arch: GpuArch | None) -> Target:
        """Return the target that compiles for an architecture. None is the CPU."""


class Target(TargetFamily, Protocol):
    """A compiler and a loader for one kind of device."""

    name: str

    def cpu_level(self, setting: str | None) -> str | None:
        """Return the portable level of CPU to compile for, given the setting `cpu`."""

    def lower_levels(self, request: Request) -> Sequence[str]:
        """Return the other levels of CPU whose code would serve the request, the best first."""

    def key_parts(self, request: Request) -> Mapping[str, str]:
        """Return the parts of the key that describe the machine and the compiler's settings."""

    def toolchain(self) -> Mapping[str, str]:
        """Return the versions of the compilers, without loading them."""

    def accepts(self, entry: StoredEntry, request: Request) -> bool:
        """Whether the toolchain and the conditions of an entry with the right lookup hold."""

    def conditions(self, entry: StoredEntry, request: Request) -> Mapping[str, str]:
        """Return what the entry's conditions would be if it were compiled now."""

    def compile(self, request: Request) -> CompileResult:
        """Compile a request. Raises CompileError or WrongVersion."""

    def load(self, entry: StoredEntry, program: Program) -> Any:
        """Return the object that runs an entry's code. Raises Refusal or Unloadable."""
