"""The public record of one lookup, and the hook that receives it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from warmjit._base import stats
from warmjit._base.errors import ConfigError, caller, message, printable


@dataclass(frozen=True, kw_only=True, eq=False)
class Event:
    """One hit, compile or load. docs/profiling.md describes the fields."""

    kind: str
    module: str
    function: str
    file: str
    line: int
    target: str
    arch: str | None
    signature: tuple[str, ...]
    constants: Mapping[str, str]
    return_type: str | None
    key: str | None
    size: int | None
    found_in: str | None
    causes: tuple[str, ...]
    seconds: float
    saved: float
    phases: Mapping[str, float]
    callees: Mapping[str, float]

    def __str__(self) -> str:
        call = call_text(f"{self.module}.{self.function}", self.signature, self.constants)
        where = f" from the {self.found_in}" if self.found_in else ""
        why = f": {'; '.join(self.causes)}" if self.causes else ""
        return printable(f"{self.kind} {call}{where} in {self.seconds * 1000:.1f} ms{why}")


def add_listener(listener: Callable[[Event], object]) -> None:
    """Call `listener` with an Event after each lookup and load, on the thread that made it.

    A call that repeats a signature of this process looks nothing up.
    """
    if not callable(listener):
        what = f"a listener must be callable, and this {type(listener).__name__} is not."
        raise ConfigError(message(caller(), what, "pass a function that takes one event."))
    stats.LISTENERS.append(listener)


def remove_listener(listener: Callable[[Event], object]) -> None:
    """It does nothing if `listener` is not listening."""
    if listener in stats.LISTENERS:
        stats.LISTENERS.remove(listener)


def call_text(name: str, signature: tuple[str, ...], constants: Mapping[str, str]) -> str:
    return f"{name}({', '.join([*signature, *map('='.join, constants.items())])})"
