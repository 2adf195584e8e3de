"""Shows a kernel's IR to observers after inference and after each pass.

The tests observe every compile with the verifier. A user's compile has no observers.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import ParamSpec, Protocol, TypeVar

from warmjit._infer.ir.function import Function

#: The name of the first stage. Each later one is named after its pass, as in "aliasing.resolve".
INFERENCE = "inference"

#: Takes the name of the stage that has just ended, and the kernel that it gave.
Observer = Callable[[str, Function], None]


class _WithFindings(Protocol):
    """The result of a pass that returns more than the rewritten kernel."""

    @property
    def function(self) -> Function:
        """The rewritten kernel."""


_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result", bound=Function | _WithFindings)

_observers: list[Observer] = []


@contextlib.contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Call `observer` after each stage of every kernel that this process compiles meanwhile."""
    _observers.append(observer)
    try:
        yield
    finally:
        _observers.remove(observer)


def notify_observers(stage: str, root: Function) -> None:
    """Show the observers the kernel that a stage has given."""
    for observer in _observers:
        observer(stage, root)


def kernel_pass(run: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Declare a pass that rewrites a kernel, so that observers see each of its results.

    The pass returns the new kernel, or a record that has it in the field `function`.
    """
    stage = f"{run.__module__.rpartition('.')[2]}.{run.__name__}"

    @functools.wraps(run)
    def run_and_notify(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        result = run(*args, **kwargs)
        notify_observers(stage, result if isinstance(result, Function) else result.function)
        return result

    return run_and_notify
