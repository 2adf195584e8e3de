"""Charges each moment of a lookup to one phase and one function, so that the parts add up."""

from __future__ import annotations

import _thread
import contextlib
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

#: The phases of a lookup, in the order that reports list them. docs/profiling.md describes each.
PHASES = tuple("import key fetch wait specialize infer codegen llvm nvrtc store load".split())
_thread_state = _thread._local()


class Span(NamedTuple):
    """An interval of time that was spent in one phase, on one function."""

    phase: str
    #: The callee that the time is charged to. Empty for the function's own time.
    callee: str
    #: Readings of `time.perf_counter`, which all processes of a machine share.
    start: float
    end: float


class Timeline:
    """The spans of one lookup, which never overlap.

    Inside its `with` block, the timeline records every `span` of this thread. Time outside any span
    counts as the phase "fetch". `earlier` has the phase, start and end of what came before.
    """

    def __init__(self, earlier: Iterable[tuple[str, float, float]]) -> None:
        self.spans = [Span(phase, "", start, end) for phase, start, end in earlier]
        #: The phase and callee of each open span, with the innermost last.
        self._stack = [("fetch", "")]
        self._since = 0.0
        self._outer: Timeline | None = None

    def __enter__(self) -> Timeline:
        self._outer, _thread_state.timeline = current(), self
        self._since = time.perf_counter()
        return self

    def __exit__(self, *error: object) -> None:
        self._end_span(time.perf_counter())
        _thread_state.timeline = self._outer

    def push(self, phase: str | None, callee: str | None) -> int:
        """Open a nested span, and return the depth at which `back_to` ends it.

        None keeps the phase or the callee of the enclosing span.
        """
        self._end_span(time.perf_counter())
        outer_phase, outer_callee = self._stack[-1]
        self._stack.append((phase or outer_phase, outer_callee if callee is None else callee))
        return len(self._stack) - 1

    def back_to(self, depth: int) -> None:
        """End the span for which `push` returned `depth`, and all the spans inside it."""
        self._end_span(time.perf_counter())
        del self._stack[depth:]

    def leave_out(self, start: float) -> None:
        """Drop the time since `start`, which belongs to another lookup that this compile caused."""
        self._end_span(max(start, self._since))
        self._since = time.perf_counter()

    def _end_span(self, end: float) -> None:
        start, self._since = self._since, end
        self.spans.append(Span(*self._stack[-1], start, end))


def current() -> Timeline | None:
    """Return the timeline that is recording on this thread, if there is one."""
    return getattr(_thread_state, "timeline", None)


@contextlib.contextmanager
def span(phase: str | None, callee: str | None = None) -> Iterator[None]:
    """Charge the time of a `with` block to a phase and a callee, if a timeline is recording.

    None keeps the phase or the callee of the enclosing span.
    """
    timeline = current()
    depth = timeline.push(phase, callee) if timeline else 0
    try:
        yield
    finally:
        if timeline:
            timeline.back_to(depth)


def coarse(spans: list[Span], most: int = 200) -> list[Span]:
    """Return fewer spans for drawing, with a resolution of 1/`most` of their total time.

    Neighbouring short spans are merged, under the phase and callee that take most of their time.
    """
    resolution = sum(each.end - each.start for each in spans) / most
    merged: list[Span] = []
    seconds: dict[tuple[str, str], float] = {}  # In the current group, by phase and callee.
    start = None
    for each, following in zip(spans, [*spans[1:], None], strict=True):
        start = each.start if start is None else start
        label = each.phase, each.callee
        seconds[label] = seconds.get(label, 0.0) + each.end - each.start
        # A group ends once it is long enough, and also before a gap or a long span.
        next_length = following.end - each.end if following else resolution
        if max(next_length, each.end - start) >= resolution:
            label = max(seconds, key=seconds.__getitem__)
            last = merged[-1] if merged else None
            if last and (last.phase, last.callee) == label and start - last.end <= resolution:
                start = merged.pop().start
            merged.append(Span(*label, start, each.end))
            start, seconds = None, {}
    return merged
