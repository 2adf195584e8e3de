"""Describes a call whose tuned arguments are left out, in the terms that the tuner needs."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from warmjit._base.errors import ConfigError
from warmjit._base.host import usable_cores
from warmjit._engine.table import SpecializationTable
from warmjit._program import constants
from warmjit._program.candidates import Candidate
from warmjit._program.function import Function
from warmjit._program.program import Program
from warmjit._program.request import LaunchContext

if TYPE_CHECKING:
    from warmjit._api.tuning.results import Tuning
    from warmjit._engine.specialization import Specialization


class Choice(NamedTuple):
    """The values that a call is to use."""

    values: Candidate
    candidates: Sequence[Candidate] = ()
    #: What the tuning's entry says of each candidate. It is empty if there is no tuning.
    trials: Sequence[Mapping[str, Any]] = ()
    #: Whether later such calls may use these values without asking again.
    is_final: bool = True
    #: For a launch, the `Geometry.form` that these values gave.
    form: int = 0

    def view(self) -> Tuning:
        """Return the tuning as users see it."""
        from warmjit._api.tuning.results import tuning_of

        return tuning_of(self.values, self.candidates, self.trials)


class Bench(Protocol):
    """Runs candidates on copies of a call's arguments. Each run starts from equal inputs."""

    def results(self, index: int) -> dict[str, Any]:
        """Run a candidate once, and return a copy of all that it may have changed, by name."""

    def seconds(self, index: int) -> float:
        """Return one sample of a candidate's time."""

    def close(self) -> None:
        """Free the copies, and undo all else that the runs have changed."""


class Site(Protocol):
    """One call or launch to tune for."""

    table: SpecializationTable
    #: The candidates that differ for this call.
    candidates: Sequence[Candidate]

    def identity(self) -> Hashable:
        """Return a value that is equal for calls of this process which share a tuning."""

    def example(self, candidate: Candidate) -> tuple[Sequence[Any], LaunchContext]:
        """Return the arguments and the context by which a candidate's code is looked up."""

    def sizes(self) -> list[int]:
        """Return the call's sizes, each rounded up to a power of two."""

    def device(self, program: Program) -> str:
        """Describe the hardware that runs the call."""

    def launch_of(self, candidate: Candidate) -> str:
        """Describe how a candidate is started, if anything but its values decides that."""

    def is_captured(self) -> bool:
        """Whether the call is being recorded in a graph, so that nothing else may run now."""

    def bench(self, code: Sequence[Specialization | None]) -> Bench:
        """Return a bench for each candidate's code. Raises Refusal if no trial would be safe."""


def filled(function: Function, bound: Sequence[Any], candidate: Candidate) -> tuple[Any, ...]:
    """Return a call's arguments with a candidate's values among them."""
    pairs = zip(function.parameters, bound, strict=True)
    return tuple(candidate.get(name, value) for name, value in pairs)


def nothing_to_tune(function: Function) -> ConfigError:
    """Return the error for asking about the tuning of a call that has none."""
    if not function.candidates:
        return function.error(
            f"`{function.name}` has nothing to tune.", "give it the option `tune`."
        )
    what = f"this call of `{function.name}` is not tuned, since it gives the values itself."
    return function.error(what, f"leave out: {', '.join(function.candidates[0])}.")


def rounded_sizes(function: Function, args: Sequence[Any], arrays: tuple[type, ...]) -> list[int]:
    """Return the extents of a call's arrays, or its integers if it has no arrays.

    native/fingerprint.c must tell apart all the calls that this does.
    """
    pairs = zip(function.parameters, args, strict=True)
    values = [*_items(tuple(value for name, value in pairs if name not in function.by_value))]
    shapes = [each.shape for each in values if type(each) in arrays]
    sizes = [extent for shape in shapes for extent in shape]
    if not shapes:
        sizes = [int(each) for each in values if type(each) is int or isinstance(each, np.integer)]
    return [1 << (size - 1).bit_length() if size > 0 else 0 for size in sizes]


def _items(value: Any, depth: int = constants.MAX_DEPTH) -> Iterator[Any]:
    if depth and constants.is_tuple_class(type(value)):
        for item in value:
            yield from _items(item, depth - 1)
    else:
        yield value


class CpuSite:
    """The `Site` of a call on the CPU."""

    def __init__(self, table: SpecializationTable, bound: Sequence[Any]) -> None:
        self.table, self.candidates = table, table.function.candidates
        self._function, self._bound = table.function, bound

    def identity(self) -> Hashable:
        """Return the call's token and its sizes."""
        return self.table.binder.token(*self.example(self.candidates[0])), *self.sizes()

    def example(self, candidate: Candidate) -> tuple[Sequence[Any], LaunchContext]:
        """Return the call's arguments with a candidate's values."""
        return filled(self._function, self._bound, candidate), LaunchContext()

    def sizes(self) -> list[int]:
        """Return the call's sizes, each rounded up to a power of two."""
        return rounded_sizes(self._function, self._bound, constants.ARRAYS)

    def device(self, program: Program) -> str:
        """Describe the processor, and for parallel code how many threads it may use."""
        from warmjit._numba import processor

        if not any(each.function.options.get("parallel") for each in program.snapshots):
            return processor.describe()
        threads = os.environ.get("NUMBA_NUM_THREADS") or usable_cores()
        return f"{processor.describe()} with {threads} threads"

    def launch_of(self, candidate: Candidate) -> str:
        """Return nothing, since a call has no geometry."""
        return ""

    def is_captured(self) -> bool:
        """Return False, since a graph records no call on the CPU."""
        return False

    def bench(self, code: Sequence[Specialization | None]) -> Bench:
        """Return a bench for each candidate's code. Raises Refusal if no trial would be safe."""
        from warmjit._api.tuning.cpu_bench import CpuBench

        return CpuBench(self._function, self._bound, code)
