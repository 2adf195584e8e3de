"""The `warmjit` command.

Each subcommand but `run` is a function that takes the parsed options and the settings, and returns
a `Report`. That function's docstring is the subcommand's help text. `arguments` lists the
subcommands, and `dispatch` calls one and prints its report.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence

from warmjit._cache import outcome


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status.

    The status is 1 if the command found a fault, and 2 if a fault stopped it.
    """
    words = sys.argv[1:] if argv is None else [*argv]
    # Only `precompile` looks entries up. If another command fails, no run becomes incomplete.
    if words[:1] != ["precompile"]:
        outcome.ignore()
    if words[:1] == ["run"]:  # Importing the other commands would delay every program.
        from warmjit._tools.cli import run

        return run.main(words[1:])
    from warmjit._tools.cli import dispatch

    return dispatch.main(words)
