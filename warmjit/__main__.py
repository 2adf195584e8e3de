import sys

from warmjit._tools.cli import main

if __name__ == "__main__":
    sys.exit(main())
