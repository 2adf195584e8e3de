"""The public record of one lookup or load, and the listeners that receive it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from warmjit._base import stats
from warmjit._base.errors import ConfigError, caller, message, printable


@dataclass(frozen=True, kw_only=True, eq=False)
class Event:
    """One hit, compile or load, as listeners and log records receive it.

    `str(event)` describes it in one line. A record of the logger named "warmjit" has the event as
    its attribute `warmjit`.

    Attributes:
        kind: What happened. "hit": an entry was found. "compile": an entry was compiled.
            "uncached": code was compiled that cannot be cached. "discarded": a compile failed, or
            its code was not kept. "load": code was loaded into the process or into a device.
            "tuning": the winner of `tune` was found, or else measured.
        module: The name of the function's module.
        function: The function's qualified name.
        file: The path of the file that defines the function.
        line: The line at which the function's definition starts.
        target: What the code runs on, or "triton" for what Triton compiles. Such an event has
            the module "triton", an empty `file` and `signature`, and the line 0.
        arch: The GPU architecture, such as "sm_90", or the portable level of CPU code, such as
            "x86-64-v3". None for code that is compiled for this machine's own CPU.
        signature: The type of each argument, as text.
        constants: The value of each item of `specialize`, as text.
        return_type: The type of the result as text, if it is known.
        key: The entry's key, if it is known. `warmjit show` accepts it.
        size: The entry's size in bytes, if it is known.
        found_in: Where a hit or a tuning was found. None otherwise. "numba cache" is numba's own,
            from which an adopted function that cannot be cached may get its code.
        causes: Why the lookup missed, in the words of `warmjit explain`. Empty for a load, and
            for a hit that was found at once.
        seconds: The time that the lookup or the load took. Running the code is not counted.
        saved: For a hit, the entry's recorded compile time less the time to find it, in seconds.
        phases: `seconds` divided among the phases that took place: "import", "key", "fetch",
            "wait", "specialize", "infer", "codegen", "llvm", "nvrtc", "store" and "load".
        callees: The part of `seconds` that went to compiling each callee, by its name.
        compiled_callees: The names of the user's functions that a CPU compile had to compile too.
        reused_callees: Those whose code it reused, from the cache or from an earlier compile.
        compiled_routines: How many of numba's own routines it compiled.
        reused_routines: How many of them it reused.
        tuning: For a tuning, the "device", the "sizes", the "trials", and the place of the "best"
            among those. Its `seconds` include the compiles, which have events of their own.
    """

    kind: str
    module: str
    function: str
    file: str
    line: int
    target: Literal["cpu", "cuda", "vulkan", "triton"]
    arch: str | None
    signature: tuple[str, ...]
    constants: Mapping[str, str]
    return_type: str | None
    key: str | None
    size: int | None
    found_in: Literal["folder", "layer", "remote", "numba cache"] | None
    causes: tuple[str, ...]
    seconds: float
    saved: float
    phases: Mapping[str, float]
    callees: Mapping[str, float]
    compiled_callees: tuple[str, ...] = ()
    reused_callees: tuple[str, ...] = ()
    compiled_routines: int = 0
    reused_routines: int = 0
    tuning: Mapping[str, Any] | None = None

    def __str__(self) -> str:
        call = call_text(f"{self.module}.{self.function}", self.signature, self.constants)
        where = f" from the {self.found_in}" if self.found_in else ""
        why = f": {'; '.join(self.causes)}" if self.causes else ""
        return printable(f"{self.kind} {call}{where} in {self.seconds * 1000:.1f} ms{why}")


def add_listener(listener: Callable[[Event], object]) -> None:
    """Have `listener` called with an `Event` after each lookup and load in this process.

    The listener runs on the thread that made the lookup. An exception in it only gives a warning,
    and it is not told of the lookups that it causes itself. A call that repeats a signature which
    this process has already looked up is no event.

    Args:
        listener: A function that takes one `Event`. Its result is ignored.

    Raises:
        ConfigError: `listener` is not callable.
    """
    if not callable(listener):
        what = f"a listener must be callable, and this {type(listener).__name__} is not."
        raise ConfigError(message(caller(), what, "pass a function that takes one event."))
    stats.LISTENERS.append(listener)


def remove_listener(listener: Callable[[Event], object]) -> None:
    """Stop sending events to `listener`, or do nothing if it is not listening.

    Args:
        listener: A function that was passed to `add_listener`. If it was added twice, it must be
            removed twice.
    """
    if listener in stats.LISTENERS:
        stats.LISTENERS.remove(listener)


def call_text(name: str, signature: tuple[str, ...], constants: Mapping[str, str]) -> str:
    """Return a specialization written like a call, as in `fir(float32, n=8)`."""
    return f"{name}({', '.join([*signature, *map('='.join, constants.items())])})"
