"""Names that mean something only inside compiled code."""

from __future__ import annotations

from typing import Any, NoReturn

from warmjit._errors import DeviceError, message


def prange(*bounds: int) -> range:
    """`range`, whose iterations run in parallel under `@jit(parallel=True)`."""
    return range(*bounds)


def at_run_time(value: Any) -> Any:
    """`value`, hidden from the optimizer.

    The specializer writes this where evaluating an operation early could change its result.
    """
    return value


class Intrinsic:
    """A word of the kernel language, such as `gpu.grid` or `gpu.threadIdx.x`."""

    def __init__(self, name: str, *members: str) -> None:
        self.name = name
        self.members = {member: Intrinsic(f"{name}.{member}") for member in members}

    def __getattr__(self, member: str) -> Any:
        try:
            return self.__dict__["members"][member]
        except KeyError:
            raise AttributeError(member) from None

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise DeviceError(
            message(
                repr(self),
                "this has a meaning only inside a kernel.",
                'call it from a function with @jit(target="cuda").',
            )
        )

    def __repr__(self) -> str:
        return f"gpu.{self.name}"
