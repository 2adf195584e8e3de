"""The `warmjit` command. It ends with 1 for a fault that it found, and 2 for one that stops it."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from warmjit._cache import outcome


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else [*argv]
    if words[:1] != ["precompile"]:  # A failed `import`, say, leaves the run itself complete.
        outcome.ignore()
    if words[:1] == ["run"]:  # Importing the other commands would delay every program.
        from warmjit._tools.cli import run

        return run.main(words[1:])
    from warmjit._tools.cli import commands

    return commands.main(words)
