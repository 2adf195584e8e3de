"""What the pipeline needs from each target: its identity, its compiler and its loader."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Protocol

from warmjit._cache.entry_file import Record
from warmjit._program.program import Program
from warmjit._program.request import Compiled, Request


class Family(Protocol):
    """The targets that one function can be compiled for. They type its arguments alike."""

    def token(self, value: Any) -> Hashable:
        """Equal only for arguments of the same type. Runs at every call."""

    def describe(self, value: Any) -> tuple[Any, str]:
        """Values that identify an argument's type in the key, and the type's name."""

    def stand_in(self, value: Any) -> Any:
        """A value of the argument's type that keeps none of the user's data alive."""

    def on(self, arch: str | None) -> Target:
        """The one that compiles for this architecture."""


class Target(Family, Protocol):
    name: str

    def arch_for(self, cpu: str | None) -> str | None:
        """What to compile for when a call names nothing, given the setting `cpu`."""

    def also_runs(self, request: Request) -> Sequence[str]:
        """Other architectures whose code would do for the request, the best first."""

    def identity(self, request: Request) -> Mapping[str, str]:
        """The parts of the key that say which machine the code is for."""

    def toolchain(self) -> Mapping[str, str]:
        """The versions of the compilers, found without loading them."""

    def accepts(self, record: Record, request: Request) -> bool:
        """Whether the toolchain and conditions of a record under the right lookup hold."""

    def conditions(self, record: Record, request: Request) -> Mapping[str, str]:
        """What the record's conditions would be now."""

    def compile(self, request: Request, afresh: bool) -> Compiled:
        """With `afresh`, it reuses nothing that this process has compiled before."""

    def load(self, record: Record, program: Program) -> Any:
        """What runs the code. Raises Refusal or Unloadable."""
