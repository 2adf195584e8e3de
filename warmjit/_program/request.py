"""One lookup: a frozen program, its constants and the types of its other arguments."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from warmjit._program.constants import show
from warmjit._program.program import Program

#: How the label of a condition begins, if it is about an extension of numba's own vocabulary.
EXTENSION = "extension of "


class Occasion(NamedTuple):
    """What a call's arguments do not show by their types."""

    #: The GPU architecture, such as "sm_90". `arches` has its forms.
    arch: str | None = None
    #: The assumptions that the call does not meet.
    broken: frozenset[str] = frozenset()


class Request(NamedTuple):
    program: Program
    #: By the text in `specialize`. A jitted function among them appears as its Snapshot.
    constants: Mapping[str, Any]
    #: An example of each argument that the compiled code takes, by parameter name.
    arguments: Mapping[str, Any]
    #: The type of each of `arguments`, for people.
    signature: tuple[str, ...]
    #: The items of `specialize` that are left to run time, because they took too many values.
    released: tuple[str, ...]
    #: An example of the declared return type, if there is one.
    returns: tuple[Any, ...]
    #: A GPU architecture, or a portable level of CPU. None is this machine's own CPU.
    arch: str | None
    broken: frozenset[str] = frozenset()
    #: Whether this asks for the variant that assumes nothing.
    general: bool = False

    def suits(self, assumed: Iterable[str]) -> bool:
        return suits(self.broken, self.general, assumed)

    def call_text(self) -> str:
        chosen = [f"{text}={show(value)}" for text, value in self.constants.items()]
        return f"{self.program.root.__name__}({', '.join([*self.signature, *chosen])})"


def suits(broken: frozenset[str], general: bool, assumed: Iterable[str]) -> bool:
    """Whether a variant is the one for a call, given what the fast variant assumes."""
    return broken.isdisjoint(assumed) != general


class Unsuited(Exception):
    """The call needs the other variant."""


class Unloadable(Exception):
    """This process lacks something that stored code needs, and that compiling would give it."""


class Compiled(NamedTuple):
    """What a target's compiler makes of a request."""

    source: str | None
    return_type: str
    artifacts: Mapping[str, bytes]
    manifest: Mapping[str, Any]
    timings: Mapping[str, float]
    report: Mapping[str, Any]
    #: What only the compiler could discover.
    conditions: Mapping[str, str] = {}
    #: Why the result works only in this process, if so, and then what `load` would give.
    gap: str | None = None
    runner: Any = None
