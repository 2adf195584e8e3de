"""Gives each moment of a lookup to one phase and one function, so that its parts add up."""

from __future__ import annotations

import _thread
import contextlib
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

PHASES = (
    *("import", "key", "fetch", "wait", "specialize", "infer"),
    *("codegen", "llvm", "nvrtc", "store", "load"),
)
_thread_state = _thread._local()


class Span(NamedTuple):
    phase: str
    #: Empty for the function's own time.
    callee: str
    #: By `time.perf_counter`, which all processes of a machine share.
    start: float
    end: float


class Timeline:
    """While it is entered, this thread's `span`s count for it."""

    def __init__(self, earlier: Iterable[tuple[str, float, float]]) -> None:
        self.spans = [Span(phase, "", start, end) for phase, start, end in earlier]
        self._doing = [("fetch", "")]
        self._since = 0.0
        self._outer: Timeline | None = None

    def __enter__(self) -> Timeline:
        self._outer, _thread_state.watch = current(), self
        self._since = time.perf_counter()
        return self

    def __exit__(self, *error: object) -> None:
        self._close(time.perf_counter())
        _thread_state.watch = self._outer

    def push(self, phase: str | None, callee: str | None) -> int:
        """None leaves either as it is. Gives the depth to go back to."""
        self._close(time.perf_counter())
        before = self._doing[-1]
        self._doing.append((phase or before[0], before[1] if callee is None else callee))
        return len(self._doing) - 1

    def back_to(self, depth: int) -> None:
        self._close(time.perf_counter())
        del self._doing[depth:]

    def leave_out(self, start: float) -> None:
        """The time since `start` belongs to another lookup, which the compiler led to."""
        self._close(max(start, self._since))
        self._since = time.perf_counter()

    def _close(self, end: float) -> None:
        start, self._since = self._since, end
        self.spans.append(Span(*self._doing[-1], start, end))


def current() -> Timeline | None:
    return getattr(_thread_state, "watch", None)


@contextlib.contextmanager
def span(phase: str | None, callee: str | None = None) -> Iterator[None]:
    watch = current()
    depth = watch.push(phase, callee) if watch else 0
    try:
        yield
    finally:
        if watch:
            watch.back_to(depth)


def coarse(spans: list[Span], most: int = 200) -> list[Span]:
    """For drawing. Short ones run together, under the name of what takes most of their time."""
    least = sum(each.end - each.start for each in spans) / most
    found: list[Span] = []
    shares: dict[tuple[str, str], float] = {}
    start = None
    for each, following in zip(spans, [*spans[1:], None], strict=True):
        start = each.start if start is None else start
        shares[each[:2]] = shares.get(each[:2], 0.0) + each.end - each.start
        # A gap ends a group, and so does a long stretch.
        reach = following.end - each.end if following else least
        if max(reach, each.end - start) >= least:
            what = max(shares, key=shares.__getitem__)
            if found and found[-1][:2] == what and start - found[-1].end <= least:
                start = found.pop().start
            found.append(Span(*what, start, each.end))
            start, shares = None, {}
    return found
