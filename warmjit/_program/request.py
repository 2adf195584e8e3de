"""What the engine asks of a compiler, and what the compiler answers. All of it is immutable."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from warmjit._program.constants import show

if TYPE_CHECKING:
    from warmjit._base.reuse import Reuse
    from warmjit._program.architectures import CudaVersion, GpuArch
    from warmjit._program.function import Function
    from warmjit._program.program import Program

#: The start of the label of each condition that concerns an extension of numba.
EXTENSION = "extension of "
#: The labels of the conditions on the names of a program's variables, and on their sorted order.
NAMES, ORDER = "names of variables", "order of variables"


class LaunchContext(NamedTuple):
    """What selects a kernel's code besides its types and constants. It is empty on the CPU."""

    arch: GpuArch | None = None
    #: The guards that the launch does not meet. `assumptions` lists those that exist.
    failed_guards: frozenset[str] = frozenset()
    #: The version of the CUDA driver that will run the code. Any entry that the GPU and that driver
    #: can run may then serve. Without it, an entry for exactly `arch` is wanted.
    driver: CudaVersion | None = None


class Call(NamedTuple):
    """The types and constants of a call. It keeps none of the caller's arrays alive."""

    #: The value of each item of `specialize` that is a constant, by its text.
    constants: Mapping[str, Any]
    #: An example of the type of each argument that the compiled code takes, by parameter name.
    arguments: Mapping[str, Any]
    #: The items of `specialize` that stay run-time values, because they took too many values.
    dynamic: tuple[str, ...] = ()
    #: An example of the declared return type, or nothing.
    returns: tuple[Any, ...] = ()
    context: LaunchContext = LaunchContext()
    #: The line of a journal that this call repeats, if `precompile` made it.
    replayed: Mapping[str, Any] | None = None
    #: Whether CPU code is to read global arrays of floats from copies, and not have them compiled
    #: in. A frozen package has such code for machines on which those arrays come out differently.
    binds_tables: bool = False


class Request(NamedTuple):
    """A call, together with a snapshot of everything that its function reads."""

    program: Program
    call: Call
    #: The call's constants, in which each jitted function is replaced by its snapshot.
    constants: Mapping[str, Any]
    #: The name of each argument's type, for people to read.
    signature: tuple[str, ...]
    #: The text that stands for each constant, argument type and return type in the key. An
    #: argument is labelled by its position.
    descriptions: Mapping[str, str]
    #: The portable level of CPU to compile for. None means this machine's own CPU, or a GPU.
    cpu_level: str | None = None
    #: Whether this asks for a kernel's fallback version, which relies on no guard.
    is_fallback: bool = False
    #: Why no key can describe the result, if that is known before compiling.
    uncacheable_reason: str | None = None
    #: Whether the compiler must reuse nothing that this process has compiled before.
    afresh: bool = False
    #: The `RecordStore` from which the compiler may take the code of callees, if any.
    record_store: Any = None

    @property
    def function(self) -> Function:
        """The function that is called."""
        return self.program.root.function

    @property
    def arch_name(self) -> str | None:
        """The GPU architecture or the level of CPU, as entries and journals store it."""
        arch = self.call.context.arch
        return str(arch) if arch else self.cpu_level

    def matches(self, guards: Iterable[str]) -> bool:
        """Whether this asks for the right version, given the guards of the guarded one."""
        return self.call.context.failed_guards.isdisjoint(guards) != self.is_fallback

    def call_text(self) -> str:
        """Return the call as messages show it, such as `blur(float64[::1], n=5)`."""
        constants = [f"{text}={show(value)}" for text, value in self.constants.items()]
        return f"{self.program.root.__name__}({', '.join([*self.signature, *constants])})"


class CompileResult(NamedTuple):
    """What a target's compiler makes of a request."""

    #: The specialized source, if the function has any source.
    source: str | None = None
    return_type: str = ""
    #: The code and its companions, such as a cubin and its source, by name.
    artifacts: Mapping[str, bytes] = {}
    #: The fields of the target's own manifest, such as a `CudaManifest`.
    for_loader: Mapping[str, Any] = {}
    #: A digest of the code before machine code was made of it. WARMJIT_VERIFY compares these.
    ir_digest: str = ""
    #: What a kernel's guarded version relies on. Both versions list it.
    guards: tuple[str, ...] = ()
    #: The seconds that each phase of the compile took.
    timings: Mapping[str, float] = {}
    #: Facts about the code for people to read, which nothing needs in order to run it.
    report: Mapping[str, Any] = {}
    #: What the code depends on that only the compiler could discover.
    conditions: Mapping[str, str] = {}
    #: If there is no code: the parameters whose values numba needs as part of their types.
    literals: tuple[str, ...] = ()
    #: Why the code works only in this process, if it does.
    uncacheable_reason: str | None = None
    #: The code, ready to run, if it could not be packaged for a loader.
    loaded: Any = None
    #: For an adopted function: what numba has built. Its own cache may be able to store that.
    built: Any = None
    #: A record of each function that was compiled on the way, and where the engine stores them.
    records: Sequence[Any] = ()
    record_store: Any = None
    #: Which callees, and how many of numba's routines, were compiled and were reused.
    reuse: Reuse | None = None


class WrongVersion(Exception):
    """The compiler found that the launch needs the other version of the kernel."""


class Unloadable(Exception):
    """This process lacks something that stored code needs, and that compiling would give it."""
