"""The profiler's Python interface: `warmjit.profile()` and the `Profile` that it returns."""

from __future__ import annotations

import html
import os
import time
from typing import Any

from warmjit._base import stats
from warmjit._base.errors import ConfigError, caller, message
from warmjit._tools.profile import json_output, markdown, page, recording, runner
from warmjit._tools.profile.summary import ProfileSummary


class Profile:
    """Compile times by specialization and by phase, as `warmjit.profile()` returns them.

    Printing a profile gives the tables of `warmjit profile`. As the last line of a notebook's cell,
    it shows the interactive page. The profile of a `with` block can be read while the block is
    still running, and then holds the lookups so far.
    """

    def __init__(self, finished: ProfileSummary | None = None) -> None:
        #: The summary of a program's two runs. None for the profile of a `with` block.
        self._finished = finished
        self._events: list[dict[str, Any]] = []
        self._start = self._end = 0.0

    def __enter__(self) -> Profile:
        """Start recording the lookups of all threads of this process.

        Raises:
            ConfigError: This profile has been recorded already.
        """
        if self._finished or self._start:
            what = "this profile has been recorded already."
            raise ConfigError(message(caller(), what, "write `with warmjit.profile() as p:`."))
        self._start = time.perf_counter()
        stats.PROFILES[id(self)] = self._events
        return self

    def __exit__(self, *error: object) -> None:
        """Stop recording. An exception from the block is passed on."""
        del stats.PROFILES[id(self)]
        self._end = time.perf_counter()

    def as_dict(self) -> dict[str, Any]:
        """Return all the figures, as `warmjit profile --json` prints them.

        The keys are "version", "title", the totals "cold" and "warm", "rows" with one item for each
        specialization, "tunings" and "findings". The manual's page on profiling lists their fields.
        """
        return json_output.as_dict(self._summary())

    def as_trace(self) -> dict[str, Any]:
        """Return the timelines in the Trace Event Format.

        Save the result with `json.dump`, and open that file in Perfetto.
        """
        return json_output.as_trace(self._summary())

    def as_html(self) -> str:
        """Return an interactive page with timelines and a table, which needs no other file.

        The page holds your source and the generated code, and so the values of the globals that
        they use. Publish it only where those may go.
        """
        return page.render(self._summary())

    def as_markdown(self) -> str:
        """Return the findings and the 30 costliest rows as Markdown, as for a CI job's summary."""
        return markdown.render(self._summary())

    def __repr__(self) -> str:
        from warmjit._tools.profile import terminal

        return terminal.render_plain(self._summary()).rstrip()

    def _repr_html_(self) -> str:
        """Return the page in a sandboxed frame, so that it and the notebook cannot interfere."""
        frame = 'sandbox="allow-scripts" style="width: 100%; height: 44em; border: 0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.as_html())}"></iframe>'

    def _summary(self) -> ProfileSummary:
        if self._finished:
            return self._finished
        is_recording = self._start and not self._end
        end = time.perf_counter() if is_recording else self._end
        events = recording.decode([*self._events])  # Other threads may still be adding to the list.
        sides = recording.split_by_side(events, self._start, end)
        return ProfileSummary("The block", sides, is_rerun=False)


def profile(*program: str | os.PathLike[str], adopt: bool = True) -> Profile:
    """Measure where compile time goes, in a block of code or in a whole program.

    With no arguments, use the result in a `with` statement. It records every lookup of this
    process, against the real cache, until the block ends. Compiles then make the cold columns, and
    hits the warm ones.

    Given a program, this runs it twice in fresh processes on a scratch cache, first cold and then
    warm, as `warmjit profile` does. Your own cache is left alone.

    Args:
        *program: The path of a script, or "-m" and the name of a module, and then its arguments.
        adopt: Whether the functions that the program decorates with numba are cached and measured
            too. It has no effect on a `with` block.

    Returns:
        The profile, which is complete already if a program was given.

    Raises:
        ConfigError: The script does not exist, or an argument is neither a string nor a path.
        WarmjitError: The program failed in either run.

    Examples:
        ```python
        with warmjit.profile() as profile:
            blur(image, radius=3)
        print(profile)
        ```
    """
    if not all(isinstance(word, str | os.PathLike) for word in program):
        what = "`profile` takes a script and its arguments, as strings."
        fix = "to profile code of this process, write `with warmjit.profile() as p:`."
        raise ConfigError(message(caller(), what, fix))
    words = [os.fspath(word) for word in program]
    return Profile(runner.cold_and_warm(words, adopt) if program else None)
