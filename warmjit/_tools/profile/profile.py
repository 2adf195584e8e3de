"""`warmjit.profile()`."""

from __future__ import annotations

import html
import os
import time
from typing import Any

from warmjit._base import stats
from warmjit._base.errors import ConfigError, caller, message
from warmjit._tools.profile import data, markdown, page, running, summary
from warmjit._tools.profile.summary import Summary


class Profile:
    """Compile times by specialization and phase. Print it, or end a notebook's cell with it."""

    def __init__(self, finished: Summary | None = None) -> None:
        self._finished = finished
        self._events: list[dict[str, Any]] = []
        self._start = self._end = 0.0

    def __enter__(self) -> Profile:
        if self._finished or self._start:
            what = "this profile has been recorded already."
            raise ConfigError(message(caller(), what, "write `with warmjit.profile() as p:`."))
        self._start = time.perf_counter()
        stats.PROFILES[id(self)] = self._events
        return self

    def __exit__(self, *error: object) -> None:
        del stats.PROFILES[id(self)]
        self._end = time.perf_counter()

    def as_dict(self) -> dict[str, Any]:
        """What `warmjit profile --json` prints."""
        return data.facts(self._summary())

    def as_trace(self) -> dict[str, Any]:
        """For Perfetto, once it is saved as JSON."""
        return data.trace(self._summary())

    def as_html(self) -> str:
        """One page that needs no other file."""
        return page.text(self._summary())

    def as_markdown(self) -> str:
        return markdown.text(self._summary())

    def __repr__(self) -> str:
        from warmjit._tools.profile import terminal

        return terminal.text(self._summary()).rstrip()

    def _repr_html_(self) -> str:
        """In a frame, so that neither the page nor the notebook can reach the other."""
        frame = 'sandbox="allow-scripts" style="width: 100%; height: 44em; border: 0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.as_html())}"></iframe>'

    def _summary(self) -> Summary:
        end = self._end or (self._start and time.perf_counter())
        runs = summary.split([*self._events], self._start, end)
        return self._finished or Summary("The block", runs, False)


def profile(*program: str | os.PathLike[str], adopt: bool = True) -> Profile:
    """In a `with` statement, records every lookup of this process until the block ends.

    Given a script, or "-m" and a module, and its arguments, it runs that cold and then warm
    instead, as `warmjit profile` does. `adopt` says whether numba's own functions count there.
    """
    if not all(isinstance(word, str | os.PathLike) for word in program):
        what = "`profile` takes a script and its arguments, as strings."
        fix = "to profile code of this process, write `with warmjit.profile() as p:`."
        raise ConfigError(message(caller(), what, fix))
    words = [os.fspath(word) for word in program]
    return Profile(running.cold_and_warm(words, adopt) if program else None)
