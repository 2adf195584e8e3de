"""Runs each command but `run`, and prints its report."""

from __future__ import annotations

import json
import os
import sys
import warnings
from collections.abc import Sequence

from warmjit._base.errors import WarmjitError, WarmjitWarning, message, printable
from warmjit._base.settings import current
from warmjit._tools.cli import arguments
from warmjit._tools.cli.reports import Report
from warmjit._tools.profile.running import ProgramFailed


def main(argv: Sequence[str]) -> int:
    options = arguments.parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", WarmjitWarning)
            warnings.showwarning = lambda text, *_: _say(f"warning: {text}")
            if options.cache_dir is not None:
                os.environ["WARMJIT_CACHE_DIR"] = options.cache_dir  # Workers inherit it.
            # It is the doctor's job to tell of a wrong setting, among the rest.
            settings = None if options.command == "doctor" else current()
            report: Report = options.action(options, settings)
        for remark in report.remarks:
            _say(remark)
        _show(report, options.json)
    except ProgramFailed as error:
        _say(str(error))
        return error.status
    except WarmjitError as error:
        _say(str(error))
        return 2
    except OSError as error:
        fix = "check the path, its permissions and the free space."
        _say(message(str(error.filename or "warmjit"), f"{error.strerror}.", fix))
        return 2
    except KeyboardInterrupt:
        return 130
    return report.status


def _say(text: str) -> None:
    print("\n".join(map(printable, text.split("\n"))), file=sys.stderr)


def _show(report: Report, as_json: bool) -> None:
    data = report.raw
    if report.styled and not as_json and sys.stdout.isatty():
        from rich.console import Console

        console = Console()
        for part in report.styled:
            console.print(part)
        return
    if data is None:
        text = json.dumps(report.facts, indent=1) if as_json else report.text
        lines = "".join(f"{printable(line)}\n" for line in text.split("\n"))
        data = lines.encode(sys.stdout.encoding or "utf-8", "backslashreplace")
    try:
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
        sys.stdout.flush()
    except OSError as error:
        # Python would try again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # That is how `head` says that it has enough.
            raise
