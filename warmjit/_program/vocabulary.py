"""Defines the objects that mean something only inside compiled code."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, SupportsIndex

from warmjit._base.errors import DeviceError, message


class _Prange:
    """A `range` whose iterations run in parallel under `@jit(parallel=True)`."""

    __name__ = "prange"
    #: Returns numba's type for its own `prange`. `_api`, which exports this object, sets it.
    find_numba_type: Callable[[], Any]

    def __call__(self, *bounds: SupportsIndex) -> range:
        return range(*bounds)

    # Code that warmjit does not freeze, such as an overload, shows this object to numba.
    @property
    def _numba_type_(self) -> Any:
        return self.find_numba_type()

    # Some of numba's passes recognize a parallel loop by comparing with numba's own `prange`.
    def __eq__(self, other: object) -> bool:
        return other is self or other is getattr(sys.modules.get("numba"), "prange", self)

    def __hash__(self) -> int:
        return id(self)

    def __reduce__(self) -> str:
        return "prange"

    def __repr__(self) -> str:
        return "warmjit.prange"


prange = _Prange()


def at_run_time(value: Any) -> Any:
    """Return a value, which in compiled code is hidden from the optimizer.

    The specializer writes this where evaluating an operation early could change its result.
    """
    return value


def as_variable(value: Any) -> Any:
    """Return a value, which numba then takes for a variable while LLVM still sees a constant."""
    return value


#: The name by which specialized source calls `as_variable`. It is unlikely to be a program's own.
AS_VARIABLE = "_warmjit_as_variable"


class Described:
    """The base class of immutable objects that describe themselves for a key."""

    #: A text that differs for any two such objects that a compiler could tell apart.
    key_text: str


class Intrinsic:
    """A name of the kernel language, such as `gpu.grid` or `gpu.threadIdx.x`.

    `intrinsic_table` makes one for each of its rows, and gives each its own docstring.
    """

    def __init__(self, name: str) -> None:
        #: What follows `gpu.` in a kernel.
        self.name = name
        #: The intrinsics that are attributes of this one, such as `add` of `gpu.atomic`.
        self.members: dict[str, Intrinsic] = {}
        #: Whether this stands for an int32 that each thread reads.
        self.is_register = False

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.members]

    def __getattr__(self, member: str) -> Any:
        try:
            return self.__dict__["members"][member]
        except KeyError:
            raise AttributeError(member) from None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Not NoReturn, by which a type checker would take the rest of a kernel for unreachable.
        raise DeviceError(
            message(
                repr(self),
                "this has a meaning only inside a kernel.",
                'call it from a function with @jit(target="cuda").',
            )
        )

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        return "bfloat16" if self is bfloat16 else super().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return f"gpu.{self.name}"


bfloat16 = Intrinsic("bfloat16")
