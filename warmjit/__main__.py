"""Runs the `warmjit` command for `python -m warmjit`."""

import sys

from warmjit._tools.cli import main

if __name__ == "__main__":
    sys.exit(main())
