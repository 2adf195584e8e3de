"""`warmjit profile`, the command-line interface of the profiler."""

from __future__ import annotations

import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable

from warmjit._api import adoption
from warmjit._base.errors import ConfigError, message
from warmjit._base.settings import Settings
from warmjit._tools.cli.reports import Report
from warmjit._tools.profile import baseline, json_output, markdown, page, runner, tables
from warmjit._tools.profile.summary import ProfileSummary

#: For each option that names a file, what goes into it.
_FILES: dict[str, Callable[[ProfileSummary], str]] = {
    "save": lambda summary: json.dumps(json_output.as_dict(summary), indent=1) + "\n",
    "trace": lambda summary: json.dumps(json_output.as_trace(summary)),
    "html": page.render,
}


def profile(options: Namespace, settings: Settings) -> Report:
    """Compare a program's cold and warm compile times.

    It runs twice, in fresh processes on a scratch cache. Your own cache is left alone.
    """
    from warmjit._tools.profile import terminal

    words = options.words if options.module is None else ["-m", *options.module, *options.words]
    if words[:1] == ["--"]:
        words = words[1:]
    if not words:
        what, fix = "there is nothing to run.", "give a script, or -m and a module."
        raise ConfigError(message("warmjit profile", what, fix))
    paths = {name: path for name in _FILES if (path := getattr(options, name)) is not None}
    _check_output_paths(paths, words[0])
    old = None if options.baseline is None else baseline.read(options.baseline)
    is_for_programs = options.json or options.markdown
    # The profiled program's own output must not be mixed into a report that a program reads.
    output = sys.stderr.fileno() if is_for_programs else None
    if options.cuda:
        os.environ[adoption.CUDA_VARIABLE] = "1"
    summary = runner.cold_and_warm(words, options.adopt, output, _announce)
    data = json_output.as_dict(summary)
    has_grown = False
    verdict: list[str] = []
    if old:
        new = baseline.figures_of(data)
        has_grown, verdict = baseline.compare(old, new, options.threshold, options.extra_compiles)
        data["baseline"] = {"failed": has_grown, "lines": verdict}
        if has_grown and "save" in paths and _is_same_file(paths["save"], options.baseline):
            del paths["save"]  # With the baseline overwritten, a second try would pass.
    for name, path in paths.items():
        with open(path, "w", encoding="utf-8") as file:
            file.write(_FILES[name](summary))
    max_rows = None if options.all else tables.DEFAULT_MAX_ROWS
    status = 1 if has_grown else 0
    if is_for_programs:
        remarks = verdict if summary.rows else [terminal.render_plain(summary).strip(), *verdict]
        text = markdown.render(summary, max_rows, verdict).rstrip()
        return Report(text, data, status, remarks=remarks)
    parts = terminal.render(summary, max_rows, verdict)
    text = "\n" + terminal.without_styles(parts).rstrip()
    return Report(text, data, status, styled=["", *parts])


def _check_output_paths(paths: dict[str, str], script: str) -> None:
    """Raise ConfigError if an output cannot be written, or would overwrite a script or an output.

    This is checked before the runs, which can be long.
    """
    for name, path in paths.items():
        others = [script, *(other for key, other in paths.items() if key != name)]
        target = path if os.path.exists(path) else os.path.join(os.path.dirname(path), ".")
        if not path or os.path.isdir(path) or not os.access(target, os.W_OK):
            what, fix = f"--{name} cannot write there.", "give a file in a folder that exists."
        elif path.endswith(".py") or any(_is_same_file(path, other) for other in others):
            what, fix = f"--{name} would overwrite this file.", "give it a file of its own."
        else:
            continue
        raise ConfigError(message(path or '""', what, fix))


def _is_same_file(first: str, second: str) -> bool:
    return os.path.realpath(first) == os.path.realpath(second)


def _announce(side: str) -> None:
    print(f"== {side} run ==", file=sys.stderr, flush=True)
