"""The types of the decorators' options, of methods and of launches, for type checkers.

Import this module only under `TYPE_CHECKING`, so that no process pays for it. numba's own objects
are described by protocols, because only `_numba` may import numba.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import (
    Any,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    SupportsIndex,
    TypeAlias,
    TypedDict,
    TypeVar,
    overload,
)

from warmjit._api.cpu_function import CpuFunction
from warmjit._api.tuning.results import Tuning
from warmjit._driver.runtime.jobs import Job
from warmjit._driver.runtime.streams import Stream

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R_co = TypeVar("R_co", covariant=True)
#: The type of a kernel's undecorated function.
Function_co = TypeVar("Function_co", covariant=True)
#: The types of a kernel's first parameters.
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
E = TypeVar("E")
F = TypeVar("F")


class NumbaSignature(Protocol):
    """What an expression such as `numba.float64(numba.int64)` gives."""

    @property
    def return_type(self) -> Any:
        """The numba type of the result."""


class NumbaFastMathOptions(Protocol):
    """numba's `FastMathOptions`."""

    @property
    def flags(self) -> Any:
        """The names of LLVM's flags that are on."""


class NumbaParallelOptions(Protocol):
    """numba's `ParallelOptions`."""

    @property
    def enabled(self) -> Any:
        """Whether the function is parallelized at all."""


class SupportsArray(Protocol):
    """An object that NumPy can convert to an array, such as a pandas series."""

    def __array__(self) -> Any: ...


#: One signature: its text, numba's object for it, or a tuple of the parameters' types.
Signature: TypeAlias = str | NumbaSignature | tuple[Any, ...]
Signatures: TypeAlias = Signature | list[Any]
FastMath: TypeAlias = bool | set[str] | dict[str, bool] | NumbaFastMathOptions
GpuTargetName: TypeAlias = Literal["gpu", "cuda", "vulkan"]
#: An argument of a ufunc that is not one of Python's scalars.
Operand: TypeAlias = SupportsArray | list[Any] | tuple[Any, ...] | range

#: The size of a grid or a block, or a number of threads, along up to three axes.
Extents: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
#: 0 and None stand for the default stream.
StreamLike: TypeAlias = Stream | int | None
#: The subscript in `kernel[grid, block, stream, shared_bytes]`.
LaunchSubscript: TypeAlias = (
    tuple[Extents, Extents]
    | tuple[Extents, Extents, StreamLike]
    | tuple[Extents, Extents, StreamLike, SupportsIndex | None]
)
#: A number of threads, or a function that computes one from constants, which it takes by name.
Threads: TypeAlias = Extents | Callable[..., Extents]


class CodeOptions(TypedDict, total=False):
    """The options that shape the code of every target."""

    debug: bool | None
    forceinline: bool
    cache: bool
    nopython: bool


class CommonOptions(CodeOptions, total=False):
    """The options of `jit` that every target has."""

    specialize: Iterable[str] | None
    max_variants: int
    tune: Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]] | None
    background: bool
    # These two are other ways to pass the signatures. The second is numba's name.
    signature: Signatures | None
    signature_or_function: Signatures | None


class CpuCodeOptions(CodeOptions, total=False):
    """The options that shape CPU code. `_program.options` has their defaults."""

    boundscheck: bool | None
    error_model: Literal["python", "numpy"]
    fastmath: FastMath
    inline: Literal["never", "always"] | Callable[..., bool]
    locals: Mapping[str, Any]
    no_rewrites: bool
    nogil: bool
    parallel: bool | dict[str, bool] | NumbaParallelOptions
    pipeline_class: type | None
    _nrt: bool

    # These are accepted for numba's sake, and have no effect.
    forceobj: Literal[False]
    looplift: bool
    no_cfunc_wrapper: bool
    no_cpython_wrapper: bool


class CpuOptions(CommonOptions, CpuCodeOptions, total=False):
    """The options of `jit` for the CPU."""

    device: Literal[False]


