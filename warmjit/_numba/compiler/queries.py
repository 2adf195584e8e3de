"""Logs of the typing queries that numba makes during a compile.

A recorded typing query is one thing that numba looked up: a call, an attribute, a cast or a
constant, with its types. An entry stores its queries, so that a later process can tell whether one
of its extensions would have answered any of them, and so changed the code.

numba computes many things once and reuses them, without repeating their queries. So each such
thing has a log of its own, and a compile's log refers to the logs of all that it used.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from warmjit._numba.extensions import registry
from warmjit._numba.extensions.registry import TypingQuery
from warmjit._numba.extensions.stored_queries import EncodedQuery, Encoder


class QueryLog:
    """The queries behind one thing that numba computes, such as a function or an overload."""

    def __init__(self) -> None:
        #: Each query, with the function or the Topic that it is about.
        self.queries: set[tuple[Any, TypingQuery]] = set()
        #: The queries of code that was not compiled here, but came from a record or an entry.
        self.restored: set[EncodedQuery] = set()
        #: The logs of the other things that this one used.
        self.dependencies: set[QueryLog] = set()
        #: In the log of a function: the log for each set of argument types.
        self.signatures: dict[tuple[Any, ...], QueryLog] = {}
        #: The names of the records that hold this thing's code, or that those were built from.
        self.records: set[str] = set()
        #: Whether it has a call of a ufunc, which may add a loop to that ufunc.
        self.has_ufunc_call = False
        #: How many `queries` there were when they were last encoded, and the result.
        self._encoded: tuple[int, set[EncodedQuery]] = (0, set())

    def with_dependencies(self) -> list[QueryLog]:
        """Return this log, and all that it depends on directly or through others."""
        logs, seen = [self], {self}
        for log in logs:
            logs += log.dependencies - seen
            seen |= log.dependencies
        return logs

    def all_queries(self) -> Iterator[tuple[Any, TypingQuery]]:
        """Yield the queries that this process made for this log and for its dependencies."""
        return (query for log in self.with_dependencies() for query in log.queries)

    def all_records(self) -> set[str]:
        """Return the `records` of this log and of its dependencies."""
        return set().union(*(log.records for log in self.with_dependencies()))

    def calls_ufunc(self) -> bool:
        """Whether this log or one of its dependencies has a call of a ufunc."""
        return any(log.has_ufunc_call for log in self.with_dependencies())

    def encoded(self, encoder: Encoder) -> set[EncodedQuery]:
        """Return the queries of this log and of its dependencies, as an entry stores them.

        Queries about the user's own functions are left out, because the key covers those.
        """
        logs = self.with_dependencies()
        return set().union(*(log._encode(encoder) for log in logs), *(x.restored for x in logs))

    def subjects(self) -> set[str | None]:
        """Return the subjects of all the queries that `encoded` would return."""
        logs = self.with_dependencies()
        found = {about for log in logs for about, _ in log.queries}
        return {*map(registry.subject_about, found), *(q[0] for x in logs for q in x.restored)} - {
            None
        }

    def _encode(self, encoder: Encoder) -> set[EncodedQuery]:
        if self._encoded[0] != len(self.queries):
            pairs = ((encoder.subject_about(about), query) for about, query in self.queries)
            self._encoded = len(self.queries), {encoder.encode(s, q) for s, q in pairs if s}
        return self._encoded[1]
