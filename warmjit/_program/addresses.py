"""Moved to `values`."""

from warmjit._program.values import is_address as is_address  # MOVED
