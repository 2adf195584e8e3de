"""Calls the function for any command but `run`, and prints its report or its error."""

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
from warmjit._tools.profile.runner import ProgramFailed


def main(argv: Sequence[str]) -> int:
    """Run the command that `argv` names, and return its exit status."""
    options = arguments.parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", WarmjitWarning)
            warnings.showwarning = lambda text, *_: _print_to_stderr(f"warning: {text}")
            if options.cache_dir is not None:
                os.environ["WARMJIT_CACHE_DIR"] = options.cache_dir  # Workers inherit it.
            # `doctor` reports a wrong setting along with the rest, and must not stop at it.
            settings = None if options.command == "doctor" else current()
            report: Report = options.action(options, settings)
        for remark in report.remarks:
            _print_to_stderr(remark)
        _print_report(report, options.json)
    except ProgramFailed as error:
        _print_to_stderr(str(error))
        return error.status
    except WarmjitError as error:
        _print_to_stderr(str(error))
        return 2
    except OSError as error:
        fix = "check the path, its permissions and the free space."
        _print_to_stderr(message(str(error.filename or "warmjit"), f"{error.strerror}.", fix))
        return 2
    except KeyboardInterrupt:
        return 130
    return report.status


def _print_to_stderr(text: str) -> None:
    print("\n".join(map(printable, text.split("\n"))), file=sys.stderr)


def _print_report(report: Report, as_json: bool) -> None:
    data = report.raw
    if report.styled and not as_json and sys.stdout.isatty():
        from rich.console import Console

        console = Console()
        for part in report.styled:
            console.print(part)
        return
    if data is None:
        text = json.dumps(report.data, indent=1) if as_json else report.text
        lines = "".join(f"{printable(line)}\n" for line in text.split("\n"))
        data = lines.encode(sys.stdout.encoding or "utf-8", "backslashreplace")
    try:
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
        sys.stdout.flush()
    except OSError as error:
        # Otherwise Python would flush again at exit, and fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # A reader such as `head` has had enough.
            raise
