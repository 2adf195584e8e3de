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


class QueryLog:
    """The queries behind one thing that numba computes, such as a function or an overload."""

    def __init__(self) -> None:
        #: Each query, with the function or the Topic that it is about.
        self.queries: set[tuple[Any, TypingQuery]] = set()
        #: The logs of the other things that this one used.
        self.dependencies: set[QueryLog] = set()
        #: In the log of a function: the log for each set of argument types.
        self.signatures: dict[tuple[Any, ...], QueryLog] = {}

    def all_queries(self) -> Iterator[tuple[Any, TypingQuery]]:
        """Yield the queries of this log and of all its dependencies, each with what it is about."""
        logs, seen = [self], {self}
        for log in logs:
            logs += log.dependencies - seen
            seen |= log.dependencies
            yield from log.queries

    def named_queries(self) -> Iterator[tuple[str, TypingQuery]]:
        """Like `all_queries`, but with what each is about as text, which an entry can store.

        Queries about the user's own functions are left out, because the key covers those.
        """
        names: dict[Any, str | None] = {}
        for about, query in self.all_queries():
            if about not in names:
                names[about] = registry.subject_about(about)
            if name := names[about]:
                yield name, query