class GpuOptions(CommonOptions, total=False):
    """The options of `jit` for a GPU. `_program.options` has their defaults."""

    device: bool
    fastmath: bool
    floats: Literal["double", "single"]
    launch_bounds: Extents | None
    lineinfo: bool
    link: Iterable[Any] | None
    max_registers: SupportsIndex | None

    # These are accepted for numba.cuda's sake, and have no effect.
    inline: bool | Literal["never", "always"]
    lto: bool | None
    opt: bool | None
    boundscheck: Literal[False] | None
    shared_memory_carveout: int | str | None
    func_or_sig: Any


class UfuncOptions(TypedDict, total=False):
    """The options of `vectorize`."""

    target: Literal["cpu", "parallel"]
    identity: Literal[0, 1, "reorderable"] | None
    boundscheck: bool | None
    fastmath: FastMath

    # These are accepted for numba's sake, and have no effect.
    cache: bool
    forceobj: Literal[False]
    locals: Mapping[str, Any]
    nopython: bool


class GeneralizedUfuncOptions(UfuncOptions, total=False):
    """The options of `guvectorize`."""

    writable_args: Iterable[int | str]


class Method(CpuFunction[P, R_co], Generic[P, Rest, R_co]):
    """The type of a CPU function that is read from an instance of the class that holds it.

    A type checker applies `__get__` even under `@staticmethod`. So a call may pass either all of
    the parameters, `P`, or those after the first, `Rest`.
    """

    @overload
    def __call__(self, /, *args: Rest.args, **kwargs: Rest.kwargs) -> R_co: ...
    @overload
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> R_co:
        raise NotImplementedError("only type checkers use this class")


class ConfiguredKernel(Protocol[P]):
    """The type of `kernel[...]`."""

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> None: ...

    def tuning(self, /, *args: Any, **kwargs: Any) -> Tuning:
        """Return the tuning for a launch on these arguments."""


class LaunchMethod(Generic[Function_co]):
    """The type of `kernel.launch`, which takes the kernel's parameters and two keywords of its own.

    Python's types cannot add a keyword to a `ParamSpec`. So there is one overload for each number
    of positional arguments up to six, and the arguments after those go unchecked.
    """

    # fmt: off
    @overload
    def __call__(self, /, *, threads: Threads, stream: StreamLike = 0, **kwargs: Any) -> Job: ...
    @overload
    def __call__(
        self: "LaunchMethod[Callable[Concatenate[A, ...], Any]]", a: A, /,
        *, threads: Threads, stream: StreamLike = 0, **kwargs: Any,
    ) -> Job: ...
    @overload
    def __call__(
        self: "LaunchMethod[Callable[Concatenate[A, B, ...], Any]]", a: A, b: B, /,
        *, threads: Threads, stream: StreamLike = 0, **kwargs: Any,
    ) -> Job: ...
    @overload
    def __call__(
        self: "LaunchMethod[Callable[Concatenate[A, B, C, ...], Any]]", a: A, b: B, c: C, /,
        *, threads: Threads, stream: StreamLike = 0, **kwargs: Any,
    ) -> Job: ...
    @overload
    def __call__(
        self: "LaunchMethod[Callable[Concatenate[A, B, C, D, ...], Any]]",
        a: A, b: B, c: C, d: D, /,
        *, threads: Threads, stream: StreamLike = 0, **kwargs: Any,
    ) -> Job: ...
    @overload
    def __call__(
        self: "LaunchMethod[Callable[Concatenate[A, B, C, D, E, ...], Any]]",
        a: A, b: B, c: C, d: D, e: E, /,
        *, threads: Threads, stream: StreamLike = 0, **kwargs: Any,
    ) -> Job: ...
    @overload
    def __call__(
        self: "LaunchMethod[Callable[Concatenate[A, B, C, D, E, F, ...], Any]]",
        a: A, b: B, c: C, d: D, e: E, f: F, /,
        *args: Any, threads: Threads, stream: StreamLike = 0, **kwargs: Any,
    ) -> Job: ...
    # fmt: on

    def __call__(self, /, *args: Any, **kwargs: Any) -> Job:
        raise NotImplementedError("only type checkers use this class")
