"""`warmjit profile`."""

from __future__ import annotations

import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable

from warmjit._base.errors import ConfigError, message
from warmjit._base.settings import Settings
from warmjit._tools.cli.reports import Report
from warmjit._tools.profile import baseline, data, markdown, page, running
from warmjit._tools.profile.summary import Summary

#: For each option that names a file, what goes into it.
_FILES: dict[str, Callable[[Summary], str]] = {
    "save": lambda summary: json.dumps(data.facts(summary), indent=1) + "\n",
    "trace": lambda summary: json.dumps(data.trace(summary)),
    "html": page.text,
}


def profile(options: Namespace, settings: Settings) -> Report:
    """Compare a program's cold and warm compile times.

    It runs twice, in fresh processes on a scratch cache. Your own cache is left alone.
    """
    from warmjit._tools.profile import terminal

    words = options.words if options.module is None else ["-m", *options.module, *options.words]
    words = words[words[:1] == ["--"] :]
    if not words:
        what, fix = "there is nothing to run.", "give a script, or -m and a module."
        raise ConfigError(message("warmjit profile", what, fix))
    paths = {name: path for name in _FILES if (path := getattr(options, name)) is not None}
    _check(paths, words[0])
    old = None if options.baseline is None else baseline.read(options.baseline)
    # The program's own output must stay out of what another program is to read.
    output = sys.stderr.fileno() if options.json or options.markdown else None
    summary = running.cold_and_warm(words, options.adopt, output, _announce)
    facts, has_grown, verdict = data.facts(summary), False, list[str]()
    if old:
        limits = (options.threshold, options.extra_compiles)
        has_grown, verdict = baseline.compare(old, baseline.figures(facts), *limits)
        facts["baseline"] = {"failed": has_grown, "lines": verdict}
        if has_grown and "save" in paths and _is_same(paths["save"], options.baseline):
            del paths["save"]  # Or else a second try would pass.
    for name, path in paths.items():
        with open(path, "w", encoding="utf-8") as file:
            file.write(_FILES[name](summary))
    most, status = None if options.all else terminal.MOST_ROWS, int(has_grown)
    if options.json or options.markdown:
        remarks = verdict if summary.rows else [terminal.text(summary).strip(), *verdict]
        return Report(
            markdown.text(summary, most, verdict).rstrip(), facts, status, remarks=remarks
        )
    parts = terminal.parts(summary, most, verdict)
    return Report("\n" + terminal.plain(parts).rstrip(), facts, status, styled=["", *parts])


def _check(paths: dict[str, str], script: str) -> None:
    """Before the runs, which can be long."""
    for name, path in paths.items():
        others = [script, *(other for key, other in paths.items() if key != name)]
        target = path if os.path.exists(path) else os.path.join(os.path.dirname(path), ".")
        if not path or os.path.isdir(path) or not os.access(target, os.W_OK):
            what, fix = f"--{name} cannot write there.", "give a file in a folder that exists."
        elif path.endswith(".py") or any(_is_same(path, other) for other in others):
            what, fix = f"--{name} would overwrite this file.", "give it a file of its own."
        else:
            continue
        raise ConfigError(message(path or '""', what, fix))


def _is_same(first: str, second: str) -> bool:
    return os.path.realpath(first) == os.path.realpath(second)


def _announce(side: str) -> None:
    print(f"== {side} run ==", file=sys.stderr, flush=True)
