"""Runs candidates on the CPU, without changing the arguments, the random state or the output."""

from __future__ import annotations

import contextlib
import statistics
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from warmjit._api.tuning.copies import Copies
from warmjit._base.errors import Refusal
from warmjit._engine.specialization import Specialization
from warmjit._numba import effects
from warmjit._program.function import Function

#: A sample of a short function is the median of the calls that fit into this time.
_SAMPLE_SECONDS = 0.001


class CpuBench:
    """The `Bench` of a call on the CPU."""

    def __init__(
        self, function: Function, bound: Sequence[Any], code: Sequence[Specialization | None]
    ) -> None:
        """Raises Refusal if a trial could have effects that last."""
        compiled = [each for each in code if each]
        for each in compiled:
            if what := effects.lasting(each.stored, each.lookup.request.program):
                raise Refusal(f"{what}, which a trial cannot undo.", "do that in its caller.")
        self._code: list[Any] = [each and each.load() for each in code]
        self._copies = Copies({function.parameters[at]: bound[at] for at in compiled[0].positions})
        draws = any(effects.draws_random_numbers(each.stored) for each in compiled)
        self._random_state = effects.RandomState() if draws else None

    def results(self, index: int) -> dict[str, Any]:
        """Run a candidate once, and return its result and its arguments as they are then."""
        try:
            with _silenced():
                result = self._code[index](*self._inputs())
        finally:
            changes = self._copies.changes()  # Also after an error, so that they are restored.
        return {"the result": self._copies.snapshot(result), **changes}

    def seconds(self, index: int) -> float:
        """Return the time of one call. Restoring the arguments is not timed."""
        code, clock = self._code[index], time.perf_counter
        times: list[float] = []
        end = clock() + _SAMPLE_SECONDS
        with _silenced():
            while not times or clock() < end:
                args = self._inputs()
                start = clock()
                code(*args)
                times.append(clock() - start)
        return max(statistics.median(times), 1e-9)

    def close(self) -> None:
        """Give numba's generators the state that they had."""
        if self._random_state:
            self._random_state.restore()

    def _inputs(self) -> list[Any]:
        self.close()
        return self._copies.restored()


class _OtherThreadsOutput:
    """Passes on only what the program's other threads print. numba's own threads are not those."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._silent = stream, threading.get_ident()
        #: Another thread may have saved this stream, and may put it back after the trial.
        self.is_over = False

    def write(self, text: str) -> int:
        """Write text, or drop it."""
        thread = threading.get_ident()
        is_wanted = thread != self._silent and any(x.ident == thread for x in threading.enumerate())
        return int(self._stream.write(text)) if is_wanted or self.is_over else len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    stream = sys.stdout
    sys.stdout = stand_in = _OtherThreadsOutput(stream)
    try:
        yield
    finally:
        stand_in.is_over = True
        if sys.stdout is stand_in:
            sys.stdout = stream
